'use strict';

// An outage costs no more than itself.

const {
  MemoryAdapter,
  PostgresAdapter,
  createIdempotencyStore,
  httpIdempotency,
} = require('../..');
const {
  REMOTES,
  defer,
  gate,
  never,
  open,
  refused,
  times,
  until,
  untilState,
} = require('../support');
const { warnings } = require('../support');
const { app, serve } = require('../support/http');
const { MapAdapter } = require('../support/map-adapter');
const { start } = require('../support/programs');
const { holdTransaction, openOnPool, openRelayed, relayTo } = require('../support/remote');
const { atReserve } = require('../support/remote');
const { startHandlers, untilRenewedPastLease } = require('../support/remote');

const ref = { key: 'order-1' };
const succeeds = (promise) => promise.then(() => true).catch(() => false);

describe.each(REMOTES)('on %s', (kind) => {
  /** Sends a reserve whose reply is held back until its lease has ended. */
  async function reserveLate(call) {
    const relayed = await openRelayed(kind, { inFlightTtlMs: 200, storeTimeoutMs: 30_000 });
    atReserve(kind, relayed.relay, () => relayed.relay.stall('replies'));
    const late = call(relayed.store);
    late.catch(() => {});
    await untilState(relayed.direct, ref, 'abandoned');
    return { ...relayed, late };
  }

  test('a handler does not start if it was replaced while its reply was on the way', async () => {
    const { relay, direct, late, seen } = await reserveLate((store) => store.execute(ref, never));
    const { finish } = await startHandlers(direct, [ref.key]);
    relay.resume();
    await refused(late, 'IN_FLIGHT');
    expect(seen()).toEqual(['conflict']);
    expect(await finish()).toMatchObject([{ recovered: true }]);
  });

  test('reserve() gives no token that was replaced on the way', async () => {
    const { relay, direct, late } = await reserveLate((store) => store.reserve(ref));
    await direct.reserve(ref);
    relay.resume();
    expect(await late).toEqual({ outcome: 'in_flight' });
  });

  test('a late reply that nobody overtook starts its handler', async () => {
    const { relay, late } = await reserveLate((store) => store.execute(ref, () => 1));
    relay.resume();
    expect(await late).toMatchObject({ value: 1, cached: false });
  });

  test('a crowd of reservations whose replies are lost are all given back', async () => {
    const options = { onAbandoned: 'reject', storeTimeoutMs: 1000 };
    const { store, relay, direct } = await openRelayed(kind, options);
    // These two take a request for each read, and few of those a second.
    const refs = times(/mongodb|dynamodb/.test(kind) ? 300 : 2500, (at) => ({ key: `${at}` }));
    const countHeld = async () =>
      (await Promise.all(refs.map(direct.inspect))).filter(({ state }) => state !== 'absent')
        .length;
    // Enough at once to open the pool's connections, and for Redis to be batched.
    await Promise.allSettled(refs.map(store.inspect));
    atReserve(kind, relay, () => relay.loseReplies());
    await Promise.all(refs.map((each) => refused(store.execute(each, never), 'STORE_UNAVAILABLE')));
    relay.down();
    relay.up();
    await until(async () => (await countHeld()) === 0);
    const results = await Promise.all(refs.map((each) => direct.execute(each, () => 1)));
    expect(results.filter(({ cached, recovered }) => cached || recovered)).toEqual([]);
  });

  test('a silent store is refused at once, in a small heap, and serves when it is back', async () => {
    const { place } = await open(kind);
    const relay = await relayTo(place.port);
    const settings = { place: { ...place, port: relay.port }, calls: 60_000 };
    const flooder = await start('flood', settings, { heapMib: 128 });
    relay.stall();
    const { refusedAtOnce, otherOutcomes } = await flooder.ask('flood');
    expect(otherOutcomes).toBe(0);
    expect(refusedAtOnce).toBeGreaterThan(settings.calls / 2);
    relay.resume();
    expect(await flooder.ask('recover')).toEqual({ unsaved: 0 });
  });

  test('when its connections go silent and new ones work, calls and leases recover', async () => {
    const options = { storeTimeoutMs: 1000, inFlightTtlMs: 3000, maxRunMs: 60_000 };
    const { store, relay, direct, client } = await openRelayed(kind, options);
    const nap = kind === 'mysql' ? 'DO SLEEP(0.05)' : 'SELECT pg_sleep(0.05)';
    if (client.query) await Promise.all(times(10, () => client.query(nap)));
    const { finish } = await startHandlers(store, [ref.key]);
    relay.silenceEstablished();

    let attempts = 0;
    await until(() => succeeds(store.execute({ key: `new-${attempts++}` }, () => 1)));
    expect(attempts).toBeLessThan(6);
    await untilRenewedPastLease(direct, ref);
    await finish();
    await untilState(direct, ref, 'completed');
  });

  test('close() waits for a reservation that it must give back', async () => {
    const { store, relay, direct } = await openRelayed(kind, { storeTimeoutMs: 2000 });
    atReserve(kind, relay, () => relay.stall('replies'));
    await refused(store.execute(ref, never), 'STORE_UNAVAILABLE');
    const closing = store.close();
    relay.resume();
    await closing;
    expect(await direct.inspect(ref)).toEqual({ state: 'absent' });
  });
});

test('a handler does not start on a lease that its batch-mates used up', async () => {
  const { store, place } = await open('ioredis', { inFlightTtlMs: 1500 });
  const other = await start('take-over', { place, key: ref.key });
  await store.inspect(ref);
  const block = () => {
    other.process.send('go');
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 3000);
  };
  const handler = jest.fn();
  const tookOver = other.next();
  await Promise.allSettled([store.execute({ key: 'slow' }, block), store.execute(ref, handler)]);
  expect((await tookOver).runs + handler.mock.calls.length).toBe(1);
});

test('an adapter that cannot renew reserves again after a late reply', async () => {
  const adapter = new MapAdapter();
  const reserve = adapter.reserve.bind(adapter);
  const [landed, delivered] = [gate(), gate()];
  jest.spyOn(adapter, 'reserve').mockImplementationOnce(async (key, expiresAt) => {
    const reply = await reserve(key, expiresAt);
    landed.open(expiresAt);
    return delivered.then(() => reply);
  });
  const late = createIdempotencyStore({ adapter, inFlightTtlMs: 20 }).execute(ref, never);
  const expiresAt = await landed;
  await until(() => Date.now() > expiresAt.getTime() + 5);
  await createIdempotencyStore({ adapter }).reserve(ref);
  delivered.open();
  await refused(late, 'IN_FLIGHT');
});

test('calls that time out on a locked table leave few connections waiting on the server', async () => {
  const { client, place } = await open('postgres');
  const { store } = await openOnPool(place, { max: 2 }, { storeTimeoutMs: 100 });
  const unlock = await holdTransaction(place, `LOCK ${place.name}`);
  for (const key of times(30, String))
    await refused(store.execute({ key }, never), 'STORE_UNAVAILABLE');
  const waiting = 'SELECT FROM pg_locks WHERE relation = $1::regclass AND NOT granted';
  expect((await client.query(waiting, [place.name])).rows.length).toBeLessThan(10);
  await unlock();
  await until(() => succeeds(store.execute(ref, () => 1)));
});

test('with no listener, a missing table gives 503 and one warning that names it', async () => {
  const codes = warnings();
  const { client } = await open('postgres');
  const store = createIdempotencyStore({
    adapter: new PostgresAdapter(client, { table: 'missing' }),
  });
  defer(store.close);
  const send = await serve(app(httpIdempotency(store), never));
  for (const key of ['a', 'b']) expect((await send({ key })).status).toBe(503);
  expect(codes()).toEqual(['IDEMPOTENCY_STORE_FAILURE']);
  expect(process.emitWarning.mock.calls[0][0]).toContain('relation "missing" does not exist');
});

test('after 1,000 duplicates lose their reserves, a later call costs as ever', async () => {
  const sent = { reserve: 0, release: 0 };
  let isDown = true;
  const reset = () => Promise.reject(Object.assign(new Error(), { code: 'ECONNRESET' }));
  class Flaky extends MemoryAdapter {
    async reserve(...args) {
      sent.reserve++;
      const reply = await super.reserve(...args);
      return isDown ? reset() : reply;
    }

    release(...args) {
      sent.release++;
      return isDown ? reset() : super.release(...args);
    }
  }
  const { store } = await open('memory', { adapter: new Flaky(), onAbandoned: 'reject' });
  const failAll = () =>
    Promise.all(times(1000, () => refused(store.execute(ref, never), 'STORE_UNAVAILABLE')));
  // No timer gets a turn from here on, so every call counted is one that a request has caused.
  await failAll();
  await failAll();
  expect(sent).toEqual({ reserve: 1000, release: 1 });
  isDown = false;
  expect(await store.execute(ref, () => 1)).toEqual({ value: 1, cached: false });
  await Promise.all(times(1000, () => store.execute(ref, never)));
  expect(sent).toEqual({ reserve: 2001, release: 1001 });
});
