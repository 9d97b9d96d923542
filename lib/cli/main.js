'use strict';

const { Console } = require('node:console');
const { parseArgs } = require('node:util');
const { COMMANDS } = require('./commands');
const { DONE, misused, statusOf } = require('./exit');
const { loadStore } = require('./load');
const { Terminal } = require('./terminal');

const OPTIONS = /** @type {const} */ ({
  store: { type: 'string' },
  id: { type: 'string' },
  key: { type: 'string' },
  scope: { type: 'string' },
  state: { type: 'string', multiple: true },
  step: { type: 'string' },
  value: { type: 'string' },
  status: { type: 'string' },
  header: { type: 'string', multiple: true },
  yes: { type: 'boolean', short: 'y' },
  json: { type: 'boolean' },
  help: { type: 'boolean', short: 'h' },
});

const HELP = `Usage: oncekey --store <module> <command> [options]

The module's default export (module.exports) is your app's own store.

Commands:
${Object.entries(COMMANDS)
  .map(
    ([name, it]) =>
      `  ${name.padEnd(14)}${it.summary}\n    oncekey --store ./store.js ${it.example}`,
  )
  .join('\n\n')}

Options:
  --id <id>         Names a record as list shows it
  --key <key>       Names a record by its key, with --scope if it has one
  --scope <scope>   A tenant or user
  --state <state>   in_flight, interrupted, abandoned, completed, failed, unavailable or unreadable.
                    It may be given several times
  --value <JSON>    The handler's result, or the response's body
  --step <name>     The step whose result that is
  --status <code>   The response's status (default 200)
  --header <line>   A header of the response. It may be given several times
  -y, --yes         Deletes without asking
  --json            One JSON object a line

Exit status: 0 done, 1 it could not be done, 2 misuse.`;

/**
 * @param {string[]} args
 * @param {Terminal} terminal
 */
async function run(args, terminal) {
  const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
  const { store, json = false, help, ...flags } = values;
  if (help) return terminal.write(HELP);
  terminal.isJson = json;

  const [name, ...extra] = positionals;
  if (!Object.hasOwn(COMMANDS, name)) {
    const problem = name === undefined ? 'Give a command' : `There is no command "${name}"`;
    throw misused(`${problem}. Choose from ${Object.keys(COMMANDS).join(', ')}, or see --help`);
  }
  if (name === 'forget-scope' && flags.scope === undefined) flags.scope = extra.shift();
  if (extra.length > 0) throw misused(`${name} takes no argument "${extra[0]}". See --help`);
  const command = COMMANDS[name];
  const stray = Object.keys(flags).find((flag) => !command.flags.some((it) => it === flag));
  if (stray) throw misused(`${name} takes no --${stray}. See --help`);
  if (!store) throw misused('Give --store, the path of a module that exports your store');

  const act = command.prepare(flags, terminal);
  const loaded = await loadStore(store);
  await act(loaded);
  await loaded.close();
}

/**
 * The module's client is still open, so the process would never end by itself.
 * @param {number} status
 */
function exit(status) {
  process.stdout.write('', () => process.stderr.write('', () => process.exit(status)));
}

/** @param {string[]} args */
function main(args) {
  const terminal = new Terminal(false);
  let hasFailed = false;
  const fail = (/** @type {any} */ error) => {
    if (hasFailed) return;
    hasFailed = true;
    terminal.tell(String(error?.message || error?.code || error));
    exit(statusOf(error));
  };
  // What the app's module logs must not get among the results.
  globalThis.console = new Console(process.stderr);
  // As when piped into `head`.
  process.stdout.on('error', (error) =>
    error.code === 'EPIPE' ? process.exit(DONE) : fail(error),
  );
  process.on('uncaughtException', fail);
  run(args, terminal).then(() => hasFailed || exit(DONE), fail);
}

module.exports = { main };
