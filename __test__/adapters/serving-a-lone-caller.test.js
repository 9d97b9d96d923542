'use strict';

// A caller with nothing to batch takes shorter ways once it has been seen to be alone.

const { RedisAdapter } = require('../..');
const { defer, gate, never, newPlace, open, refused, until } = require('../support');
const { ioredis } = require('../support/backends');
const { startRedis } = require('../support/redis');
const { keysOf, openOnPool, openRelayed } = require('../support/remote');

async function runInTurn(store, count, scope = 'warm') {
  for (const key of keysOf(count)) {
    expect(await store.execute({ key, scope }, () => key)).toEqual({ value: key, cached: false });
  }
}

test.each([
  ['ioredis', undefined],
  ['postgres', { options: '-c default_transaction_isolation=serializable' }],
])('on %s, a loop that is blocked just after the call is no outage', async (kind, poolOptions) => {
  const [place, options] = [await newPlace(kind), { storeTimeoutMs: 1500 }];
  const { store } = await (poolOptions
    ? openOnPool(place, poolOptions, options)
    : open(place, options));
  await runInTurn(store, 20);
  const call = store.execute({ key: 'k' }, () => 1);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2000);
  expect(await call).toEqual({ value: 1, cached: false });
});

describe('Postgres', () => {
  /** `session` is the one connection that oncekey makes. */
  async function openWatched(kind) {
    const place = await newPlace(kind);
    let session;
    const onConnect = (client) => void (session = client);
    const { store, pool } = await openOnPool(place, { onConnect });
    await runInTurn(store, 60);
    const prepared = async () =>
      (await session.query('SELECT name FROM pg_prepared_statements')).rowCount;
    return { store, pool, place, session, prepared };
  }

  test('a busy connection keeps its plans, but not one that was made for an empty table', async () => {
    const { store, pool, place, session, prepared } = await openWatched('postgres');
    expect(await prepared()).toBe(2);
    await pool.query(`TRUNCATE ${place.name}; ANALYZE ${place.name}`);
    await runInTurn(store, 8, 'empty');
    await pool.query(`INSERT INTO ${place.name} (key, state, expires_at)
      SELECT at, 'completed', 'infinity' FROM generate_series(1, 5000) at`);
    await runInTurn(store, 50, 'grown');
    const saving = `SELECT name FROM pg_prepared_statements WHERE statement LIKE 'UPDATE%'`;
    const [{ name }] = (await session.query(saving)).rows;
    const { rows } = await session.query(`EXPLAIN EXECUTE "${name}"('', '', '', '', 1)`);
    expect(JSON.stringify(rows)).not.toContain('Seq Scan');
  });

  test('a session that has lost its statements fails no call', async () => {
    const { store, session } = await openWatched('postgres');
    await store.execute({ key: 'k' }, async () => void (await session.query('DEALLOCATE ALL')));
    expect((await store.execute({ key: 'k' }, never)).cached).toBe(true);
    await runInTurn(store, 2, 'later');
  });

  test('a server that will not say which process it is fails no call', async () => {
    function onConnect(client) {
      const query = client.query.bind(client);
      const isAsking = (text) => String(text).includes('pg_backend_pid');
      client.query = (text, values) =>
        isAsking(text) ? query('SELECT no_such_function()') : query(text, values);
    }
    await runInTurn((await openOnPool(await newPlace('postgres'), { onConnect })).store, 60);
  });

  test("behind PgBouncer it leaves none in the app's sessions", async () => {
    expect(await (await openWatched('pgbouncer')).prepared()).toBe(0);
  });
});

describe('Redis', () => {
  test("a key that is taken stays so, under the client's own prefix too", async () => {
    const place = await newPlace('ioredis');
    const client = ioredis(place.port, { keyPrefix: 'app:' });
    defer(() => client.disconnect());
    const adapter = new RedisAdapter(client, { keyPrefix: `${place.name}:` });
    const { store } = await open(place, { adapter });
    await runInTurn(store, 20);
    const [started, finish] = [gate(), gate()];
    const running = store.execute({ key: 'k' }, () => (started.open(), finish));
    await started;
    await refused(store.execute({ key: 'k' }, never), 'IN_FLIGHT');
    finish.open(1);
    await running;
    await runInTurn(store, 20, 'again');
    expect(await store.execute({ key: 'k' }, never)).toMatchObject({ value: 1, cached: true });
  });

  test('once scripts are refused, no more handlers start', async () => {
    const server = await startRedis();
    defer(server.stop);
    const place = await newPlace('ioredis', { port: server.port });
    const { store, client } = await open(place, { storeTimeoutMs: 1000 });
    await runInTurn(store, 20);
    await client.acl('SETUSER', 'default', '-@scripting');
    defer(() => client.acl('SETUSER', 'default', '+@scripting'));
    expect(await store.execute({ key: 'first' }, () => 1)).toMatchObject({ unsaved: true });
    await refused(store.execute({ key: 'second' }, never), 'STORE_UNAVAILABLE');
  });

  test('a plain SET whose reply is lost leaves its key free', async () => {
    const { store, relay, direct } = await openRelayed('ioredis', { storeTimeoutMs: 1500 });
    await runInTurn(store, 20);
    relay.before(/\r\nNX\r\n/, () => relay.loseReplies());
    await refused(store.execute({ key: 'k' }, never), 'STORE_UNAVAILABLE');
    relay.up();
    const retry = () => direct.execute({ key: 'k' }, ({ recovered }) => ({ recovered }));
    let first;
    await until(async () => (first = await retry().catch(() => {})));
    expect(first.value).toEqual({ recovered: false });
  });
});
