'use strict';

// The habits of MySQL and MariaDB, and of mysql2's pool.

const mysql = require('mysql2');
const { MysqlAdapter } = require('../..');
const { createPlace, mysqlPool } = require('../support/backends');
const { mysqlConnection, startMysql } = require('../support/mysql');
const { openOrm } = require('../support/orms');
const { SECRET, defer, never, newPlace, open, refused, tempDir, times } = require('../support');
const { warnings } = require('../support');
const { listed } = require('../support/operations');
const { holdTransaction, keysOf, openOnPool, runAll } = require('../support/remote');
const { RENEWED, startHandlers, untilRenewedPastLease, valuesOf } = require('../support/remote');

/** Takes keys through every transition, alone and in batches. */
async function expectWholeLife(store) {
  const keys = [...keysOf(5), `'"\\ ? :a $1 \x1a é 😀`];
  const { finish } = await startHandlers(store, keys);
  await Promise.all(keys.map((key) => refused(store.execute({ key }, never), 'IN_FLIGHT')));
  await finish();
  expect(valuesOf(await Promise.all(keys.map((key) => store.execute({ key }, never))))).toEqual(
    keys,
  );
  const ref = { key: 'by hand' };
  const { token } = await store.reserve(ref);
  expect(await Promise.all(times(3, () => store.renew(ref, token)))).toEqual([true, true, true]);
  const { expiresAt } = await store.inspect(ref);
  expect(Math.abs(expiresAt - Date.now() - 60_000)).toBeLessThan(20_000);
  expect([await store.renew(ref, 'other'), await store.release(ref, 'other')]).toEqual([
    false,
    false,
  ]);
  expect([await store.release(ref, token), await store.release(ref, token)]).toEqual([true, false]);
  expect([await store.forget({ key: keys[0] }), (await listed(store)).length]).toEqual([true, 5]);
}

describe('on mysql', () => {
  test('keys are exact bytes, and the longest fit', async () => {
    const { store } = await open('mysql');
    const long = '€'.repeat(255);
    const refs = [
      ...['a', 'A', 'á', 'a ', 'a  ', 'ß', 'ss', '😀', '😁'].map((key) => ({ key })),
      { key: long, scope: long },
      { key: `${long.slice(1)}₭`, scope: long },
    ];
    const firsts = await Promise.all(refs.map((ref, at) => store.execute(ref, () => at)));
    const replays = await Promise.all(refs.map((ref) => store.execute(ref, never)));
    expect([valuesOf(firsts), valuesOf(replays)]).toEqual(times(2, () => [...refs.keys()]));
  });

  test.each([
    ['FOUND_ROWS off', { flags: ['-FOUND_ROWS'] }],
    ['latin1', { charset: 'latin1_swedish_ci' }],
    ['its own parsing', { typeCast: () => 'parsed', nestTables: true, namedPlaceholders: true }],
    [
      'no parsing',
      { typeCast: false, rowsAsArray: true, supportBigNumbers: true, bigNumberStrings: true },
    ],
    ['one connection and no queue', { connectionLimit: 1, waitForConnections: false }],
    ['no limit', { connectionLimit: 0 }],
    ['resetOnRelease', { resetOnRelease: true }],
  ])('a pool with %s changes nothing', async (_what, options) => {
    await expectWholeLife((await openOnPool(await newPlace('mysql'), options)).store);
  });

  test.each([
    "sql_mode = ''",
    "sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI,TRADITIONAL,HIGH_NOT_PRECEDENCE'",
    "time_zone = '+13:00'",
    'autocommit = 0',
    'sql_select_limit = 1',
    'sql_safe_updates = 1',
    'TRANSACTION ISOLATION LEVEL SERIALIZABLE',
    'TRANSACTION ISOLATION LEVEL READ COMMITTED',
  ])('a session with %s changes nothing, and is left as it was', async (setting) => {
    const { store: other, place } = await open('mysql');
    const { store, pool } = await openOnPool(place, { connectionLimit: 1 });
    pool.on('connection', (connection) => connection.query(`SET SESSION ${setting}`));
    const settings = async () =>
      (await pool.query('SELECT @@autocommit, @@innodb_lock_wait_timeout, @@sql_mode'))[0];
    const before = await settings();
    await expectWholeLife(store);
    expect([await settings(), (await other.execute({ key: 'key-1' }, never)).value]).toEqual([
      before,
      'key-1',
    ]);
  });

  test('at READ UNCOMMITTED, a save that may yet be undone is not replayed', async () => {
    const { store: owner, place, client } = await open('mysql');
    const { store, pool } = await openOnPool(place);
    pool.on('connection', (it) =>
      it.query('SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED'),
    );
    await owner.execute({ key: 'k' }, async ({ saveIn }) => {
      const tx = await client.getConnection();
      await tx.beginTransaction();
      await saveIn(tx, 1);
      await refused(store.execute({ key: 'k' }, never), 'IN_FLIGHT');
      await tx.commit().finally(() => tx.release());
    });
  });

  test('a save in a transaction that goes back to the pool open does not count', async () => {
    const { store, pool } = await openOnPool(await newPlace('mysql'), {}, { storeTimeoutMs: 1000 });
    const forgetful = async ({ saveIn }) => {
      const tx = await pool.getConnection();
      await tx.beginTransaction();
      await saveIn(tx, 1).finally(() => tx.release());
    };
    await expect(store.execute({ key: 'k' }, forgetful)).rejects.toMatchObject({
      reason: 'TRANSACTION_OPEN',
    });
    await refused(store.execute({ key: 'k' }, never), 'IN_FLIGHT');
  });

  test('a callback pool works, and so does its connection in saveIn', async () => {
    const place = await newPlace('mysql');
    const pool = mysql.createPool(mysqlConnection(place.port));
    defer(() => pool.promise().end());
    const { store } = await open(place, {
      adapter: new MysqlAdapter(pool, { table: `oncekey.${place.name}` }),
    });
    await expectWholeLife(store);
    const tx = await pool.promise().getConnection();
    await tx.beginTransaction();
    await store.execute({ key: 'k' }, ({ saveIn }) =>
      saveIn(tx.connection, 1).then(() => tx.commit()),
    );
    expect((await store.execute({ key: 'k' }, never)).value).toBe(1);
  });

  test('text comes back whole through a pool whose character set is latin1', async () => {
    const { store } = await openOnPool(await newPlace('mysql'), { charset: 'latin1_swedish_ci' });
    await store.execute({ key: 'José' }, () => 'José 😀');
    expect((await store.execute({ key: 'José' }, never)).value).toBe('José 😀');
  });

  // MySQL has no such setting.
  (process.env.ONCEKEY_MYSQL_SERVER ? test.skip : test)(
    'under innodb_snapshot_isolation, a renewal inside the transaction fails nothing',
    async () => {
      const { store, client, place } = await open('mysql', RENEWED);
      await store.execute({ key: 'k' }, async ({ saveIn }) => {
        const tx = await client.getConnection();
        await tx.query('SET SESSION innodb_snapshot_isolation = ON');
        await tx.query('START TRANSACTION WITH CONSISTENT SNAPSHOT');
        await untilRenewedPastLease((await open(place)).store, { key: 'k' });
        await saveIn(tx, 1);
        await tx.commit().finally(() => tx.release());
      });
      expect((await store.execute({ key: 'k' }, never)).value).toBe(1);
    },
  );

  test('where SET TRANSACTION is ignored, as by Vitess, saveIn is refused and all else works', async () => {
    const { store, pool } = await openOnPool(await newPlace('mysql'));
    const sent = [];
    pool.pool.on('connection', (connection) => {
      const query = connection.query.bind(connection);
      connection.query = (options, ...rest) => {
        sent.push(options.sql);
        return query(/^SET TRANSACTION/.test(options.sql) ? { sql: 'DO 1' } : options, ...rest);
      };
    });
    await expectWholeLife(store);
    const saving = store.execute({ key: 'k' }, ({ saveIn }) => saveIn({ query: never }, 1));
    await expect(saving).rejects.toThrow('Vitess');
    // RDS Proxy would pin a connection for each.
    expect(sent.filter((sql) => /\/\*M?!/.test(sql))).toEqual([]);
  });

  test('what it cannot use is refused by name', async () => {
    const { store, client } = await open('mysql');
    const connection = await client.getConnection();
    expect(() => new MysqlAdapter(connection)).toThrow('createPool');
    expect(() => new MysqlAdapter(client, { table: 'a`b' })).toThrow('"table"');
    expect(() => MysqlAdapter.schemaSql('a; DROP')).toThrow('table');
    await expect(store.transaction({ key: 'k' }, never)).rejects.toThrow('saveIn');
  });

  test('a missing table is named in one warning, which shows no key', async () => {
    const [{ place, client }, codes] = [await open('mysql'), warnings()];
    const { store } = await open(place, {
      adapter: new MysqlAdapter(client, { table: 'missing' }),
      onEvent: undefined,
    });
    const errors = await Promise.all(
      keysOf(3).map((key) => store.execute({ key }, never).catch((it) => it)),
    );
    expect(errors.map(({ reason, cause }) => [reason, cause.sql])).toEqual(
      times(3, () => ['ER_NO_SUCH_TABLE', undefined]),
    );
    expect(codes()).toEqual(['IDEMPOTENCY_STORE_FAILURE']);
  });

  test('schemaSql runs in four processes at once, and waits for no transaction', async () => {
    const { store, place } = await open('mysql');
    const pools = times(4, () => mysqlPool(place.port));
    defer(() => Promise.all(pools.map((pool) => pool.end())));
    await holdTransaction(place, `SELECT * FROM ${place.name}`);
    for (const table of [place.name, `${place.name}_2`, `${place.name}_3`]) {
      await Promise.all(pools.map((pool) => pool.query(MysqlAdapter.schemaSql(table))));
    }
    expect(valuesOf(await runAll(store, ['k']))).toEqual(['k']);
  });
});

describe('a mysql server with a small max_allowed_packet and lax flushing', () => {
  let server;
  beforeAll(async () => {
    server = await startMysql(['--max-allowed-packet=256K', '--innodb-flush-log-at-trx-commit=2']);
  });
  afterAll(() => server.stop());
  const openSmall = async (options) =>
    open(await createPlace('mysql', tempDir(), { port: server.port }), options);

  test('an answer that is too large fails alone, and does not run again', async () => {
    const { store } = await openSmall({ secret: SECRET });
    const sizes = [300_000, 200_000, ...times(20, () => 50_000)];
    const run = (size, at) => store.execute({ key: `${at}` }, () => 'x'.repeat(size));
    expect((await Promise.all(sizes.map(run))).map(({ value }) => value.length)).toEqual(sizes);
    const retry = (_size, at) =>
      store.execute({ key: `${at}` }, never).then(
        (it) => it.value.length,
        (it) => it.httpStatus,
      );
    expect(await Promise.all(sizes.map(retry))).toEqual([410, 410, ...sizes.slice(2)]);
  });

  test('in saveIn it commits as result-unavailable', async () => {
    const { store, place } = await openSmall();
    const { transaction, close } = await openOrm('mysql2', place);
    defer(close);
    const { value } = await store.execute({ key: 'k' }, ({ saveIn }) =>
      transaction((tx) => saveIn(tx, 'x'.repeat(300_000))),
    );
    expect(value).toHaveLength(300_000);
    await refused(store.execute({ key: 'k' }, never), 'RESULT_UNAVAILABLE');
  });

  test('check() names what is wrong', async () => {
    const { store, client, place } = await openSmall();
    const codesOf = async (it) => (await it.check()).map(({ code }) => code).sort();
    expect(await codesOf(store)).toEqual(['SYNCHRONOUS_COMMIT_OFF']);
    await client.query(`CREATE USER reader`);
    await client.query(`GRANT SELECT, INSERT ON ${place.name} TO reader`);
    const { store: reader } = await openOnPool(place, { user: 'reader' });
    expect(await reader.check()).toContainEqual(
      expect.objectContaining({
        code: 'PRIVILEGE_MISSING',
        message: expect.stringContaining('UPDATE, DELETE'),
      }),
    );
    await client.query(
      `ALTER TABLE ${place.name} DROP INDEX expires_at_idx, MODIFY k VARBINARY(200), ENGINE = MyISAM`,
    );
    expect(await codesOf(store)).toEqual([
      'INDEX_MISSING',
      'SYNCHRONOUS_COMMIT_OFF',
      'TABLE_NOT_INNODB',
    ]);
    await client.query(`DROP TABLE ${place.name}`);
    expect(await codesOf(store)).toEqual(['SYNCHRONOUS_COMMIT_OFF', 'TABLE_MISSING']);
  });
});
