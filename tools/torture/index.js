'use strict';

const { parseArgs } = require('node:util');
const { startServers } = require('../../__test__/support/servers');
const { DEFAULTS, STORES, torture } = require('./run');

/** Each flag's setting, and its line of help. */
const NUMBERS = {
  requests: ['requests', 'requests to make on each store'],
  seed: ['seed', "fixes each actor's choices"],
  kills: ['kills', 'go on until this many servers have been killed'],
  minutes: ['maxMinutes', 'give up on a store after this long'],
  customers: ['customers', 'clients at once; fewer suit a busy machine'],
  lease: ['leaseMs', 'in ms; a longer one suits a busy machine'],
};

const USAGE = [
  `Usage: npm run torture -- [${STORES.join('] [')}] [options]\n`,
  ...Object.entries(NUMBERS).map(
    ([flag, [setting, help]]) => `  ${`--${flag} N`.padEnd(15)}${help} (${DEFAULTS[setting]})`,
  ),
  '  --checkout     take checkouts of three steps; --requests then counts checkouts',
  '  --mixed        run half of the servers on the last release',
  '  --unfenced     let any owner save, or a mail be sent again, to see the checker object',
].join('\n');

/** Gives the stores and the settings, or throws what is wrong with them. */
function readArguments() {
  const options = {
    checkout: { type: 'boolean' },
    mixed: { type: 'boolean' },
    unfenced: { type: 'boolean' },
    help: { type: 'boolean' },
  };
  for (const flag in NUMBERS) options[flag] = { type: 'string' };
  const { values, positionals } = parseArgs({ allowPositionals: true, options });
  const unknown = positionals.find((store) => !STORES.includes(store));
  if (unknown) throw new Error(`There is no store "${unknown}"`);
  const settings = {
    isUnfenced: values.unfenced,
    isMixed: values.mixed,
    isCheckout: values.checkout,
  };
  for (const [flag, [setting]] of Object.entries(NUMBERS)) {
    settings[setting] = Number(values[flag] ?? DEFAULTS[setting]);
    if (!(settings[setting] >= 0)) throw new Error(`--${flag} takes a number`);
  }
  const all = STORES.filter((store) => !(values.checkout && store === 'money'));
  return { stores: positionals.length > 0 ? positionals : all, settings, help: values.help };
}

function report({ figures, violations, isComplete }) {
  console.log({ ...figures, violations: violations.length });
  for (const rule of new Set(violations.map((it) => it.rule))) {
    const ofRule = violations.filter((it) => it.rule === rule);
    const byEnding = {};
    for (const { ending = 'plain' } of ofRule) byEnding[ending] = (byEnding[ending] ?? 0) + 1;
    console.log(`${ofRule.length} x ${rule}`, byEnding);
    for (const violation of ofRule.slice(0, 5)) console.log(JSON.stringify(violation));
  }
  if (!isComplete) console.log('It stopped before it had made the requests and faults asked for.');
  if (violations.length > 0 || !isComplete) process.exitCode = 1;
}

async function main({ stores, settings, help }) {
  if (help) return console.log(USAGE);
  const servers = await startServers();
  try {
    for (const store of stores) report(await torture({ ...settings, store }));
  } finally {
    await servers.stop();
  }
}

try {
  main(readArguments());
} catch (error) {
  console.error(`${error.message}\n\n${USAGE}`);
  process.exitCode = 2;
}
