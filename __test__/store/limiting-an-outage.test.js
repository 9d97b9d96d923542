'use strict';

// An outage of one shard, one connection or one adapter costs no more than itself.

const { PostgresAdapter, RedisAdapter, httpIdempotency } = require('../..');
const { ioredis } = require('../support/backends');
const { ports } = require('../support/servers');
const { defer, gate, never, newPlace, open, refused, times, until } = require('../support');
const { untilState } = require('../support');
const { app, serve } = require('../support/http');
const { MapAdapter } = require('../support/map-adapter');
const { openRelayed, relayTo, startHandlers } = require('../support/remote');

const ref = { key: 'order-1' };
const refsOf = (name, count) => times(count, (at) => ({ key: `${name}-${at}` }));
const reasonsOf = async (calls) =>
  new Set((await Promise.allSettled(calls)).map(({ reason }) => reason?.reason));

/** Two shards behind one client. Keys with `far` in them are on the one behind `relay`. */
async function openSharded(options) {
  const relay = await relayTo(ports().redis);
  const [near, far] = [ioredis(ports().redis), ioredis(relay.port, { enableOfflineQueue: false })];
  defer(() => (near.disconnect(), far.disconnect()));
  await until(() => far.status === 'ready');
  const shardOf = (key) => (key.includes('far') ? far : near);
  const client = {
    isCluster: true,
    get: (key) => shardOf(key).get(key),
    set: (key, ...args) => shardOf(key).set(key, ...args),
    eval: (script, count, key, ...args) => shardOf(key).eval(script, count, key, ...args),
  };
  const place = await newPlace('memory');
  const adapter = new RedisAdapter(client, { keyPrefix: `${place.name}:` });
  const takeDown = () => (relay.down(), until(() => far.status !== 'ready'));
  return { ...(await open(place, { adapter, ...options })), relay, takeDown, client };
}

test('an answer whose shard is down is not taken for one that the store refuses', async () => {
  const { store, relay, takeDown, client } = await openSharded();
  const { finish } = await startHandlers(store, ['far']);
  await takeDown();
  const send = client.eval;
  let saves = 0;
  client.eval = async (...args) => {
    const isSave = args[2].includes('far') && args[3] === 'complete';
    if (isSave && ++saves === 9) {
      relay.up();
      await untilState(store, { key: 'far' }, 'in_flight');
    }
    return send(...args);
  };
  await finish();
  await until(() => saves >= 9);
  await untilState(store, { key: 'far' }, 'completed');
  expect((await store.execute({ key: 'far' }, never)).value).toBe('far');
});

test('however many keys fail on a dead shard, the other shard runs and replays', async () => {
  const { store, takeDown } = await openSharded({ onEvent() {} });
  await store.execute(ref, () => 1);
  await takeDown();
  for (let round = 0; round < 205; round++) {
    await Promise.allSettled(refsOf(`far-${round}`, 500).map((it) => store.execute(it, never)));
    expect((await store.execute(ref, never)).value).toBe(1);
  }
  expect((await store.execute({ key: 'new' }, () => 2)).value).toBe(2);
}, 180_000);

test('the breaker keeps requests with a quoted key from a silent store', async () => {
  const { store, relay } = await openRelayed('ioredis', { storeTimeoutMs: 300 });
  const send = await serve(app(httpIdempotency(store), never));
  relay.silence();
  // More than the breaker needs, since on a busy machine some calls time out unsent.
  for (const name of ['first', 'second', 'third']) {
    await reasonsOf(refsOf(name, 1000).map((it) => store.execute(it, never)));
  }
  const sent = jest.spyOn(require('ioredis').prototype, 'sendCommand');
  const responses = await Promise.all(times(50, (at) => send({ key: `"quoted-${at}"` })));
  expect(new Set(responses.map(({ status }) => status))).toEqual(new Set([503]));
  expect(sent.mock.calls.filter(([{ args }]) => /quoted/.test(args)).length).toBeLessThan(10);
});

test("a subclassed adapter's reservations are given back when their replies are lost", async () => {
  class Counting extends PostgresAdapter {
    reserve(...args) {
      return super.reserve(...args);
    }
  }
  const { client, relay, place, direct } = await openRelayed('postgres');
  const adapter = new Counting(client, { table: place.name });
  const { store } = await open(place, { adapter, storeTimeoutMs: 500, onAbandoned: 'reject' });
  relay.loseReplies();
  const failing = refused(store.execute(ref, never), 'STORE_UNAVAILABLE');
  await untilState(direct, ref, 'in_flight');
  await failing;
  relay.up();
  await untilState(direct, ref, 'absent');
});

test("the breaker closes once a custom adapter's hung calls have failed", async () => {
  const adapter = new MapAdapter();
  const { store } = await open('memory', { adapter, storeTimeoutMs: 100 });
  const back = gate();
  const hung = jest.spyOn(adapter, 'reserve');
  hung.mockImplementation(() => back.then(() => Promise.reject(new Error('reset'))));
  await reasonsOf(refsOf('early', 1100).map((it) => store.execute(it, never)));
  hung.mockRestore();
  back.open();
  await new Promise(setImmediate);
  const calls = refsOf('late', 50).map((it) => store.execute(it, () => 1));
  expect(await reasonsOf(calls)).toEqual(new Set([undefined]));
});

/** A store on Postgres whose first statement that matches `pattern` is held until `deliver` is called. */
async function openHolding(pattern, options) {
  const { store: direct, client, place } = await open('postgres');
  const held = { direct, sent: [] };
  function query(text, values) {
    held.sent.push(text);
    if (held.deliver || !pattern.test(text)) return client.query(text, values);
    held.deliver = () => client.query(text, values);
    return new Promise(() => {});
  }
  const adapter = new PostgresAdapter({ query }, { table: place.name });
  return Object.assign(held, { store: (await open(place, { adapter, ...options })).store });
}

test('a DELETE that lands long after its forget spares a newer answer', async () => {
  const held = await openHolding(/DELETE/, { storeTimeoutMs: 500 });
  const { store, direct } = held;
  await direct.execute(ref, () => 'first');
  await refused(store.forget(ref), 'STORE_UNAVAILABLE');
  expect(await direct.forget(ref)).toBe(true);
  await direct.execute(ref, () => 'second');
  await held.deliver();
  expect((await direct.execute(ref, never)).value).toBe('second');
});

test('an INSERT that lands long after its release is given back', async () => {
  const held = await openHolding(/INSERT/, { storeTimeoutMs: 200, onAbandoned: 'reject' });
  await refused(held.store.execute(ref, never), 'STORE_UNAVAILABLE');
  await until(() => held.sent.filter((text) => /DELETE/.test(text)).length >= 3);
  expect((await held.deliver()).rowCount).toBe(1);
  await untilState(held.direct, ref, 'absent');
});
