'use strict';

const express = require('express');
const { httpIdempotency } = require('../..');
const { DURABLE, OTHER_SECRET, SECRET, gate, never, newPlace, open } = require('../support');
const { refused, times, until, untilState, warnings } = require('../support');
const { safeGate } = require('../support/bank');
const { app, serve, signIn } = require('../support/http');
const { listed } = require('../support/operations');
const { DECLINED, decline, interrupt, ref, statesOf } = require('../support/steps');

const UNFINISHED = ['interrupted', 'abandoned'];

describe.each([
  ['memory', false],
  ['custom', false],
  ...DURABLE.map((kind) => [kind, false]),
  ...['sqlite', 'ioredis', 'postgres', 'mysql'].map((kind) => [kind, true]),
])('on %s, with hashKeys %s', (kind, hashKeys) => {
  async function openWith(options) {
    const settings = { onAbandoned: 'reject', secret: SECRET, ...options };
    return open(await newPlace(kind, { hashKeys }), settings);
  }

  test('a job finds unfinished keys among the rest, and finishes each once', async () => {
    const { store, adapter } = await openWith();
    const { store: dying } = await open('memory', { adapter, secret: SECRET, inFlightTtlMs: 100 });
    await Promise.all(times(250, (at) => store.execute({ key: `done-${at}` }, () => at)));
    await store.reserve({ key: 'running' });
    const [keys, crashed] = [new Set(), { key: 'crashed' }];
    const charge = (step, end) => step('charge', ({ key }) => (keys.add(key), end()));
    const first = async (step, end) => [await step('order', () => 7), await charge(step, end)];
    await interrupt(store, ({ step }) => first(step, decline), ref, { cart: 1 });
    dying.execute(crashed, ({ step }) => first(step, safeGate), { cart: 2 }).catch(() => {});
    await until(() => keys.size === 2);
    await untilState(store, crashed, 'abandoned');

    expect(await listed(store, { state: 'interrupted' })).toMatchObject([
      { metadata: { cart: 1 } },
    ]);
    const entries = await listed(store, { state: UNFINISHED });
    const finish = async ({ step, metadata, recovered }) => [
      await step('order', never),
      await charge(step, () => metadata.cart),
      recovered,
    ];
    const outcomes = await Promise.all(
      [...entries, ...entries].map((it) => store.resume(it, finish)),
    );
    expect([outcomes.filter(Boolean).length, keys.size]).toEqual([2, 2]);
    expect(await store.execute(ref, never)).toEqual({
      value: [7, 1, true],
      cached: true,
      metadata: { cart: 1 },
    });
    await refused(store.execute({ ...ref, fingerprint: 'another' }, never), 'KEY_MISMATCH');
    expect(await listed(store, { state: UNFINISHED })).toEqual([]);
    for (const key of ['done-1', 'running', 'none'])
      expect(await store.resume({ key }, never)).toBe(false);
  });

  test('a step is resolved only while nobody is at work, and only if it has no result', async () => {
    const { store } = await openWith();
    const resolve = (step) => store.resolve(ref, 'found', { step });
    await interrupt(store, async ({ step }) => {
      await step('done', () => 1);
      await step('doubt', decline).catch(() => {});
      expect(await resolve('doubt')).toBe(false);
    });
    await refused(store.resolve(ref, 'x'.repeat(1 << 20), { step: 'doubt' }), 'INVALID_ARGUMENT');
    const outcomes = [await resolve('done'), await resolve('none'), await resolve('doubt')];
    expect([outcomes, await statesOf(store)]).toEqual([
      [false, false, true],
      ['interrupted', { done: 'done', doubt: 'done' }],
    ]);
    expect((await store.execute(ref, ({ step }) => step('doubt', never))).value).toBe('found');
  });
});

test.each(UNFINISHED)('a throw leaves an %s key as it was, with its new steps', async (state) => {
  const { store } = await open('sqlite', {
    secret: SECRET,
    inFlightTtlMs: 200,
    onAbandoned: 'reject',
  });
  if (state === 'abandoned') await store.reserve(ref);
  else await interrupt(store, ({ step }) => step('a', () => 1));
  await untilState(store, ref, state);
  await expect(store.resume(ref, decline)).rejects.toBe(DECLINED);
  await expect(store.resume(ref, ({ step }) => step('a', () => 1).then(decline))).rejects.toBe(
    DECLINED,
  );
  expect(await statesOf(store)).toEqual([state, { a: 'done' }]);
});

test.each([
  ['keep', 'unavailable'],
  ['abandon', 'in_flight'],
])('a throw after %s() leaves the key %s, as under execute', async (choice, state) => {
  const { store } = await open('memory');
  await interrupt(store, ({ step }) => step('a', () => 1));
  await expect(store.resume(ref, (context) => decline(context[choice]()))).rejects.toBe(DECLINED);
  expect(await statesOf(store)).toEqual([state, { a: 'done' }]);
});

test.each(['memory', 'sqlite'])(
  'on %s, a resumed key is still of its caller and request',
  async (kind) => {
    const { store } = await open(kind);
    const checkout = (req, res) =>
      req.idempotency.step('a', () => 1).then(() => res.sendStatus(502));
    const post = await serve(app(express.json(), signIn, httpIdempotency(store), checkout));
    const as = (user, path) => post({ headers: { 'X-User': user }, path });
    warnings();
    await as('ann', '/pay?a=1&b=2');
    expect(await store.resume({ key: 'key-1' }, () => 'paid')).toBe(true);
    expect([
      await as('bob', '/pay?a=1&b=2'),
      await as('ann'),
      await as('ann', '/pay?b=2&a=1'),
    ]).toMatchObject([
      { status: 422, code: 'CALLER_MISMATCH' },
      { status: 422, code: 'KEY_MISMATCH' },
      { text: '"paid"', isReplay: true },
    ]);
  },
);

test('a resolved step fences the owner that had lost its lease', async () => {
  const [{ store }, late] = [await open('memory', { inFlightTtlMs: 50 }), gate()];
  const running = store.execute(ref, ({ step }) => step('a', () => late));
  await untilState(store, ref, 'abandoned');
  expect(await store.resolve(ref, 'found', { step: 'a' })).toBe(true);
  late.open('late');
  await refused(running, 'IN_FLIGHT');
  expect(await statesOf(store)).toEqual(['abandoned', { a: 'done' }]);
});

test.each(['memory', 'sqlite'])('on %s, a job gets the metadata as it came', async (kind) => {
  const [{ store }, cart] = [await open(kind), { amount: 5 }];
  await interrupt(store, ({ step }) => ((cart.amount *= 100), step('a', () => 1)), ref, cart);
  expect((await store.inspect(ref)).metadata).toEqual({ amount: 5 });
});

test('a job whose result cannot be stored leaves the key to be finished', async () => {
  const { store } = await open('memory');
  await interrupt(store, ({ step }) => step('a', () => 1));
  for (const result of [{ all: new Map([[1, 2]]) }, 1n, never]) {
    await refused(
      store.resume(ref, () => result),
      'INVALID_ARGUMENT',
    );
    expect(await statesOf(store)).toEqual(['interrupted', { a: 'done' }]);
  }
});

test('a job that was replaced is told so', async () => {
  const { store } = await open('memory', { inFlightTtlMs: 50 });
  await interrupt(store, ({ step }) => step('a', () => 1));
  const outlast = async () => {
    await untilState(store, ref, 'abandoned');
    await interrupt(store, () => {});
  };
  await refused(store.resume(ref, outlast), 'IN_FLIGHT');
});

test.each(['memory', 'custom', ...DURABLE])('on %s, a release by hand interrupts', async (kind) => {
  const { store } = await open(kind, { onAbandoned: 'reject' });
  await interrupt(store, ({ step }) => step('a', () => 1));
  expect(await store.release(ref, (await store.reserve(ref)).token)).toBe(true);
  expect(await statesOf(store)).toEqual(['interrupted', { a: 'done' }]);
  expect(await store.complete(ref, (await store.reserve(ref)).token, 'by hand')).toBe(true);
});

test('wrong arguments are refused, and change nothing', async () => {
  const { store } = await open('memory');
  await interrupt(store, ({ step }) => step('a', decline));
  for (const call of [
    () => store.resume(ref),
    () => store.resume(ref, never, { status: 99 }),
    () => store.resolve(ref, 1, { step: 'a', status: 201 }),
    () => store.resolve(ref, new Set([1]), { step: 'a' }),
    () => listed(store, { state: [] }),
    () => listed(store, { state: ['interrupted', 'stuck'] }),
  ]) {
    await refused(call(), 'INVALID_ARGUMENT');
  }
  expect(await statesOf(store)).toEqual(['interrupted', { a: 'started' }]);
});

test.each(['sqlite', 'ioredis', 'postgres', 'mysql'])(
  'on %s, steps are resealed and erased with their key',
  async (kind) => {
    const { store, place } = await open(kind, { secret: SECRET });
    await interrupt(store, ({ step }) => step('a', () => 'private'));
    const { store: rotating } = await open(place, { secret: [OTHER_SECRET, SECRET] });
    expect((await rotating.reseal()).migrated).toBe(1);
    const { store: rotated } = await open(place, { secret: OTHER_SECRET, requireSealed: true });
    await interrupt(rotated, async ({ step }) => expect(await step('a', never)).toBe('private'));
    expect([(await rotated.forgetScope('acme')).forgotten, await listed(rotated)]).toEqual([1, []]);
  },
);
