'use strict';

const fs = require('node:fs');
const path = require('node:path');
const Database = require('better-sqlite3');
const { createIdempotencyStore, idempotencyKey, vault } = require('../..');
const { HANDLES, OTHER_SECRET, SECRET, defer, never, open, refused } = require('../support');
const { sleep, tempDir, times, warnings } = require('../support');
const { start } = require('../support/programs');

const { dbStore, memoryStore, resealMigrate } = idempotencyKey;
const record = { fingerprint: 'abc', statusCode: 201, headers: { location: '/a' }, body: 'aGk=' };
const rowOf = (db) => db.prepare('SELECT * FROM blamejs_idempotency_keys').get();

function newDb() {
  const db = new Database(':memory:');
  defer(() => db.close());
  return db;
}

test.each(['memoryStore', ...HANDLES])('%s has synchronous get, set and delete', async (kind) => {
  warnings();
  const { adapter, store } = await open(kind);
  expect(adapter.get('k')).toBeNull();
  adapter.set('k', { ...record, body: Buffer.from('hi') }, 60_000);
  expect(adapter.get('k')).toEqual(record);
  adapter.delete('k');
  expect(adapter.get('k')).toBeNull();

  adapter.set('brief', record, 1);
  await store.reserve({ key: 'running' });
  await sleep(5);
  expect([adapter.get('brief'), adapter.get('running')]).toEqual([null, null]);
  expect(() => adapter.set('k', { body: 1 }, 1000)).toThrow(TypeError);
});

test('it needs only prepare, and a table with the six columns', async () => {
  const db = newDb();
  db.exec(`CREATE TABLE mine (k TEXT PRIMARY KEY, fingerprint TEXT NOT NULL,
    status_code INTEGER NOT NULL, headers TEXT NOT NULL, body TEXT NOT NULL,
    expires_at INTEGER NOT NULL)`);
  const handle = { prepare: (sql) => db.prepare(sql) };
  const adapter = dbStore({ db: handle, tableName: 'mine', init: false, secret: SECRET });
  const store = createIdempotencyStore({ adapter });
  const rows = () => db.prepare('SELECT k, status_code, expires_at FROM mine').all();
  const { value } = await store.execute({ key: 'k' }, rows);
  expect(value).toMatchObject([{ k: expect.stringMatching(/^[0-9a-f]{128}$/), status_code: 0 }]);
  expect(rows()).toMatchObject([{ status_code: 200 }]);
});

test('with init: false and no table, it makes none and refuses', async () => {
  const adapter = dbStore({ db: newDb(), init: false });
  await refused(
    createIdempotencyStore({ adapter }).execute({ key: 'k' }, never),
    'STORE_UNAVAILABLE',
  );
});

test.each([
  [{}, { k: false, fingerprint: false, body: false }],
  [{ hashKeys: false }, { k: true, fingerprint: false, body: false }],
  [{ seal: false }, { k: false, fingerprint: false, body: true }],
  [{ fingerprintSeal: false }, { k: false, fingerprint: true, body: false }],
])('%j leaves in the clear only what it says', (options, clear) => {
  const db = newDb();
  const store = dbStore({ db, secret: SECRET, ...options });
  store.set('key', record, 60_000);
  const { k, fingerprint, body } = rowOf(db);
  expect({ k: k === 'key', fingerprint: fingerprint === 'abc', body: body === 'aGk=' }).toEqual(
    clear,
  );
  expect(store.get('key')).toEqual(record);
});

test('resealMigrate binds unbound rows, and skips current and unreadable ones', () => {
  const db = newDb();
  const onEvent = jest.fn();
  const unbound = dbStore({ db, secret: SECRET, aad: false });
  times(120, (at) => unbound.set(`${at}`, record));
  dbStore({ db, secret: OTHER_SECRET }).set('foreign', record);
  const store = dbStore({ db, secret: SECRET });
  store.set('current', record);
  const strict = dbStore({ db, secret: SECRET, requireSealed: true, onEvent });
  expect(() => strict.get('7')).toThrow('requireSealed');
  expect(onEvent.mock.calls).toMatchObject([[{ type: 'idempotency.unseal_failed' }]]);

  expect(resealMigrate(store)).toEqual({ migrated: 120, skipped: 2, reason: null });
  expect(strict.get('7')).toEqual(record);
});

test.each([memoryStore(), new Map(), undefined])(
  'resealMigrate names a store it cannot walk',
  (store) => {
    const reason = 'store-does-not-support-reseal';
    expect(resealMigrate(store)).toEqual({ migrated: 0, skipped: 0, reason });
  },
);

test('a read-only or full database gives a coded error, and still replays', async () => {
  const db = newDb();
  const store = createIdempotencyStore({ adapter: dbStore({ db, secret: SECRET }), onEvent() {} });
  await store.execute({ key: 'k' }, () => 1);
  db.pragma('query_only = true');
  await expect(store.reserve({ key: 'new' })).rejects.toMatchObject({ reason: 'SQLITE_READONLY' });
  db.pragma('query_only = false');
  db.pragma('max_page_count = 1');
  const many = Promise.all(times(200, (at) => store.reserve({ key: `${at}` })));
  await expect(many).rejects.toMatchObject({ reason: 'SQLITE_FULL' });
  expect((await store.execute({ key: 'k' }, never)).value).toBe(1);
});

test.each([
  ['says', (db) => db],
  ['does not say', (db) => ({ prepare: (sql) => db.prepare(sql) })],
])('a rollback takes no answer from a handle that %s it is in a transaction', async (_, lend) => {
  const db = newDb();
  const store = createIdempotencyStore({ adapter: dbStore({ db: lend(db), secret: SECRET }) });
  db.exec('BEGIN');
  await Promise.all([
    store.execute({ key: 'k' }, () => 1),
    sleep(30).then(() => db.exec('ROLLBACK')),
  ]);
  expect((await store.execute({ key: 'k' }, never)).value).toBe(1);
});

// Last, since the vault's key stays set for this file.
describe('vault', () => {
  test('a dbStore made before it stores plain text and says so once', () => {
    const [db, onEvent] = [newDb(), jest.fn()];
    const store = dbStore({ db, onEvent });
    for (const key of ['a', 'b']) store.set(key, record);
    expect(rowOf(db).body).toBe('aGk=');
    expect(onEvent.mock.calls).toEqual([[{ type: 'idempotency.plaintext_fallback' }]]);
  });

  test('racing processes agree on one key, in a file that only its owner reads', async () => {
    const dataDir = path.join(tempDir(), 'new');
    const racers = await Promise.all(times(4, () => start('init-vault', { dataDir })));
    const rows = await Promise.all(racers.map((racer) => racer.ask()));
    expect(fs.readdirSync(dataDir)).toEqual(['oncekey.key']);
    expect(fs.statSync(path.join(dataDir, 'oncekey.key')).mode & 0o777).toBe(0o600);

    await vault.init({ dataDir });
    const db = newDb();
    dbStore({ db }).set('key', record);
    expect(rowOf(db).body).not.toBe('aGk=');
    expect(rows.map((row) => row.fingerprint)).toEqual(times(4, () => rowOf(db).fingerprint));
  });

  test('a damaged key file is refused and left alone', async () => {
    const file = path.join(tempDir(), 'oncekey.key');
    fs.writeFileSync(file, 'short');
    const init = vault.init({ dataDir: path.dirname(file) });
    await expect(init).rejects.toMatchObject({ reason: 'VAULT_DAMAGED' });
    expect(fs.readFileSync(file, 'utf8')).toBe('short');
  });
});
