'use strict';

const express = require('express');
const { IdempotencyInFlightError, httpIdempotency } = require('../..');
const { REMOTES, gate, never, open, refused, sleep } = require('../support');
const { until, untilState, warnings } = require('../support');
const { app, serve, signIn } = require('../support/http');
const { FORMS, openForm } = require('../support/operations');
const { openRelayed } = require('../support/remote');
const { MONGO } = require('../support/servers');

const ref = { key: 'order-1', scope: 'acme' };
const BUILT_IN = FORMS.filter(([name]) => !name.startsWith('custom'));

/** Starts a run that outlasts its lease. It ends, with 'first', when `finish` is called. */
async function lapse(store, observer, given = ref) {
  const [started, ending] = [gate(), gate()];
  const call = store.execute(given, () => (started.open(), ending), { attempt: 1 });
  await started;
  await untilState(observer, given, 'abandoned');
  return { entry: await observer.inspect(given), finish: () => (ending.open('first'), call) };
}

describe.each(FORMS)('on %s', (_name, form) => {
  test('a takeover keeps the facts of the first run until it saves its own', async () => {
    const { store, another } = await openForm(form);
    const first = { ...ref, fingerprint: { amount: 1 } };
    const { entry, finish } = await lapse(await another({ inFlightTtlMs: 30 }), store, first);
    const facts = { startedAt: entry.startedAt, metadata: { attempt: 1 } };

    async function fail() {
      expect(await store.inspect(ref)).toMatchObject({ state: 'in_flight', ...facts });
      throw new Error('It failed too');
    }
    await expect(store.execute(ref, fail, { attempt: 2 })).rejects.toThrow('It failed too');
    expect(await store.inspect(ref)).toMatchObject({ state: 'abandoned', ...facts });
    await refused(store.execute({ ...ref, fingerprint: { amount: 2 } }, never), 'KEY_MISMATCH');

    await store.execute(first, () => 'third', { attempt: 3 });
    const saved = await store.inspect(ref);
    expect([saved.metadata, saved.startedAt > entry.startedAt]).toEqual([{ attempt: 3 }, true]);
    expect((await finish()).leaseLost).toBe(true);
  });
});

describe.each(BUILT_IN)('on %s', (_name, form) => {
  test('a takeover whose handler never starts leaves the key to its earlier owner', async () => {
    const { store, abandon, seen } = await openForm(form);
    const token = await abandon(ref);
    const { expiresAt: _expiresAt, ...before } = await store.inspect(ref);
    // Something else answers while the key is being taken over.
    const metadata = (req) => queueMicrotask(() => req.res.sendStatus(503));
    const guard = httpIdempotency(store, { scope: () => ref.scope, metadata });
    const post = await serve(app(express.json(), guard, never));
    expect((await post({ key: ref.key })).status).toBe(503);
    await store.close();

    expect(await store.inspect(ref)).toMatchObject(before);
    expect(seen()).not.toContain('run');
    expect(await store.complete(ref, token, 'first')).toBe(true);
  });
});

test.each(REMOTES)('so does one whose reply comes too late, on %s', async (kind) => {
  const { store, direct, relay, place } = await openRelayed(kind, { storeTimeoutMs: 1500 });
  await untilState(store, ref, 'absent');
  const { finish } = await lapse((await open(place, { inFlightTtlMs: 30 })).store, direct);
  const takeover =
    { postgres: /nullif/, mysql: /t\.recovered = was/, dynamodb: /lapses_ms <=/ }[kind] ??
    /taken_over/;
  const hold = jest.fn(() => relay.stall());
  relay.before(takeover, hold);
  // On a machine that stalls, a call can time out before it gets as far as the takeover.
  while (hold.mock.calls.length === 0)
    await expect(store.execute(ref, never)).rejects.toMatchObject({ reason: 'TIMEOUT' });
  // What was held goes through, and the release waits.
  relay.stall();
  await untilState(direct, ref, 'in_flight');
  relay.resume();
  await untilState(direct, ref, 'abandoned');
  expect(await finish()).toEqual({ value: 'first', cached: false });
  expect((await direct.execute(ref, never)).value).toBe('first');
});

// These move the clock, which on DynamoDB would move the lease too.
describe.each(['memory', 'sqlite', 'ioredis', 'postgres', 'mysql', ...MONGO])(
  'on %s, Retry-After',
  (kind) => {
    /** What a duplicate is told, by `execute` and by a guard alike, if it comes `laterMs` from now. */
    async function retryAfter(store, laterMs = 0) {
      const post = await serve(
        app(express.json(), httpIdempotency(store, { scope: () => 'acme' })),
      );
      const clock = jest.spyOn(Date, 'now').mockReturnValue(Date.now() + laterMs);
      const error = await store.execute(ref, never).catch((it) => it);
      const { headers } = await post({ key: ref.key });
      clock.mockRestore();
      expect(error).toBeInstanceOf(IdempotencyInFlightError);
      expect(error).toMatchObject({ status: 409, statusCode: 409 });
      return [error.headers['Retry-After'], headers['retry-after']].map(Number);
    }

    test("is the attempt's age, from 1 to what is left of the lease", async () => {
      const { store } = await open(kind);
      await store.reserve(ref);
      expect(await retryAfter(store)).toEqual([1, 1]);
      for (const seconds of await retryAfter(store, 7000)) expect([7, 8]).toContain(seconds);
      for (const seconds of await retryAfter(store, 600_000)) expect([59, 60]).toContain(seconds);
    });

    test('counts from the takeover', async () => {
      const { store, abandon } = await openForm({ kind });
      const clock = jest.spyOn(Date, 'now').mockReturnValue(Date.now() - 30_000);
      await abandon(ref);
      clock.mockRestore();
      await store.reserve(ref);
      expect(await retryAfter(store)).toEqual([1, 1]);
    });

    test('is all that is left once a renewal is overdue', async () => {
      const { store, another } = await openForm({ kind });
      // To a store whose leases last 60 s, this one looks half spent.
      await (await another({ inFlightTtlMs: 30_000 })).reserve(ref);
      for (const seconds of await retryAfter(store)) expect([29, 30]).toContain(seconds);
    });
  },
);

test.each(['memory', 'sqlite'])(
  'on %s, a takeover keeps the caller and the request',
  async (kind) => {
    const { store } = await open(kind, { inFlightTtlMs: 100 });
    const giveUp = (req, res) => (req.idempotency.abandon(), res.sendStatus(504));
    const post = await serve(app(express.json(), signIn, httpIdempotency(store), giveUp));
    async function as(user, path) {
      await until(async () => (await store.inspect({ key: 'key-1' })).state !== 'in_flight');
      const { code, status } = await post({ headers: { 'X-User': user }, path });
      return code ?? status;
    }
    warnings();
    expect([await as('ann', '/pay?a=1&b=2'), await as('ann', '/pay?a=1&b=2')]).toEqual([504, 504]);
    expect([
      await as('bob', '/pay?a=1&b=2'),
      await as('ann'),
      await as('ann', '/pay?b=2&a=1'),
    ]).toEqual(['CALLER_MISMATCH', 'KEY_MISMATCH', 504]);
  },
);

test('a takeover that two duplicates race for runs once', async () => {
  const { store, abandon } = await openForm({ kind: 'memory' });
  await abandon(ref);
  const handler = jest.fn(() => sleep(10));
  const calls = await Promise.allSettled([1, 2].map(() => store.execute(ref, handler)));
  expect(calls.map((it) => it.value?.recovered ?? it.reason.status)).toEqual([true, 409]);
});
