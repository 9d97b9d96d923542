'use strict';

// Two copies of SQLite must not have one file open at once, so each closes before the next opens.

const fs = require('node:fs');
const path = require('node:path');
const Database = require('better-sqlite3');
const { SqliteAdapter, createIdempotencyStore } = require('../..');
const { SECRET, defer, never, refused, sleep, tempDir, until } = require('../support');
const { start } = require('../support/programs');

const TABLE = 'blamejs_idempotency_keys';
const ref = { key: 'order-1', fingerprint: 'a' };

const newFile = () => path.join(tempDir(), 'keys.db');

function storeOn(file, options, storeOptions) {
  const adapter = new SqliteAdapter({ path: file, secret: SECRET, ...options });
  const store = createIdempotencyStore({ adapter, onEvent() {}, ...storeOptions });
  defer(store.close);
  return store;
}

function withHandle(file, use) {
  const db = new Database(file);
  try {
    return use(db);
  } finally {
    db.close();
  }
}

async function filled(options) {
  const file = newFile();
  const store = storeOn(file, options);
  for (const key of ['order-1', 'order-2']) await store.execute({ ...ref, key }, () => key);
  await store.close();
  return file;
}

const failsWith = (reason) =>
  expect.objectContaining({ code: 'IDEMPOTENCY_STORE_UNAVAILABLE', reason });

test('records survive a restart, in a WAL file with the six columns', async () => {
  const file = await filled();
  withHandle(file, (db) => {
    expect(db.pragma('journal_mode', { simple: true })).toBe('wal');
    const columns = db.pragma(`table_info(${TABLE})`).map(({ name }) => name);
    expect(columns).toEqual(['k', 'fingerprint', 'status_code', 'headers', 'body', 'expires_at']);
  });
  expect((await storeOn(file).execute(ref, never)).value).toBe('order-1');
});

test("another application's database is refused untouched, with a pointer to dbStore", () => {
  const file = newFile();
  withHandle(file, (db) => db.exec('CREATE TABLE users (id)'));
  const before = fs.readFileSync(file);
  expect(() => storeOn(file)).toThrow(failsWith('SQLITE_FOREIGN'));
  expect(() => storeOn(file)).toThrow('dbStore');
  expect(fs.readFileSync(file).equals(before)).toBe(true);
});

test('a file that is no database, or cannot be made, is refused', () => {
  const file = newFile();
  fs.writeFileSync(file, 'not a database '.repeat(100));
  expect(() => storeOn(file)).toThrow(failsWith('SQLITE_NOTADB'));
  expect(() => storeOn(path.join(file, 'below.db'))).toThrow(failsWith('SQLITE_CANTOPEN'));
});

test('a corrupt database runs no handler', async () => {
  const file = await filled();
  fs.writeFileSync(file, fs.readFileSync(file).fill(0xff, 4096));
  const attempt = async () => storeOn(file).execute(ref, never);
  await expect(attempt()).rejects.toEqual(failsWith('SQLITE_CORRUPT'));
});

test.each([true, false])(
  'a table made with hashKeys: %s refuses the other setting',
  async (hashKeys) => {
    const file = await filled({ hashKeys });
    expect(() => storeOn(file, { hashKeys: !hashKeys })).toThrow('hashKeys');
  },
);

test.each([
  ['a changed body', `body = substr(body, 1, length(body) - 6) || 'AAAAAA'`],
  ['a changed status', 'status_code = 201'],
  ['a changed fingerprint', `fingerprint = 'x'`],
  ['swapped columns', 'body = headers, headers = body'],
  ["another row's body", `body = (SELECT body FROM ${TABLE} WHERE k = 'order-2')`],
  [
    'all of another row',
    `(fingerprint, headers, body) =
      (SELECT fingerprint, headers, body FROM ${TABLE} WHERE k = 'order-2')`,
  ],
])('%s is refused, and the row stays', async (_what, change) => {
  const file = await filled({ hashKeys: false });
  withHandle(file, (db) => db.exec(`UPDATE ${TABLE} SET ${change} WHERE k = 'order-1'`));
  const store = storeOn(file, { hashKeys: false });
  await refused(store.execute(ref, never), 'RECORD_UNREADABLE');
  await refused(store.execute(ref, never), 'RECORD_UNREADABLE');
  expect(await store.forget(ref)).toBe(true);
});

test('while another process holds the lock, the event loop runs and new keys are refused', async () => {
  const file = await filled();
  const store = storeOn(file, {}, { storeTimeoutMs: 500 });
  const locker = await start('lock-sqlite', { file });
  expect((await store.execute(ref, never)).cached).toBe(true);
  const blocked = store.execute({ key: 'new' }, never);
  expect(await Promise.race([blocked, sleep(10, 'ticked')])).toBe('ticked');
  await refused(blocked, 'STORE_UNAVAILABLE');
  await locker.kill();
  await until(() => store.execute({ key: 'new' }, () => 1).catch(() => false));
});

test('a full disk refuses new keys and loses no record', async () => {
  const file = newFile();
  const { report } = await start('fill-sqlite', { file, secret: SECRET }, { fileBlocks: 400 });
  expect(report).toMatchObject({ code: 'IDEMPOTENCY_STORE_UNAVAILABLE', replayed: true });
  expect(report.reason).toMatch(/^SQLITE_(FULL|IOERR)/);
});

test('a read-only file is refused', async () => {
  const file = await filled();
  fs.chmodSync(path.dirname(file), 0o755);
  fs.chmodSync(file, 0o444);
  const { report } = await start('fill-sqlite', { file, secret: SECRET, isUnprivileged: true });
  expect(report.reason).toMatch(/^SQLITE_READONLY/);
});
