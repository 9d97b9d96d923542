'use strict';

const { couldNot, misused } = require('./exit');

/** @import { IdempotencyStore, Inspection, SavedResponse } from '../../index' */
/** @import { Terminal } from './terminal' */

/**
 * @typedef {object} Flags
 * @property {string} [id]
 * @property {string} [key]
 * @property {string} [scope]
 * @property {string[]} [state]
 * @property {string} [step]
 * @property {string} [value]
 * @property {string} [status]
 * @property {string[]} [header]
 * @property {boolean} [yes]
 */

/**
 * `prepare` checks the flags, so that misuse is told before the app's module is loaded.
 * @typedef {object} Command
 * @property {string} summary
 * @property {string} example
 * @property {Array<keyof Flags>} flags
 * @property {(flags: Flags, terminal: Terminal) => (store: IdempotencyStore) => Promise<unknown>} prepare
 */

/** @type {Command['flags']} */
const RECORD_FLAGS = ['id', 'key', 'scope'];

/** @param {IdempotencyStore} store It may be of another copy of the package. */
const scannedBy = (store) => () => Reflect.get(store, Symbol.for('oncekey.scanned'))?.() ?? 0;

/** @param {Flags} flags */
function refOf({ id, key, scope }) {
  if (id !== undefined && key === undefined && scope === undefined) return { id };
  if (id === undefined && key !== undefined) return { key, scope: scope ?? '' };
  throw misused('Name the record by --id, or by --key and --scope');
}

/** @param {Flags} flags */
function valueOf({ value, status }) {
  if (value === undefined && status === '204') return undefined;
  if (value === undefined) throw misused(`resolve needs --value, as in --value '{"id":"ch_1"}'`);
  let isExact = true;
  const check = (/** @type {string} */ _name, /** @type {unknown} */ it) => {
    isExact &&= typeof it !== 'number' || Math.abs(it) <= Number.MAX_SAFE_INTEGER;
    return it;
  };
  let parsed;
  try {
    parsed = JSON.parse(value, check);
  } catch {
    throw misused(`--value must be JSON. A string needs its quotes, as in --value '"paid"'`);
  }
  if (isExact) return parsed;
  throw misused(
    '--value has a number that JavaScript would round. Give the body as a JSON string, with ' +
      "--header 'Content-Type: application/json'",
  );
}

/**
 * @param {Flags} flags
 * @returns {SavedResponse | undefined}
 */
function responseOf({ status, header = [] }) {
  if (status === undefined && header.length === 0) return undefined;
  /** @type {Record<string, string | string[]>} */
  const headers = Object.create(null);
  for (const line of header) {
    const [, given, value] = /^([^:\s]+):(.*)$/s.exec(line) ?? [];
    if (!given) throw misused(`--header must be as in --header 'Location: /charges/1'`);
    const name = given.toLowerCase();
    headers[name] = name in headers ? [headers[name], value.trim()].flat() : value.trim();
  }
  return { status: status === undefined ? undefined : Number(status), headers };
}

const CHANGED = 'It changed meanwhile. Look at it again';

/** @param {Inspection} entry Its expiry is left out, since each read gives a slightly other one. */
const versionOf = (entry) => JSON.stringify({ ...entry, expiresAt: undefined });

/** @type {Record<Inspection['state'], string>} Why a record was left as it is. */
const LEFT_BECAUSE = {
  absent: 'There is no such record',
  in_flight: 'Its lease is live, so its handler may still be running. Try again when that ends',
  completed: 'It has an answer already',
  interrupted: CHANGED,
  abandoned: CHANGED,
  failed: CHANGED,
  unavailable: CHANGED,
  unreadable: 'It cannot be read',
};

/**
 * @param {IdempotencyStore} store
 * @param {ReturnType<typeof refOf>} ref
 * @param {string} [step]
 */
async function leftAlone(store, ref, step) {
  const { state, steps } = await store.inspect(ref);
  if (step === undefined || LEFT_BECAUSE[state] !== CHANGED) return couldNot(LEFT_BECAUSE[state]);
  if (state === 'failed' || state === 'unavailable')
    return couldNot('Its run is over. Leave --step out');
  const found = steps?.find(({ name }) => name === step);
  if (!found) return couldNot('It has no such step');
  return couldNot(found.state === 'done' ? 'That step has a result already' : CHANGED);
}

/** @type {Record<string, Command>} */
const COMMANDS = {
  list: {
    summary: 'Lists records: all, or those of some states or one scope',
    example: 'list --state abandoned --scope acme',
    flags: ['state', 'scope'],
    prepare:
      ({ state, scope }, terminal) =>
      async (store) => {
        const entries = store.list({
          state: /** @type {any} */ (state?.flatMap((it) => it.split(','))),
          scope,
        });
        const count = await terminal.withProgress(scannedBy(store), () =>
          terminal.table(entries, {
            STATE: (it) => it.state,
            STARTED: (it) => it.startedAt,
            EXPIRES: (it) => it.expiresAt,
            REQUEST: (it) => it.request,
            STATUS: (it) => it.status,
            SCOPE: (it) => it.scope,
            FUNCTION: (it) => it.name,
            KEY: (it) => it.key,
            ID: (it) => it.id,
            STEPS: (it) => it.steps?.map((step) => `${step.name}:${step.state}`).join(','),
            METADATA: (it) => it.metadata,
          }),
        );
        if (count === 0 && !terminal.isJson) await terminal.write('No records.');
      },
  },

  show: {
    summary: 'Shows one record',
    example: 'show --key order-1 --scope acme',
    flags: RECORD_FLAGS,
    prepare(flags, terminal) {
      const ref = refOf(flags);
      return async (store) => {
        const entry = await store.inspect(ref);
        if (terminal.isJson || entry.state !== 'absent') await terminal.show(entry);
        if (entry.state === 'absent') throw couldNot(LEFT_BECAUSE.absent);
      };
    },
  },

  resolve: {
    summary:
      'Records the true outcome of a key that has none, or of one of its steps, for its retries',
    example: `resolve --id acme::order-1 --value '{"id":"ch_1"}' --status 201 --header 'Location: /charges/ch_1'`,
    flags: [...RECORD_FLAGS, 'value', 'step', 'status', 'header', 'yes'],
    prepare(flags, terminal) {
      const [ref, value, response] = [refOf(flags), valueOf(flags), responseOf(flags)];
      const { step } = flags;
      if (step !== undefined && response) throw misused('A step has no --status or --header');
      return async (store) => {
        const resolved = await store.resolve(ref, value, step === undefined ? response : { step });
        if (resolved || terminal.isJson) await terminal.show({ resolved }, 'Resolved.');
        if (!resolved) throw await leftAlone(store, ref, step);
      };
    },
  },

  forget: {
    summary: 'Deletes one record, so that its next retry runs',
    example: 'forget --key order-1 --scope acme',
    flags: [...RECORD_FLAGS, 'yes'],
    prepare(flags, terminal) {
      const ref = refOf(flags);
      if (!flags.yes) terminal.requirePerson();
      return async (store) => {
        if (!flags.yes) {
          const shown = await store.inspect(ref);
          const { state } = shown;
          if (state === 'absent' || state === 'in_flight') throw couldNot(LEFT_BECAUSE[state]);
          await terminal.confirm(`This record is ${state}. Delete it, so that a retry runs again?`);
          // A retry may have run while the person thought, and the yes was not for its answer.
          if (versionOf(await store.inspect(ref)) !== versionOf(shown)) throw couldNot(CHANGED);
        }
        const forgotten = await store.forget(ref);
        if (forgotten || terminal.isJson) await terminal.show({ forgotten }, 'Forgotten.');
        if (!forgotten) throw await leftAlone(store, ref);
      };
    },
  },

  'forget-scope': {
    summary: 'Deletes every record of one tenant',
    example: 'forget-scope --scope acme --yes',
    flags: ['scope', 'yes'],
    prepare({ scope, yes }, terminal) {
      if (!scope) throw misused('forget-scope needs --scope');
      if (!yes) terminal.requirePerson();
      return async (store) => {
        if (!yes) await terminal.confirm(`Delete every record of the scope "${scope}"?`);
        const result = await terminal.withProgress(scannedBy(store), () =>
          store.forgetScope(scope),
        );
        await terminal.show(result);
        if (result.unknown > 0) {
          terminal.tell(`Records that do not show their scope were left: ${result.unknown}`);
        }
        if (result.inFlight > 0) {
          throw couldNot(
            `Keys in flight were left: ${result.inFlight}. Run it again when they end`,
          );
        }
      };
    },
  },

  reseal: {
    summary: "Seals every record under the store's first secret",
    example: 'reseal',
    flags: ['yes'],
    prepare: (_flags, terminal) => async (store) => {
      const result = await terminal.withProgress(scannedBy(store), () => store.reseal());
      const { migrated, skipped, reason } = result;
      if (terminal.isJson || !reason)
        await terminal.show(terminal.isJson ? result : { migrated, skipped });
      if (reason === 'no-secret') throw couldNot('The store has no secret');
      if (reason) throw couldNot('This store cannot be resealed');
    },
  },

  check: {
    summary: "Looks for faults in the store's set-up",
    example: 'check --json',
    flags: [],
    prepare: (_flags, terminal) => async (store) => {
      const problems = await store.check();
      await terminal.table(problems, {
        LEVEL: (it) => it.level,
        CODE: (it) => it.code,
        MESSAGE: (it) => it.message,
      });
      if (problems.length === 0 && !terminal.isJson) await terminal.write('All is well.');
      const error = problems.find(({ level }) => level === 'error');
      if (error) throw couldNot(`The store cannot serve calls (${error.code})`);
    },
  },
};

module.exports = { COMMANDS };
