'use strict';

const express = require('express');
const { idempotencyKey } = require('../..');
const { DURABLE, MAIN, SECRET, gate, never, open, refused, sleep } = require('../support');
const { times, until, untilState } = require('../support');
const { app, serve } = require('../support/http');
const { MapAdapter } = require('../support/map-adapter');
const { DECLINED, decline, interrupt, ref, statesOf } = require('../support/steps');

const HOUR_MS = 3_600_000;
const UUID = /^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/;

describe.each(['memory', 'memoryStore', 'custom', ...DURABLE])('on %s', (kind) => {
  test.each(['retry', 'reject'])('under %s, a retry goes on after a throw', async (onAbandoned) => {
    const { store } = await open(kind, { onAbandoned, secret: SECRET });
    const calls = [];
    const checkout = async ({ step, recovered }) => {
      const order = await step('order', () => (calls.push('order'), { at: new Date(0) }));
      const charge = await step('charge', (it) => {
        calls.push([it.key, it.recovered]);
        return recovered ? 'ch_1' : decline();
      });
      return { order, charge };
    };
    await expect(store.execute(ref, checkout)).rejects.toBe(DECLINED);
    expect(await store.inspect(ref)).toMatchObject({
      state: 'interrupted',
      steps: [
        { name: 'order', state: 'done', startedAt: expect.any(Date) },
        { name: 'charge', state: 'started' },
      ],
    });
    await refused(store.execute({ ...ref, fingerprint: 'another' }, never), 'KEY_MISMATCH');

    const value = { order: { at: '1970-01-01T00:00:00.000Z' }, charge: 'ch_1' };
    expect(await store.execute(ref, checkout)).toEqual({ value, cached: false, recovered: true });
    expect(calls).toEqual(['order', [expect.stringMatching(UUID), false], [calls[1][0], true]]);
    expect((await store.execute(ref, never)).value).toEqual(value);
    expect(await store.inspect(ref)).not.toHaveProperty('steps');
  });

  test('100 steps run side by side, and replay in any order', async () => {
    const { store } = await open(kind);
    const names = times(100, (at) => `step ${at} é😀"\n`);
    const all = (step, work) => Promise.all(names.map((name) => step(name, () => work(name))));
    await interrupt(store, async ({ step }) => {
      await all(step, (name) => sleep(name.length % 3, name));
      await refused(step('one more', never), 'INVALID_ARGUMENT');
    });
    await interrupt(store, ({ step }) => refused(step('one more', never), 'INVALID_ARGUMENT'));
    names.reverse();
    expect((await store.execute(ref, ({ step }) => all(step, never))).value).toEqual(names);
  });

  test('of racing retries, one goes on', async () => {
    const { store } = await open(kind, { waitMs: 20_000 });
    await interrupt(store, ({ step }) => step('a', () => 1));
    const work = jest.fn(() => sleep(10, 2));
    const retry = () =>
      store.execute(ref, async ({ step }) => (await step('a', never)) + (await step('b', work)));
    const results = await Promise.all(times(8, retry));
    expect([results.map(({ value }) => value), work.mock.calls.length]).toEqual([
      times(8, () => 3),
      1,
    ]);
  });
});

describe.each(MAIN)('on %s', (kind) => {
  test('an owner that has been replaced starts no further step', async () => {
    const { store, place, adapter } = await open(kind);
    const { store: brief } = await open(place, { adapter, inFlightTtlMs: 100 });
    const [stepped, replaced] = [gate(), gate()];
    const late = brief.execute(ref, async ({ step }) => {
      await step('a', () => 'first').then(stepped.open);
      await replaced;
      await step('b', never);
    });
    // On a slow store the key is also abandoned before that, until its lease is confirmed.
    await Promise.race([stepped, late]);
    await untilState(store, ref, 'abandoned');
    await interrupt(store, async ({ step }) => expect(await step('a', never)).toBe('first'));
    replaced.open();
    await refused(late, 'IN_FLIGHT');
    expect(await statesOf(store)).toEqual(['interrupted', { a: 'done' }]);
  });

  test('a step outlasts its lease, and renewals follow its token', async () => {
    const { store, seen } = await open(kind, {
      inFlightTtlMs: 1500,
      maxRunMs: 60_000,
      secret: SECRET,
    });
    await store.execute(ref, async ({ step }) => {
      await step('slow', () => sleep(1800));
      await step('look', () => refused(store.execute(ref, never), 'IN_FLIGHT'));
    });
    expect(seen()).toEqual(['run', 'conflict']);
  });

  test('results that pass the limit over all attempts are unavailable, and never run again', async () => {
    const { store } = await open(kind, { secret: SECRET });
    const large = '"é'.repeat(kind === 'dynamodb' ? 15_000 : 150_000);
    await interrupt(store, ({ step }) => step('a', () => large));
    await interrupt(store, ({ step }) =>
      refused(
        step('b', () => large),
        'RESULT_UNAVAILABLE',
      ),
    );
    await store.execute(ref, async ({ step }) => {
      expect(await step('a', never)).toBe(large);
      await refused(step('b', never), 'RESULT_UNAVAILABLE');
    });
  });

  test('steps go with their key, and their keys stay the same', async () => {
    const { store } = await open(kind);
    const keys = [];
    const attempt = (it) =>
      interrupt(store, ({ step }) => step('a', ({ key }) => keys.push(key)), it);
    await attempt();
    expect(await store.forget(ref)).toBe(true);
    await attempt({ ...ref, ttlMs: 300 });
    await untilState(store, ref, 'absent');
    await attempt();
    expect(keys).toEqual(times(3, () => keys[0]));
  });
});

test.each([
  ['a Map', new Map([[1, 2]])],
  ['a BigInt', 1n],
])('a result that is %s marks its step unavailable', async (_what, result) => {
  const { store } = await open('memory');
  await interrupt(store, async ({ step }) => {
    await refused(
      step('a', () => result),
      'RESULT_UNAVAILABLE',
    );
    await refused(step('a', never), 'RESULT_UNAVAILABLE');
  });
  expect(await statesOf(store)).toEqual(['interrupted', { a: 'unavailable' }]);
});

test('a step that threw may be tried again, and steps may nest', async () => {
  const { store } = await open('memory');
  const { value } = await store.execute(ref, async ({ step }) => {
    const outer = async ({ recovered }) => [
      await step(`inner ${recovered}`, () => {}),
      recovered || decline(),
    ];
    return step('outer', outer).catch(() => step('outer', outer));
  });
  expect(value).toEqual([null, true]);
});

test.each([
  ['atMostOnce', { atMostOnce: true }],
  ['retryWithinMs', { retryWithinMs: 1 }],
])('with %s, a step in doubt waits for an operator', async (_option, options) => {
  const { store, seen } = await open('sqlite', { secret: SECRET });
  const mail = (work) => store.execute(ref, ({ step }) => step('mail', work, options));
  await expect(mail(() => sleep(5).then(decline))).rejects.toBe(DECLINED);
  for (const _retry of [1, 2]) await refused(mail(never), 'OUTCOME_UNKNOWN');
  expect(seen()).toContain('outcome_unknown');
  expect(await store.resolve(ref, 'sent', { step: 'mail' })).toBe(true);
  expect((await mail(never)).value).toBe('sent');
});

test('by default, a step in doubt is tried again for 23 hours', async () => {
  const { store } = await open('memory');
  const charge = () => store.execute(ref, ({ step }) => step('charge', decline));
  await expect(charge()).rejects.toBe(DECLINED);
  const [began, clock] = [Date.now(), jest.spyOn(Date, 'now')];
  clock.mockReturnValue(began + 22.9 * HOUR_MS);
  await expect(charge()).rejects.toBe(DECLINED);
  clock.mockReturnValue(began + 23.1 * HOUR_MS);
  await refused(charge(), 'OUTCOME_UNKNOWN');
});

test("a step's signal aborts when the lease is lost", async () => {
  const { store } = await open('memory', { inFlightTtlMs: 100, maxRunMs: 200 });
  const wait = ({ signal }) => until(() => signal.aborted).then(decline);
  await expect(store.execute(ref, ({ step }) => step('a', wait))).rejects.toBe(DECLINED);
});

test('a name may have 128 characters', async () => {
  const { store } = await open('memory');
  expect((await store.execute(ref, ({ step }) => step('é'.repeat(128), () => 1))).value).toBe(1);
});

test('an answer keeps the steps whose outcome is unknown, and a lost one keeps them all', async () => {
  const { store } = await open('memory');
  const steps = (step) => step('a', () => 1).then(() => step('b', decline).catch(() => {}));
  await store.execute(ref, ({ step }) => steps(step));
  expect(await statesOf(store)).toEqual(['completed', { b: 'started' }]);
  await store.forget(ref);
  await interrupt(store, ({ step, keep }) => steps(step).then(keep));
  expect(await statesOf(store)).toEqual(['unavailable', { a: 'done', b: 'started' }]);
});

test('a key is interrupted only once its running steps have ended', async () => {
  const { store } = await open('memory');
  const slow = gate();
  const both = ({ step }) => Promise.all([step('slow', () => slow), step('quick', decline)]);
  await expect(store.execute(ref, both)).rejects.toBe(DECLINED);
  await refused(store.execute(ref, never), 'IN_FLIGHT');
  slow.open(1);
  await until(async () => (await statesOf(store))[0] === 'interrupted');
  expect(await statesOf(store)).toEqual(['interrupted', { slow: 'done', quick: 'started' }]);
});

test.each(MAIN)(
  'on %s, a step that nobody awaits still runs, and ends no process',
  async (kind) => {
    const { store, seen } = await open(kind);
    let sending;
    await store.execute(ref, ({ step }) => void (sending = step('mail', () => sleep(30, 'sent'))));
    expect([await sending, await statesOf(store)]).toEqual([
      'sent',
      ['completed', { mail: 'started' }],
    ]);
    expect(seen()).not.toContain('lease_lost');
  },
);

describe('misuse is refused before anything runs', () => {
  test.each([
    ['no name', ['', never]],
    ['a long name', ['x'.repeat(129), never]],
    ['a name that is no text', [1, never]],
    ['a lone surrogate', ['\ud800', never]],
    ['no function', ['a', 'work']],
    ['an unknown option', ['a', never, { atmostonce: true }]],
    ['a wrong option', ['a', never, { retryWithinMs: -1 }]],
  ])('%s, and the key is still freed', async (_what, args) => {
    const { store } = await open('memory');
    await refused(
      store.execute(ref, ({ step }) => step(...args)),
      'INVALID_ARGUMENT',
    );
    expect((await store.inspect(ref)).state).toBe('absent');
  });

  test('a name that is running, has finished or has replayed, and a step after the end', async () => {
    const { store } = await open('memory');
    const twice = async (step, work) => {
      const first = step('a', work);
      await refused(step('a', never), 'INVALID_ARGUMENT');
      expect(await first).toBe(1);
      await refused(step('a', never), 'INVALID_ARGUMENT');
    };
    await interrupt(store, ({ step }) => twice(step, () => 1));
    const { value: late } = await store.execute(ref, ({ step }) =>
      twice(step, never).then(() => step),
    );
    await refused(late('b', never), 'INVALID_ARGUMENT');
  });

  test('an adapter with four methods, a get/set store, and store.transaction', async () => {
    const { store } = await open('memory', { adapter: new MapAdapter() });
    await refused(
      store.execute(ref, ({ step }) => step('a', never)),
      'INVALID_ARGUMENT',
    );
    await refused(store.resume(ref, never), 'INVALID_ARGUMENT');
    const answer = (req, res) =>
      req.idempotency.step('a', never).catch(({ code }) => res.json(code));
    const post = await serve(app(express.json(), idempotencyKey({ store: new Map() }), answer));
    expect((await post()).text).toBe('"IDEMPOTENCY_INVALID_ARGUMENT"');
    const { store: onPostgres } = await open('postgres');
    await refused(
      onPostgres.transaction(ref, (_tx, { step }) => step('a', never)),
      'INVALID_ARGUMENT',
    );
  });
});

test("a step's nested steps still run after another step has failed the handler", async () => {
  const [{ store }, failed] = [await open('memory'), gate()];
  const ship = (step) => step('ship', () => failed.then(() => step('label', () => 1)));
  await interrupt(store, ({ step }) => Promise.all([step('x', decline), ship(step)]));
  failed.open();
  await untilState(store, ref, 'interrupted');
  expect(await statesOf(store)).toEqual([
    'interrupted',
    { x: 'started', ship: 'done', label: 'done' },
  ]);
});
