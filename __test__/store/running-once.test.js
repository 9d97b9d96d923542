'use strict';

const { AsyncLocalStorage } = require('node:async_hooks');
const oncekey = require('../..');
const { MAIN, gate, never, open, refused, sleep, times, untilState } = require('../support');

const ref = { key: 'order-1', scope: 'acme' };

describe.each(MAIN)('on %s', (kind) => {
  test('runs once, and replays the value and metadata', async () => {
    const { store, seen } = await open(kind, { secret: 'x'.repeat(32) });
    const first = await store.execute(ref, async () => ({ id: 1 }), { statusCode: 201 });
    expect(first).toStrictEqual({ value: { id: 1 }, cached: false });
    const replay = await store.execute(ref, never);
    expect(replay).toEqual({ value: { id: 1 }, cached: true, metadata: { statusCode: 201 } });
    expect(seen()).toEqual(['run', 'replay']);
  });

  test('of 50 concurrent calls one runs, and the rest are refused as in flight', async () => {
    const { store } = await open(kind);
    const finish = gate();
    const handler = jest.fn(() => finish);
    const errors = [];
    const onError = (error) => errors.push(error) === 49 && finish.open();
    await Promise.all(times(50, () => store.execute(ref, handler).catch(onError)));
    expect(handler).toHaveBeenCalledTimes(1);
    expect(errors[0]).toBeInstanceOf(oncekey.IdempotencyInFlightError);
    expect(errors[0]).toBeInstanceOf(oncekey.IdempotencyError);
    expect(new Set(errors.map(({ code }) => code))).toEqual(new Set(['IDEMPOTENCY_IN_FLIGHT']));
  });

  test('a throw frees the key and reaches the caller', async () => {
    const { store } = await open(kind);
    const declined = new Error('declined');
    await expect(store.execute(ref, () => Promise.reject(declined))).rejects.toBe(declined);
    expect(await store.execute(ref, () => 2)).toEqual({ value: 2, cached: false });
  });

  test('a throw after keep() holds the key', async () => {
    const { store } = await open(kind);
    const charge = ({ keep }) => {
      keep();
      throw new Error('no receipt');
    };
    await expect(store.execute(ref, charge)).rejects.toThrow('no receipt');
    await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
    expect((await store.inspect(ref)).state).toBe('unavailable');
  });

  test('falsy and awkward results replay as their JSON', async () => {
    const { store } = await open(kind);
    const values = [
      undefined,
      0,
      '',
      false,
      null,
      '\u0000',
      '\ud800',
      new Date(0),
      { b: 1, a: NaN },
    ];
    for (const [at, value] of values.entries()) {
      expect((await store.execute({ key: `${at}` }, () => value)).value).toBe(value);
      const replay = await store.execute({ key: `${at}` }, never);
      expect(JSON.stringify(replay.value)).toBe(JSON.stringify(value) ?? 'null');
    }
  });

  test('a result that is not JSON is refused, and never runs again', async () => {
    const { store } = await open(kind);
    const cycle = {};
    cycle.self = cycle;
    for (const [key, value] of [
      ['a', 1n],
      ['b', cycle],
    ]) {
      await refused(
        store.execute({ key }, () => value),
        'RESULT_UNAVAILABLE',
      );
      await refused(store.execute({ key }, never), 'RESULT_UNAVAILABLE');
    }
  });

  test('changing a result or a replay changes no later replay', async () => {
    const { store } = await open(kind);
    (await store.execute(ref, () => ({ items: [1] }))).value.items.push(2);
    (await store.execute(ref, never)).value.items.push(3);
    expect((await store.execute(ref, never)).value).toEqual({ items: [1] });
  });

  test('another fingerprint is a mismatch, in flight and after', async () => {
    const { store } = await open(kind);
    const finish = gate();
    const first = store.execute({ ...ref, fingerprint: { a: 1, b: 2 } }, () => finish);
    await untilState(store, ref, 'in_flight');
    await refused(store.execute({ ...ref, fingerprint: { a: 2 } }, never), 'KEY_MISMATCH');
    finish.open(1);
    await first;
    await refused(store.execute({ ...ref, fingerprint: Buffer.from('x') }, never), 'KEY_MISMATCH');
    expect((await store.execute({ ...ref, fingerprint: { b: 2, a: 1 } }, never)).value).toBe(1);
  });

  test('no two scopes and keys share a record, but 42 and "42" do', async () => {
    const { store } = await open(kind);
    const pairs = [
      ['a', 'b::c'],
      ['a::b', 'c'],
      ['', 'a::b::c'],
      ['a%3A%3Ab', 'c'],
      [42, 'k'],
    ];
    pairs.push(['é'.repeat(255), '€'.repeat(255)], ['€'.repeat(255), '€'.repeat(255)]);
    pairs.push(["'; DROP TABLE t; --", '"]] {x} \\ \n NULL'], ['', 'NULL']);
    for (const [scope, key] of pairs) {
      expect((await store.execute({ scope, key }, () => scope)).cached).toBe(false);
    }
    expect((await store.execute({ scope: '42', key: 'k' }, never)).value).toBe(42);
  });

  test('a result ends after ttlMs', async () => {
    const { store } = await open(kind, { ttlMs: 30 });
    await store.execute(ref, () => 1);
    await sleep(50);
    expect(await store.execute(ref, () => 2)).toEqual({ value: 2, cached: false });
  });

  test("the handler runs in its caller's async context", async () => {
    const { store } = await open(kind);
    const context = new AsyncLocalStorage();
    const call = (key) => context.run(key, () => store.execute({ key }, () => context.getStore()));
    const results = await Promise.all(['a', 'b'].map(call));
    expect(results.map(({ value }) => value)).toEqual(['a', 'b']);
  });

  test('reserve, release and complete work by hand, and keep the fingerprint', async () => {
    const { reserve, release, complete } = (await open(kind)).store;
    const released = await reserve(ref);
    expect(released).toStrictEqual({ outcome: 'reserved', token: expect.any(String) });
    expect(await reserve(ref)).toStrictEqual({ outcome: 'in_flight' });
    expect(await release(ref, 'not the token')).toBe(false);
    expect(await release(ref, released.token)).toBe(true);

    const { token } = await reserve({ ...ref, fingerprint: 'a' });
    expect(await complete(ref, released.token, 'late')).toBe(false);
    expect(await complete(ref, token, 'done', { n: 1 })).toBe(true);
    expect(await complete(ref, token, 'again')).toBe(false);
    expect(await reserve(ref)).toEqual({ outcome: 'completed', value: 'done', metadata: { n: 1 } });
    await refused(reserve({ ...ref, fingerprint: 'b' }), 'KEY_MISMATCH');
  });

  test('close refuses new keys, and lets a running handler save', async () => {
    const { store, adapter } = await open(kind);
    const finish = gate();
    const running = store.execute(ref, () => finish);
    await untilState(store, ref, 'in_flight');
    expect(await store.close({ drainMs: 20 })).toEqual({ unsaved: 1 });
    await refused(store.execute({ key: 'new' }, never), 'STORE_UNAVAILABLE');
    finish.open(1);
    await running;
    expect((await oncekey.createIdempotencyStore({ adapter }).execute(ref, never)).value).toBe(1);
  });
});

test('the defaults are a lease of 60 s and a lifetime of 24 h', async () => {
  const store = oncekey.createIdempotencyStore();
  const secondsLeft = async () => ((await store.inspect(ref)).expiresAt - Date.now()) / 1000;
  const { token } = await store.reserve(ref);
  expect(await secondsLeft()).toBeCloseTo(60, -1);
  await store.complete(ref, token, 1);
  expect(await secondsLeft()).toBeCloseTo(86_400, -1);
});

test('a large fingerprint compares like a small one', async () => {
  const store = oncekey.createIdempotencyStore();
  const text = 'x'.repeat(200_000);
  await store.execute({ key: 'k', fingerprint: text }, () => 1);
  expect((await store.execute({ key: 'k', fingerprint: Buffer.from(text) }, never)).value).toBe(1);
  await refused(store.execute({ key: 'k', fingerprint: `${text}y` }, never), 'KEY_MISMATCH');
});
