'use strict';

const { Relay } = require('./support/relay');
const { DOCUMENTS, defer, newPlace, open, times, until } = require('./support');
const { SHARED, fleet } = require('./support/fleet');
const { start } = require('./support/programs');

const ref = { key: 'key-1' };

test.each([...SHARED, 'pgbouncer', 'ioredis cluster'])(
  '4 processes that race on the same keys run each handler once on %s',
  async (kind) => {
    // These are slow, and other tests share their servers.
    const count = DOCUMENTS.includes(kind) ? 400 : 2000;
    const settings = { place: await newPlace(kind), count };
    const racers = await Promise.all(
      times(4, (at) => start('race', { ...settings, isReversed: at % 2 })),
    );
    const ran = (await Promise.all(racers.map((racer) => racer.ask()))).flat();
    expect([ran.length, new Set(ran).size]).toEqual([count, count]);
  },
  120_000,
);

describe.each(SHARED)('on %s', (kind) => {
  test('a duplicate on another process waits for the first answer', async () => {
    const { server, runs } = await fleet(kind);
    const servers = await Promise.all(times(2, () => server({ options: { waitMs: 20_000 } })));
    const [one, other] = await Promise.all(servers.map((post) => post({ json: { takesMs: 200 } })));
    expect([one.status, other.text, runs()]).toEqual([201, one.text, 1]);
  });
});

describe.each(['ioredis', 'postgres', 'mysql'])('on %s', (kind) => {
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
    const slow = { json: { waitsForGo: true } };
    // On a machine that stalls, the reservation itself can time out.
    const ask = () => relayed(slow).then((answer) => (runs() === 0 ? ask() : answer));
    const first = ask();
    await until(() => runs() === 1);
    relay.down();
    relayed.go();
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
