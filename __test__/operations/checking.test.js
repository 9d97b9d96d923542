'use strict';

const { SqliteAdapter, RedisAdapter } = require('../..');
const { startRedis } = require('../support/redis');
const { HANDLES, defer, newPlace, open, tempDir } = require('../support');
const { MapAdapter } = require('../support/map-adapter');
const { listed } = require('../support/operations');
const { openOnPool, openRelayed } = require('../support/remote');

const found = async ({ store }) => (await store.check()).map((it) => `${it.level} ${it.code}`);

async function onOwnRedis(kind, ...args) {
  const server = await startRedis(...args);
  defer(server.stop);
  return { ...(await open({ ...(await newPlace(kind)), port: server.port })), server };
}

test.each(['memory', 'custom', 'sqlite', ...HANDLES, 'postgres', 'pgbouncer', 'mysql'])(
  'a sound store on %s has no problem, and is left as it was',
  async (kind) => {
    const { store, events } = await open(kind);
    expect([await store.check(), await listed(store), events]).toEqual([[], [], []]);
  },
);

test('nor has an adapter with four methods, until it fails', async () => {
  const adapter = new MapAdapter();
  const opened = await open('memory', { adapter });
  expect([await found(opened), adapter.records.size]).toEqual([[], 0]);
  adapter.reserve = () => Promise.reject(new Error('quota exceeded'));
  expect(await opened.store.check()).toEqual([
    { level: 'error', code: 'STORE_REFUSES', message: expect.stringContaining('quota exceeded') },
  ]);
});

test.each(
  [
    ['STORE_UNREACHABLE', "Stream isn't writeable and enableOfflineQueue options is false"],
    ['STORE_UNREACHABLE', 'Command timed out'],
    ['STORE_UNREACHABLE', 'Failed to refresh slots cache.'],
    ['STORE_UNREACHABLE', 'timeout exceeded when trying to connect'],
    ['STORE_REFUSES', 'The argument must be a string', 'ERR_INVALID_ARG_TYPE'],
  ].map(([problem, message, code]) => ({ problem, message, code })),
)('$problem is what $message means', async ({ problem, message, code }) => {
  const adapter = new MapAdapter();
  adapter.reserve = () => Promise.reject(Object.assign(new Error(message), { code }));
  expect(await found(await open('memory', { adapter }))).toEqual([`error ${problem}`]);
});

describe.each(['ioredis', 'node-redis', 'postgres', 'mysql'])('on %s', (kind) => {
  test.each(['down', 'silence'])('a store that is out of reach (%s) is an error', async (fault) => {
    const opened = await openRelayed(kind, { storeTimeoutMs: 500 });
    opened.relay[fault]();
    expect(await found(opened)).toEqual(['error STORE_UNREACHABLE']);
  });
});

describe.each(['ioredis', 'node-redis'])('on %s', (kind) => {
  test('eviction and a lack of persistence are warnings', async () => {
    const opened = await onOwnRedis(kind, '--appendonly', 'yes');
    expect(await found(opened)).toEqual([]);
    await opened.server.ask(
      'CONFIG',
      'SET',
      'maxmemory-policy',
      'volatile-lru',
      'appendonly',
      'no',
    );
    expect(await found(opened)).toEqual(['warning REDIS_EVICTS', 'warning REDIS_NOT_PERSISTENT']);
  });

  test('an ACL that refuses INFO is a warning, and one that refuses SET an error', async () => {
    const opened = await onOwnRedis(kind);
    await opened.store.inspect({ key: 'connected' });
    await opened.server.ask('ACL', 'SETUSER', 'default', '-info');
    expect(await found(opened)).toEqual(['warning REDIS_NOT_CHECKED']);
    await opened.server.ask('ACL', 'SETUSER', 'default', '-set');
    expect((await found(opened))[0]).toBe('error PRIVILEGE_MISSING');
  });

  test('a server that drops out at INFO is an error, not a refusal of INFO', async () => {
    const opened = await openRelayed(kind, { storeTimeoutMs: 2000 });
    opened.relay.before(/\binfo\b/i, () => opened.relay.down());
    expect(await found(opened)).toEqual(['error STORE_UNREACHABLE']);
  });

  test('every primary of a Cluster is asked, and none behind a proxy', async () => {
    expect(await found(await open(`${kind} cluster`))).toEqual(['warning REDIS_NOT_PERSISTENT']);
    expect(await found(await open(`${kind} twemproxy`))).toEqual(['warning REDIS_NOT_CHECKED']);
  });
});

describe('on Postgres', () => {
  test.each([
    ['DROP TABLE %', 'error TABLE_MISSING'],
    ['ALTER TABLE % SET UNLOGGED', 'warning TABLE_UNLOGGED'],
    ['DROP INDEX %_expires_at_idx', 'warning INDEX_MISSING'],
    ['ALTER TABLE % DROP COLUMN token', 'error STORE_REFUSES'],
  ])('%s gives %s', async (change, problem) => {
    const opened = await open('postgres');
    await opened.client.query(change.replace('%', opened.place.name));
    expect(await found(opened)).toEqual([problem]);
  });

  test.each([
    ['synchronous_commit=off', 'warning SYNCHRONOUS_COMMIT_OFF'],
    ['default_transaction_read_only=on', 'error STORE_REFUSES'],
  ])('%s gives %s', async (setting, problem) => {
    const opened = await openOnPool(await newPlace('postgres'), { options: `-c ${setting}` });
    expect(await found(opened)).toEqual([problem]);
  });

  test('a missing privilege is named', async () => {
    const { client, place } = await open('postgres');
    const { name } = place;
    await client.query(`CREATE ROLE ${name} LOGIN; GRANT SELECT, INSERT ON ${name} TO ${name}`);
    expect(await (await openOnPool(place, { user: name })).store.check()).toEqual([
      {
        level: 'error',
        code: 'PRIVILEGE_MISSING',
        message: expect.stringMatching(/UPDATE, DELETE/),
      },
    ]);
  });
});

test('on SQLite, a missing table is an error, and synchronous OFF a warning', async () => {
  const adapter = new SqliteAdapter({ path: `${tempDir()}/keys.db`, init: false });
  expect(await found(await open('memory', { adapter }))).toEqual(['error TABLE_MISSING']);
  const opened = await open('better-sqlite3');
  opened.client.exec('PRAGMA synchronous = OFF');
  expect(await found(opened)).toEqual(['warning SYNCHRONOUS_COMMIT_OFF']);
});

test('a Redis whose INFO leaves a setting out is said not to have been checked', async () => {
  const { client, place } = await open('ioredis');
  const info = async () => (await client.info()).replace(/^aof_enabled.*$/m, '');
  const adapter = new RedisAdapter({ eval: client.eval.bind(client), info });
  const problems = await (await open(place, { adapter })).store.check();
  const message = expect.stringContaining('aof_enabled');
  expect(problems).toMatchObject([{ code: 'REDIS_NOT_CHECKED', message }]);
});
