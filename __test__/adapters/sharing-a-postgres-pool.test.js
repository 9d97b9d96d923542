'use strict';

const { Client, Pool } = require('pg');
const { PostgresAdapter, createIdempotencyStore } = require('../..');
const { postgresPool } = require('../support/backends');
const { HOST } = require('../support/servers');
const { defer, never, newPlace, open, refused, times, until, warnings } = require('../support');
const { RENEWED, holdTransaction, keysOf, openOnPool, relayTo } = require('../support/remote');
const { startHandlers, untilRenewedPastLease, useUp } = require('../support/remote');

describe.each(['postgres', 'pgbouncer'])('on %s', (kind) => {
  test.each([1, 10])('handlers that use up a pool of %d keep their leases', async (max) => {
    const { store: other, place } = await open(kind);
    const { store, pool } = await openOnPool(place, { max }, RENEWED);
    const unlock = await holdTransaction(
      place,
      `SELECT pg_advisory_xact_lock(hashtext('${place.name}'))`,
    );
    const longQuery = () => pool.query(`SELECT pg_advisory_xact_lock(hashtext('${place.name}'))`);
    const keys = keysOf(max + 2);
    const { finish } = await startHandlers(store, keys, longQuery);
    await Promise.all(keys.map((key) => untilRenewedPastLease(other, { key })));
    await Promise.all(keys.map((key) => refused(other.execute({ key }, never), 'IN_FLIGHT')));
    expect(pool.totalCount).toBeLessThanOrEqual(max + 1);
    await unlock();
    expect((await finish()).map(({ value }) => value)).toEqual(keys);
    await until(() => pool.totalCount <= max);
  });
});

test('keys run and replay while every connection is checked out', async () => {
  const { store, pool } = await openOnPool(await newPlace('postgres'), { max: 2 });
  const giveBack = await useUp(pool);
  const results = await Promise.all(keysOf(40).map((key) => store.execute({ key }, () => key)));
  expect(results.map(({ value }) => value)).toEqual(keysOf(40));
  expect((await store.execute({ key: 'key-0' }, never)).cached).toBe(true);
  expect(pool.options.max).toBe(2);
  giveBack();
  await pool.end();
  expect(pool.totalCount).toBe(0);
});

test("the extra connection is set up by the pool's connect hook", async () => {
  const place = await newPlace('postgres');
  const admin = postgresPool(place.port);
  defer(() => admin.end());
  await admin.query(
    `CREATE SCHEMA ${place.name}; ALTER TABLE ${place.name} SET SCHEMA ${place.name}`,
  );
  const { store, pool } = await openOnPool(place, { max: 1 });
  pool.on('connect', (client) => client.query(`SET search_path = ${place.name}`));
  await useUp(pool);
  expect((await store.execute({ key: 'k' }, () => 1)).value).toBe(1);
});

test('at the connection limit, calls wait their turn in the pool', async () => {
  const place = await newPlace('postgres');
  const admin = postgresPool(place.port);
  defer(() => admin.end());
  const user = `${place.name}_user`;
  await admin.query(
    `CREATE ROLE ${user} LOGIN CONNECTION LIMIT 1; GRANT ALL ON ${place.name} TO ${user}`,
  );
  const { store, pool } = await openOnPool(place, { max: 1, user }, { storeTimeoutMs: 20_000 });
  const giveBack = await useUp(pool);
  const running = store.execute({ key: 'k' }, () => 1);
  await until(() => pool.waitingCount > 0);
  giveBack();
  expect((await running).value).toBe(1);
});

test('one failed attempt at the extra connection does not starve leases later', async () => {
  const { store: other, place } = await open('postgres');
  const relay = await relayTo(place.port);
  const { store, pool } = await openOnPool({ ...place, port: relay.port }, { max: 10 }, RENEWED);
  await store.execute({ key: 'warm' }, () => 1);
  const giveBack = await useUp(pool);
  relay.cutOn(/oncekey/, 'request');
  const blip = store.execute({ key: 'blip' }, () => 1);
  await until(() => !relay.isTrapSet && pool.totalCount === 10);
  giveBack();
  await blip;

  const { finish } = await startHandlers(store, ['k']);
  await useUp(pool);
  await untilRenewedPastLease(other, { key: 'k' });
  await finish();
});

test('a connection that a statement opens after a failed spare has a time limit', async () => {
  const place = await newPlace('postgres');
  const relay = await relayTo(place.port);
  const limits = [];
  class Watched extends Client {
    constructor(options) {
      super(options);
      limits.push(options.connectionTimeoutMillis ?? 'none');
    }
  }
  const poolOptions = { max: 1, Client: Watched };
  const { store, pool } = await openOnPool({ ...place, port: relay.port }, poolOptions);
  await store.execute({ key: 'warm' }, () => 1);
  // A slow first call opens a spare of its own.
  await until(() => pool.totalCount === 1);
  const held = await pool.connect();
  relay.cutOn(/oncekey/, 'request');
  const running = store.execute({ key: 'k' }, () => 1);
  await until(() => !relay.isTrapSet && pool.totalCount === 1);
  held.release(true);
  expect((await running).value).toBe(1);
  // Without one, a proxy that accepts and says nothing would hold the pool's place for ever.
  expect(limits).not.toContain('none');
});

describe('a pool that the app has wrapped', () => {
  const logging = (pool, texts) => (text, values) => {
    texts.push(text.trim());
    return Pool.prototype.query.call(pool, text, values);
  };
  const facade = (pool, texts) => ({
    query: logging(pool, texts),
    connect: () => pool.connect(),
    totalCount: 0,
  });

  test.each([
    ['its query', (pool, texts) => Object.assign(pool, { query: logging(pool, texts) })],
    ['a facade', facade],
    ['a facade with options', (pool, texts) => ({ ...facade(pool, texts), options: pool.options })],
  ])('runs keys and transactions through %s', async (_name, wrap) => {
    const { client, place } = await open('postgres');
    const texts = [];
    const adapter = new PostgresAdapter(wrap(client, texts), { table: place.name });
    const { store } = await open(place, { adapter });
    await store.execute({ key: 'a' }, () => 1);
    await store.transaction({ key: 'b' }, () => 1);
    for (const key of ['a', 'b']) expect((await store.execute({ key }, never)).value).toBe(1);
    expect(texts.join()).toContain('INSERT');
  });
});

test.each(['serializable', 'repeatable\\ read'])(
  "at a default of %s, 3,000 calls succeed on the pool's connections",
  async (level) => {
    const place = await newPlace('postgres');
    const relay = await relayTo(place.port);
    const { store } = await openOnPool(
      { ...place, port: relay.port },
      { options: `-c default_transaction_isolation=${level}` },
      { storeTimeoutMs: 30_000 },
    );
    let next = 0;
    const caller = async () => {
      while (next < 3000)
        expect((await store.execute({ key: `${next++}` }, () => 1)).cached).toBe(false);
    };
    await Promise.all(times(300, caller));
    // The pool's ten, and the spare.
    expect(relay.connections).toBeLessThanOrEqual(11);
  },
);

test('an adapter on one Client warns that a rollback would take its records', async () => {
  const codes = warnings();
  const place = await newPlace('postgres');
  await openOnPool(place);
  expect(codes()).toEqual([]);
  const client = new Client({
    host: HOST,
    port: place.port,
    user: 'oncekey',
    database: 'postgres',
  });
  await client.connect();
  defer(() => client.end());
  const store = createIdempotencyStore({
    adapter: new PostgresAdapter(client, { table: place.name }),
  });
  expect(codes()).toEqual(['IDEMPOTENCY_SHARED_CONNECTION']);
  await store.execute({ key: 'k' }, () => 1);
  expect((await store.execute({ key: 'k' }, never)).value).toBe(1);
});

describe('schemaSql', () => {
  test.each(['', 'public.'])(
    'runs in four processes at once, for a table named %stable',
    async (schema) => {
      const { name, port } = await newPlace('postgres');
      const pools = times(4, () => postgresPool(port));
      defer(() => Promise.all(pools.map((pool) => pool.end())));
      for (let round = 0; round < 10; round++) {
        const table = `${schema}${name}_${round}`;
        await Promise.all(pools.map((pool) => pool.query(PostgresAdapter.schemaSql(table))));
        const { rows } = await pools[0].query(
          'SELECT FROM pg_index WHERE indrelid = $1::regclass',
          [table],
        );
        expect(rows).toHaveLength(2);
      }
    },
  );

  test('takes no lock on a table that is there, as during a VACUUM', async () => {
    const { store, client, place } = await open('postgres');
    await holdTransaction(place, `LOCK ${place.name} IN SHARE UPDATE EXCLUSIVE MODE`);
    await client.query(PostgresAdapter.schemaSql(place.name));
    expect((await store.execute({ key: 'k' }, () => 1)).value).toBe(1);
  });
});
