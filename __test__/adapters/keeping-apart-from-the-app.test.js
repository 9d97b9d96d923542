'use strict';

// Nothing that the app does on its connections changes a key, and nothing of ours changes the app's.

const { Client } = require('pg');
const { PostgresAdapter, RedisAdapter } = require('../..');
const { defer, gate, never, newPlace, open, refused, until, warnings } = require('../support');
const { sqlOf } = require('../support/backends');
const { startRedis } = require('../support/redis');
const { RENEWED, keysOf, openOnPool, runAll, startHandlers } = require('../support/remote');
const { untilRenewedPastLease, valuesOf } = require('../support/remote');
const { HOST } = require('../support/servers');

const KEYS = keysOf(20);
const ONE = { postgres: { max: 1 }, pgbouncer: { max: 1 }, mysql: { connectionLimit: 1 } };
const rowsOf = (result) => result.rows ?? result[0];

async function expectReplays(store, keys = KEYS) {
  const replays = await Promise.all(keys.map((key) => store.execute({ key }, never)));
  expect(valuesOf(replays)).toEqual(keys);
}

/** Makes a table of the same name in another schema. Gives the statement that goes there. */
async function makeTwin({ client, place }) {
  const { Adapter, pool } = sqlOf(place);
  await pool.end();
  await client.query(`CREATE SCHEMA ${place.name}`);
  await client.query(Adapter.schemaSql(`${place.name}.${place.name}`));
  return place.kind === 'mysql' ? `USE ${place.name}` : `SET search_path = ${place.name}`;
}

describe.each(['postgres', 'mysql'])('on %s', (kind) => {
  async function openShared(poolOptions) {
    const other = await open(kind);
    const opened = await openOnPool(other.place, { ...ONE[kind], ...poolOptions });
    return { ...opened, other, take: () => opened.pool.getConnection?.() ?? opened.pool.connect() };
  }

  test.each([
    ['BEGIN', 'ROLLBACK'],
    ['START TRANSACTION READ ONLY', 'ROLLBACK'],
    [kind === 'mysql' ? 'SET autocommit = 0' : 'BEGIN; SELECT 1 / 0', 'ROLLBACK'],
  ])('keys outlive a connection that goes back to the pool after %s', async (begin, end) => {
    const { store, other, pool, take } = await openShared();
    const connection = await take();
    await connection.query(begin).catch(() => {});
    connection.release();
    await runAll(store, KEYS);
    await pool.query(end);
    await expectReplays(other.store);
  });

  test('keys stay in their table when the app moves to a schema with another', async () => {
    const { store, other, pool, take } = await openShared();
    await pool.query(await makeTwin(other));
    await runAll(store, KEYS);
    await store.execute({ key: 'saved' }, async ({ saveIn }) => {
      const tx = await take();
      await tx.query('BEGIN');
      await saveIn(tx, 'saved');
      await tx.query('COMMIT').finally(() => tx.release());
    });
    await expectReplays(other.store, [...KEYS, 'saved']);
  });

  test("the app's uncommitted write is not committed by a key's", async () => {
    const { store, other, pool, place } = await openShared();
    await pool.query(`CREATE TABLE ${place.name}_debits (amount INT)`);
    const debit = async () => {
      await pool.query(kind === 'mysql' ? 'SET autocommit = 0' : 'BEGIN');
      await pool.query(`INSERT INTO ${place.name}_debits VALUES (1)`);
      throw new Error('declined');
    };
    await expect(store.execute({ key: 'k' }, debit)).rejects.toThrow('declined');
    await (kind === 'mysql' ? store.execute : store.transaction)({ key: 'k' }, () => 1);
    expect(rowsOf(await other.client.query(`SELECT * FROM ${place.name}_debits`))).toEqual([]);
  });

  test("the pool's hooks set up our connections, also those that take their time", async () => {
    const { store, other, pool, place } = await openShared();
    const move = await makeTwin(other);
    const corePool = pool.pool ?? pool;
    corePool.on(kind === 'mysql' ? 'connection' : 'connect', async (given) => {
      const connection = given.promise?.() ?? given;
      await connection.query(kind === 'mysql' ? 'SET autocommit = 0' : 'SELECT 1');
      await connection.query(move);
    });
    await runAll(store, KEYS);
    const rows = rowsOf(await other.client.query(`SELECT * FROM ${place.name}.${place.name}`));
    expect(rows).toHaveLength(KEYS.length);
  });

  test('the pool is left as it was given', async () => {
    const { store, pool } = await openShared();
    const events = jest.spyOn(pool.pool ?? pool, 'emit');
    await runAll(store, KEYS);
    expect(events).not.toHaveBeenCalled();
    expect((pool.pool ?? pool).eventNames().filter((name) => name !== 'error')).toEqual([]);
  });
});

test('on postgres, a hook that leaves a transaction open is named at once, and nothing runs', async () => {
  // To wait this long for the transaction's end would fail the test.
  const patient = { storeTimeoutMs: 120_000 };
  const { store, pool } = await openOnPool(await newPlace('postgres'), {}, patient);
  pool.on('connect', (client) => void client.query('BEGIN'));
  await expect(store.execute({ key: 'k' }, never)).rejects.toMatchObject({
    reason: 'TRANSACTION_OPEN',
  });
});

test("on mysql, a hook may return its connection's Query", async () => {
  const { store, pool } = await openOnPool(await newPlace('mysql'));
  pool.pool.on('connection', (connection) => connection.query("SET time_zone = '+00:00'"));
  await runAll(store, KEYS);
  await expectReplays(store);
});

test('on mysql, READ UNCOMMITTED in the app replays nothing that rolls back', async () => {
  const { store, pool } = await openOnPool(await newPlace('mysql'), ONE.mysql);
  await pool.query('SET SESSION TRANSACTION ISOLATION LEVEL READ UNCOMMITTED');
  const undone = store.execute({ key: 'k' }, async ({ saveIn }) => {
    const tx = await pool.getConnection();
    await tx.beginTransaction();
    await saveIn(tx, 1);
    await refused(store.execute({ key: 'k' }, never), 'IN_FLIGHT');
    await tx.rollback().finally(() => tx.release());
  });
  await refused(undone, 'NOT_COMMITTED');
});

test("on postgres, a password function and onConnect serve oncekey's connections", async () => {
  const [password, onConnect] = [() => 'secret', jest.fn()];
  const seen = [];
  class Watched extends Client {
    constructor(options) {
      seen.push(options.password);
      super(options);
    }
  }
  const options = { password, onConnect, Client: Watched };
  const { store, pool } = await openOnPool(await newPlace('postgres'), options);
  await runAll(store, ['k']);
  expect([seen[0], onConnect.mock.calls[0][0], pool.totalCount]).toEqual([
    password,
    expect.any(Watched),
    0,
  ]);
});

describe.each([
  ['a lone pg Client', (client) => client],
  ['an object that hides its state', (client) => ({ query: (...args) => client.query(...args) })],
])('on %s', (_name, wrap) => {
  async function openOnClient() {
    warnings();
    const other = await open('postgres');
    const { port, name: table } = other.place;
    const client = new Client({ host: HOST, port, user: 'oncekey', database: 'postgres' });
    await client.connect();
    defer(() => client.end());
    const adapter = new PostgresAdapter(wrap(client), { table });
    return { ...(await open(other.place, { adapter, storeTimeoutMs: 500 })), client, other };
  }

  test('no handler runs on a reservation that a ROLLBACK can undo', async () => {
    const { store, client, other } = await openOnClient();
    await client.query('BEGIN');
    await refused(store.execute({ key: 'k' }, never), 'STORE_UNAVAILABLE');
    await client.query('ROLLBACK');
    await until(() => runAll(store, ['k']).catch(() => false));
    await expectReplays(other.store, ['k']);
  });

  test('an answer is saved again after the ROLLBACK that took it', async () => {
    const { store, client, other } = await openOnClient();
    await store.execute({ key: 'k' }, () => client.query('BEGIN').then(() => 'k'));
    await client.query('ROLLBACK');
    expect(await store.close()).toEqual({ unsaved: 0 });
    await expectReplays(other.store, ['k']);
  });

  test('saveIn commits on that same client', async () => {
    const { store, client, other } = await openOnClient();
    await store.execute({ key: 'k' }, async ({ saveIn }) => {
      await client.query('BEGIN');
      await saveIn(client, 'k');
      await client.query('COMMIT');
    });
    await expectReplays(other.store, ['k']);
  });
});

describe.each(['ioredis', 'node-redis'])('on %s', (kind) => {
  const send = (client, ...words) =>
    kind === 'ioredis' ? client.call(...words) : client.sendCommand(words);

  test.each([[['SELECT', '3']], [['MULTI']]])("the app's %j moves no key", async (command) => {
    const { store, client, place } = await open(kind);
    await send(client, ...command);
    await runAll(store, KEYS);
    await expectReplays((await open(place)).store);
  });

  test("the app's blocking command starves no lease", async () => {
    const { store, client, place } = await open(kind, RENEWED);
    send(client, 'BLPOP', `${place.name}-queue`, '0').catch(() => {});
    const { finish } = await startHandlers(store, ['k']);
    await untilRenewedPastLease((await open(place)).store, { key: 'k' });
    expect(valuesOf(await finish())).toEqual(['k']);
  });

  test("at maxclients, keys go through the app's client, to their own database", async () => {
    const server = await startRedis();
    defer(() => server.stop());
    const place = { ...(await newPlace(kind)), port: server.port };
    const { store, client } = await open(place);
    await send(client, 'CONFIG', 'SET', 'maxclients', '1');
    await send(client, 'SELECT', '3');
    await runAll(store, KEYS);
    await store.execute({ key: 'k', scope: 'gone' }, () => 1);
    expect((await store.forgetScope('gone')).forgotten).toBe(1);
    await send(client, 'CONFIG', 'SET', 'maxclients', '100');
    await expectReplays((await open(place)).store);
  });

  test('a connection of ours that is cut at maxclients is given up', async () => {
    const server = await startRedis();
    defer(() => server.stop());
    const { store, client } = await open(
      { ...(await newPlace(kind)), port: server.port },
      { storeTimeoutMs: 1000 },
    );
    await runAll(store, KEYS);
    await send(client, 'CONFIG', 'SET', 'maxclients', '1');
    await send(client, 'CLIENT', 'KILL', 'TYPE', 'normal');
    await until(() => store.execute({ key: 'new' }, () => 1).catch(() => false));
    await expectReplays(store);
  });

  test('a connection of ours to a primary that is demoted is replaced', async () => {
    const server = await startRedis();
    defer(() => server.stop());
    const { store, client } = await open({ ...(await newPlace(kind)), port: server.port });
    const connected = async () =>
      String(await send(client, 'CLIENT', 'LIST')).match(/^id=/gm).length;
    await runAll(store, KEYS);
    await send(client, 'CONFIG', 'SET', 'replica-read-only', 'yes');
    await send(client, 'REPLICAOF', HOST, String(server.port));
    await refused(store.execute({ key: 'new' }, never), 'STORE_UNAVAILABLE');
    await send(client, 'REPLICAOF', 'NO', 'ONE');
    await until(async () => (await connected()) === 1);
    await expectReplays(store);
  });

  test("a run's answer is still saved after the app has closed its client", async () => {
    const { client: theirs, place } = await open(kind);
    const client = theirs.duplicate();
    if (kind === 'node-redis') await client.connect();
    const adapter = new RedisAdapter(client, { keyPrefix: `${place.name}:` });
    const [{ store }, closed] = [await open(place, { adapter }), gate()];
    client.on('end', closed.open);
    await store.execute({ key: 'k' }, () => client.quit().then(() => closed.then(() => 'k')));
    await expectReplays((await open(place)).store, ['k']);
    await refused(store.execute({ key: 'new' }, never), 'STORE_UNAVAILABLE');
  });
});
