'use strict';

const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const { createIdempotencyStore } = require('../..');
const { createPlace, openPlace } = require('./backends');
const { MONGO } = require('./servers');

const SECRET = 'the first secret, of 32 bytes or more';
const OTHER_SECRET = 'the second secret, of 32 bytes or more';

/** Node 20 has no `node:sqlite`. A test fails if a later Node seems to lack it. */
const HANDLES = ['better-sqlite3', 'node:sqlite'].filter(
  (kind) => kind !== 'node:sqlite' || process.getBuiltinModule?.(kind),
);
const SQLITES = ['sqlite', ...HANDLES];
/** The stores whose records are documents. */
const DOCUMENTS = [...MONGO, 'dynamodb'];
const REMOTES = ['ioredis', 'node-redis', 'postgres', 'mysql', ...DOCUMENTS];
const DURABLE = [...SQLITES, ...REMOTES, 'ioredis cluster', 'node-redis cluster', 'pgbouncer'];
const MAIN = ['memory', ...SQLITES, 'ioredis', 'postgres', 'mysql', ...DOCUMENTS];

/** Where MongoDB is missing, the start of the servers has said so loudly. */
const describeMongo = MONGO.length > 0 ? describe : describe.skip;

const cleanups = [];

/** Runs `cleanup` after the test, latest first. */
const defer = (cleanup) => void cleanups.push(cleanup);

afterEach(async () => {
  while (cleanups.length > 0) await cleanups.pop()();
  jest.restoreAllMocks();
});

function tempDir() {
  const directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-test-'));
  defer(() => fs.rmSync(directory, { recursive: true, force: true }));
  return directory;
}

const newPlace = (kind, settings) => createPlace(kind, tempDir(), settings);

/** Opens a store on a place, or on a new place of a kind. */
async function open(where, options) {
  const place = typeof where === 'string' ? await newPlace(where) : where;
  const { adapter, client, close } = await openPlace(place);
  defer(close);
  const events = [];
  const onEvent = (it) => events.push(it);
  // On a small machine, another file's crowd of calls can keep these servers busy for seconds.
  const patience = DOCUMENTS.includes(place.kind) && { storeTimeoutMs: 15_000 };
  const store = createIdempotencyStore({ adapter, onEvent, ...patience, ...options });
  defer(store.close);
  const seen = () => events.map(({ type }) => type.replace('idempotency.', ''));
  return { store, adapter, client, place, events, seen };
}

/** A promise with its `open` function. */
function gate() {
  let open;
  return Object.assign(new Promise((resolve) => (open = resolve)), { open });
}

async function until(condition) {
  for (const giveUpAt = Date.now() + 20_000; !(await condition()); await sleep(5)) {
    if (Date.now() > giveUpAt) throw new Error(`Never came true: ${condition}`);
  }
}

const untilState = (store, ref, state) =>
  until(async () => (await store.inspect(ref).catch(() => ({}))).state === state);

/**
 * `store.execute`, for a store whose `storeTimeoutMs` is short. On a machine that stalls, the
 * reservation itself can time out, so this calls again until the handler has started.
 */
async function executeOnceReserved(store, ref, handler) {
  let [hasStarted, call] = [false, undefined];
  await until(async () => {
    call = store.execute(ref, (context) => ((hasStarted = true), handler(context)));
    await call.catch(() => {});
    return hasStarted;
  });
  return call;
}

const refused = (promise, code) =>
  expect(promise).rejects.toMatchObject({ code: `IDEMPOTENCY_${code}` });

const never = () => {
  throw new Error('This handler must not run');
};

/** The codes of the warnings raised from now on. */
function warnings() {
  const spy = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
  return () => spy.mock.calls.map(([, options]) => options.code);
}

const times = (count, make) => Array.from({ length: count }, (_, at) => make(at));

module.exports = {
  DOCUMENTS,
  DURABLE,
  HANDLES,
  MAIN,
  OTHER_SECRET,
  REMOTES,
  SECRET,
  SQLITES,
  defer,
  describeMongo,
  executeOnceReserved,
  gate,
  never,
  newPlace,
  open,
  refused,
  sleep,
  tempDir,
  times,
  until,
  untilState,
  warnings,
};
