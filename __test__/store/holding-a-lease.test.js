'use strict';

const { once } = require('node:events');
const { createIdempotencyStore } = require('../..');
const {
  MAIN,
  defer,
  gate,
  never,
  open,
  refused,
  sleep,
  times,
  until,
  untilState,
} = require('../support');

const ref = { key: 'order-1' };

/** A store whose first reservation of `ref` has been left to lapse. */
async function abandoned(kind, options) {
  const opened = await open(kind, options);
  const vanished = createIdempotencyStore({
    adapter: opened.adapter,
    inFlightTtlMs: 10,
    onEvent() {},
  });
  const { token } = await vanished.reserve({ ...ref, fingerprint: 'a' });
  await untilState(opened.store, ref, 'abandoned');
  return { ...opened, token };
}

/** Starts a handler, and waits until renewal has carried it past the end of its first lease. */
async function outlastingItsLease(store, leaseMs) {
  const [started, finish] = [gate(), gate()];
  defer(finish.open);
  const call = store.execute(ref, ({ signal }) => {
    started.open(Date.now());
    return finish.then(() => signal.aborted);
  });
  const firstLeaseEndsAt = (await started) + leaseMs;
  await until(() => Date.now() > firstLeaseEndsAt);
  await untilState(store, ref, 'in_flight');
  return () => (finish.open(), call);
}

describe.each(MAIN)('on %s', (kind) => {
  test('a handler that outlasts its lease, within maxRunMs, keeps its key', async () => {
    // If a stall lets the lease lapse, 'reject' leaves the key for the next renewal to take up.
    const options = { inFlightTtlMs: 300, maxRunMs: 60_000, onAbandoned: 'reject' };
    const { store } = await open(kind, options);
    const finish = await outlastingItsLease(store, 300);
    const refusal = () => store.execute(ref, never).catch(({ code }) => code);
    await until(async () => (await refusal()) === 'IDEMPOTENCY_IN_FLIGHT');
    const { value } = await finish();
    expect(await store.execute(ref, never)).toMatchObject({ value, cached: true });
  });

  test('past maxRunMs the signal aborts, a retry recovers, and its result stays', async () => {
    const { store, place, adapter, seen } = await open(kind, { inFlightTtlMs: 40, maxRunMs: 100 });
    const other = (await open(place, { adapter, waitMs: 20_000 })).store;
    const [aborted, finish] = [gate(), gate()];
    const late = store.execute(ref, async ({ signal }) => {
      if (!signal.aborted) await once(signal, 'abort');
      aborted.open(signal.reason.code);
      return finish;
    });
    expect(await aborted).toBe('IDEMPOTENCY_LEASE_LOST');
    await untilState(store, ref, 'abandoned');
    const second = await other.execute(ref, ({ recovered }) => `second ${recovered}`);
    expect(second).toEqual({ value: 'second true', cached: false, recovered: true });
    finish.open('first');
    expect(await late).toEqual({ value: 'first', cached: false, leaseLost: true });
    expect((await store.execute(ref, never)).value).toBe('second true');
    expect(seen().filter((type) => type === 'lease_lost')).toHaveLength(1);
  });

  test('inFlightTtlMs alone is not renewed, and an owner whom nobody replaced completes', async () => {
    const { store } = await open(kind, { inFlightTtlMs: 30 });
    await store.execute(ref, () => untilState(store, ref, 'abandoned').then(() => 'late'));
    expect((await store.execute(ref, never)).value).toBe('late');
  });

  test('when an owner completes just as another takes over, one result wins and stays', async () => {
    const { store, place, adapter } = await open(kind, { inFlightTtlMs: 10 });
    // It waits, since a row that the owner's save has locked counts as in flight.
    const other = (await open(place, { waitMs: 20_000, ...(!place.port && { adapter }) })).store;
    const refs = times(40, (at) => ({ key: `${at}` }));
    const owners = await Promise.all(refs.map(store.reserve));
    for (const each of refs) await untilState(other, each, 'abandoned');
    const race = async (each, at) => {
      const [isFirstStored, second] = await Promise.all([
        sleep(at % 4).then(() => store.complete(each, owners[at].token, 'first')),
        sleep(1).then(() => other.execute(each, () => 'second')),
      ]);
      expect(second.value).toBe(isFirstStored ? 'first' : 'second');
      expect((await store.execute(each, never)).value).toBe(second.value);
    };
    await Promise.all(refs.map(race));
  });

  test('an abandoned key remembers its request, also after a recovery that fails', async () => {
    const { store, seen } = await abandoned(kind);
    await refused(store.execute({ ...ref, fingerprint: 'b' }, never), 'KEY_MISMATCH');
    await expect(store.execute({ ...ref, fingerprint: 'a' }, never)).rejects.toThrow('must not');
    expect((await store.inspect(ref)).state).toBe('abandoned');
    expect(await store.reserve({ ...ref, fingerprint: 'a' })).toMatchObject({ recovered: true });
    expect(seen()).toContain('takeover');
  });

  test("'reject' refuses until the key is forgotten", async () => {
    const { store, token } = await abandoned(kind, { onAbandoned: 'reject' });
    await refused(store.execute(ref, never), 'OUTCOME_UNKNOWN');
    await refused(store.reserve(ref), 'OUTCOME_UNKNOWN');
    expect(await store.forget(ref)).toBe(true);
    expect(await store.execute(ref, () => 2)).toStrictEqual({ value: 2, cached: false });
    expect(await store.complete(ref, token, 1)).toBe(false);
  });

  test("'reject' ends after ttlMs", async () => {
    const { store } = await open(kind, { onAbandoned: 'reject', inFlightTtlMs: 10, ttlMs: 20 });
    await store.reserve(ref);
    await untilState(store, ref, 'absent');
    expect((await store.reserve(ref)).outcome).toBe('reserved');
  });

  test('renew revives a lease for its owner alone, and forget then leaves it', async () => {
    const { store, token } = await abandoned(kind);
    expect(await store.renew(ref, 'not the token')).toBe(false);
    expect(await store.renew(ref, token)).toBe(true);
    expect(await store.inspect(ref)).toMatchObject({
      state: 'in_flight',
      expiresAt: expect.any(Date),
    });
    expect(await store.forget(ref)).toBe(false);
  });

  test('with waitMs, duplicates get the first result', async () => {
    const { store } = await open(kind, { waitMs: 20_000 });
    const handler = jest.fn(() => sleep(50, 'done'));
    const results = await Promise.all(times(20, () => store.execute(ref, handler)));
    expect(handler).toHaveBeenCalledTimes(1);
    expect(results.map(({ value }) => value)).toEqual(times(20, () => 'done'));
  });

  test('one waiting duplicate takes the key when its owner fails', async () => {
    const { store } = await open(kind, { waitMs: 20_000 });
    const { token } = await store.reserve(ref);
    const waiting = Promise.all(times(5, (at) => store.execute(ref, () => at)));
    await sleep(30);
    await store.release(ref, token);
    const results = await waiting;
    expect(results.filter(({ cached }) => !cached)).toHaveLength(1);
    expect(new Set(results.map(({ value }) => value)).size).toBe(1);
  });

  test('a wait ends in a refusal after waitMs', async () => {
    const { store, seen } = await open(kind, { waitMs: 60 });
    await store.reserve(ref);
    await refused(store.execute(ref, never), 'IN_FLIGHT');
    expect(seen().filter((type) => type === 'conflict')).toHaveLength(1);
  });
});

test('a waiter in this process is woken with no timer in between', async () => {
  const store = createIdempotencyStore({ waitMs: 20_000 });
  const { token } = await store.reserve(ref);
  const waiting = store.execute(ref, never);
  await sleep(100);
  await store.complete(ref, token, 1);
  const nextTurn = new Promise((resolve) => setImmediate(resolve, 'not yet'));
  expect(await Promise.race([waiting, nextTurn])).toMatchObject({ value: 1 });
});

test('a handler that never asks for its signal gets no AbortController', async () => {
  const made = jest.spyOn(globalThis, 'AbortController');
  await createIdempotencyStore().execute(ref, () => 1);
  expect(made).not.toHaveBeenCalled();
});
