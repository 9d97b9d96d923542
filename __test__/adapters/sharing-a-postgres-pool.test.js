'use strict';

const { Client, Pool } = require('pg');
const { PostgresAdapter, createIdempotencyStore } = require('../..');
const { postgresPool } = require('../support/backends');
const { HOST } = require('../support/servers');
const { defer, never, newPlace, open, times, warnings } = require('../support');
const { holdTransaction, openOnPool, relayTo } = require('../support/remote');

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

  test('a takeover of steps that commits, and cannot confirm that, still resumes', async () => {
    const { store: first, client, place } = await open('postgres');
    const ref = { key: 'order-1' };
    const failing = ({ step }) => step('charge', () => 'paid').then(never);
    await expect(first.execute(ref, failing)).rejects.toThrow('must not run');
    let hasFailed = false;
    function query(text, values) {
      if (hasFailed || !/txid_status/.test(text)) return client.query(text, values);
      hasFailed = true;
      return Promise.reject(new Error('Connection terminated'));
    }
    const adapter = new PostgresAdapter({ query }, { table: place.name });
    const { store } = await open(place, { adapter });
    const { value } = await store.execute(ref, ({ step }) => step('charge', never));
    expect([value, hasFailed]).toEqual(['paid', true]);
  });
});

test.each(['serializable', 'repeatable\\ read'])(
  'at a default of %s, 3,000 calls succeed on a few connections',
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
    expect(relay.connections).toBeLessThanOrEqual(20);
  },
);

test('an adapter on one Client warns that its transactions hold up every key', async () => {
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
