'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { Relay } = require('../harness/relay');
const { SQLITES, defer, newPlace, open, tempDir, times, until, untilState } = require('./support');
const { send } = require('./support/http');
const { start } = require('./support/programs');

const SHARED = [...SQLITES, 'ioredis', 'postgres'];
const ref = { key: 'key-1' };

/** Servers that share a store and a ledger of runs. */
async function fleet(kind) {
  const place = await newPlace(kind);
  const ledger = path.join(tempDir(), 'ledger');
  fs.writeFileSync(ledger, '');
  async function server(settings) {
    const child = await start('pay-server', { place, ledger, ...settings });
    return Object.assign((options) => send(child.report, options), { kill: () => child.kill() });
  }
  return { place, server, runs: () => fs.readFileSync(ledger, 'utf8').split('\n').length - 1 };
}

test.each([...SHARED, 'pgbouncer', 'ioredis cluster'])(
  '4 processes racing on 2,000 keys run 2,000 handlers on %s',
  async (kind) => {
    const settings = { place: await newPlace(kind), count: 2000 };
    const racers = await Promise.all(
      times(4, (at) => start('race', { ...settings, isReversed: at % 2 })),
    );
    const ran = (await Promise.all(racers.map((racer) => racer.ask()))).flat();
    expect([ran.length, new Set(ran).size]).toEqual([2000, 2000]);
  },
  120_000,
);

describe.each(SHARED)('on %s', (kind) => {
  test('after kill -9 right on a 201, the retry replays, 20 times of 20', async () => {
    const { server, runs } = await fleet(kind);
    let current = await server();
    for (let round = 0; round < 20; round++) {
      const first = await current({ key: `key-${round}` });
      await current.kill();
      current = await server();
      const retry = await current({ key: `key-${round}` });
      expect(retry).toMatchObject({ status: 201, text: first.text, isReplay: true });
    }
    expect(runs()).toBe(20);
  }, 120_000);

  test('after a crash in the handler, one mode refuses and the other recovers', async () => {
    const { server, runs } = await fleet(kind);
    const [dying, strict, lenient] = await Promise.all([
      server({ dies: 'in the handler', options: { inFlightTtlMs: 100 } }),
      server({ options: { onAbandoned: 'reject', waitMs: 20_000 } }),
      server(),
    ]);
    await expect(dying()).rejects.toThrow();
    expect(await strict()).toMatchObject({ status: 409, code: 'OUTCOME_UNKNOWN' });
    expect(runs()).toBe(1);
    expect(JSON.parse((await lenient()).text).recovered).toBe(true);
  });

  test('a duplicate on another process waits for the first answer', async () => {
    const { server, runs } = await fleet(kind);
    const servers = await Promise.all(times(2, () => server({ options: { waitMs: 20_000 } })));
    const [one, other] = await Promise.all(servers.map((post) => post({ json: { takesMs: 200 } })));
    expect([one.status, other.text, runs()]).toEqual([201, one.text, 1]);
  });
});

describe.each(['ioredis', 'postgres'])('on %s', (kind) => {
  async function relayedFleet(options) {
    const { place, server, runs } = await fleet(kind);
    const relay = await Relay.to(place.port);
    defer(() => relay.close());
    const behindRelay = server({ place: { ...place, port: relay.port }, options });
    const [relayed, direct] = await Promise.all([behindRelay, server()]);
    return { relay, relayed, direct, runs };
  }

  test('with 20 ms of store latency, an instant retry on another process replays', async () => {
    const { relay, relayed, direct, runs } = await relayedFleet();
    relay.delayMs = 20;
    for (let round = 0; round < 20; round++) {
      await relayed({ key: `key-${round}` });
      expect(await direct({ key: `key-${round}` })).toMatchObject({ status: 201, isReplay: true });
    }
    expect(runs()).toBe(20);
  });

  test('an outage before the save gives 201, then 503 for new keys, then a replay', async () => {
    const { relay, relayed, direct, runs } = await relayedFleet({ storeTimeoutMs: 1000 });
    const slow = { json: { takesMs: 500 } };
    const first = relayed(slow);
    await until(() => runs() === 1);
    relay.down();
    expect((await first).status).toBe(201);
    const refusal = await relayed({ key: 'new' });
    expect(refusal).toMatchObject({ status: 503, headers: { 'retry-after': '1' } });
    relay.up();
    await until(async () => (await direct(slow)).isReplay);
    await until(async () => (await relayed(slow)).isReplay);
    expect(runs()).toBe(1);
  });

  test('a server whose clock is 10 minutes fast steals no lease', async () => {
    const { place, server, runs } = await fleet(kind);
    const { store } = await open(place);
    const fast = await server({ clockSkewMs: 600_000 });
    await store.reserve(ref);
    expect((await fast()).code).toBe('IN_FLIGHT');
    expect(runs()).toBe(0);
  });
});

test.each([
  ['before the commit', 'abandoned', false],
  ['after the commit', 'completed', true],
])('a transaction whose process dies %s leaves one row', async (dies, state, cached) => {
  const { place, server } = await fleet('postgres');
  const { store, client } = await open(place);
  await client.query(`CREATE TABLE ${place.name}_orders (id int)`);
  const [dying, sound] = await Promise.all([
    server({ dies, options: { inFlightTtlMs: 100 } }),
    server(),
  ]);
  await expect(dying({ path: '/order' })).rejects.toThrow();
  await untilState(store, ref, state);
  expect(JSON.parse((await sound({ path: '/order' })).text)).toEqual({ cached });
  expect((await client.query(`SELECT * FROM ${place.name}_orders`)).rowCount).toBe(1);
});
