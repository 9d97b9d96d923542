'use strict';

const { parseArgs } = require('node:util');
const { BREAKAGES, breakEngine } = require('./breakages');

const USAGE = `Usage: npm run simulate -- [options]

  --seeds N     how many seeds to run (2000)
  --from N      the first of them (1)
  --seed N      replay one seed, and print its trace
  --break NAME  break the engine first, in one of these ways:
${Object.keys(BREAKAGES)
  .map((name) => `                  ${name}`)
  .join('\n')}`;

const text = (fallback) => ({ type: 'string', default: fallback });
const options = { seeds: text('2000'), from: text('1'), seed: text(), break: text() };
const { values } = parseArgs({ options: { ...options, help: { type: 'boolean' } } });

function printTrace({ plan, trace }) {
  console.log(plan);
  console.log('Each line starts with its millisecond. p1 is a process, p1.0 a token, ::7a a key.');
  for (const [time, line] of trace.toSorted(([one], [other]) => one - other)) {
    console.log(`${String(time).padStart(6)}  ${line}`);
  }
}

async function main() {
  const isReplay = values.seed !== undefined;
  const [first, count] = (isReplay ? [values.seed, 1] : [values.from, values.seeds]).map(Number);
  const isKnown = values.break === undefined || Object.hasOwn(BREAKAGES, values.break);
  if (values.help || !isKnown || !Number.isInteger(first + count)) {
    console.log(USAGE);
    return values.help ? 0 : 2;
  }
  if (values.break) breakEngine(values.break);
  const { simulate } = require('./scenario');
  for (let seed = first; seed < first + count; seed++) {
    const outcome = await simulate(seed, isReplay);
    if (isReplay) printTrace(outcome);
    if (outcome.violations.length === 0) continue;
    console.log(`Seed ${seed} fails: ${outcome.violations.join('; ')}`);
    console.log(`Replay it with: npm run simulate -- --seed ${seed}`);
    return 1;
  }
  console.log(`${count} seeds pass`);
  return 0;
}

main().then((status) => (process.exitCode = status));
