'use strict';

const {
  IdempotencyError,
  IdempotencyInFlightError,
  createIdempotencyStore,
  httpIdempotency,
} = require('../..');
const {
  MAIN,
  SECRET,
  gate,
  newPlace,
  open,
  refused,
  until,
  untilState,
  warnings,
} = require('../support');
const { app, counter, serve } = require('../support/http');

const BY_ID = { name: 'charge', key: (order) => order.id };
const BY_TENANT = { ...BY_ID, scope: (order) => order.tenant };
const ORDER = { id: 'order-1', tenant: 'acme/eu', amount: 1 };

async function listed(store, filter) {
  const entries = [];
  for await (const entry of store.list(filter)) entries.push(entry);
  return entries;
}

describe.each([
  ...MAIN.map((kind) => [kind, {}]),
  ['sqlite', { hashKeys: true }],
  ['postgres', { hashKeys: true }],
])('on %s %j', (kind, settings) => {
  const openStore = async (options) =>
    (
      await open(await newPlace(kind, settings), {
        ...(kind !== 'memory' && { secret: SECRET }),
        ...options,
      })
    ).store;

  test('it runs once, and gives the JSON form each time', async () => {
    const fn = jest.fn(async (order, note) => ({
      at: new Date(0),
      id: order.id,
      note,
      no: undefined,
    }));
    const charge = (await openStore()).wrap(fn, BY_TENANT);
    const result = { at: '1970-01-01T00:00:00.000Z', id: 'order-1', note: 'a' };
    expect([await charge(ORDER, 'a'), await charge(ORDER, 'b')]).toEqual([result, result]);
    expect(fn.mock.calls).toEqual([[ORDER, 'a']]);
  });

  test("its keys are apart from other functions', and from any that a ref can spell", async () => {
    const [store, fn] = [await openStore(), jest.fn()];
    const long = { id: '€'.repeat(255), tenant: 'a' };
    for (const name of ['b', 'b/', 'b::', 'b%2F'])
      await store.wrap(fn, { ...BY_TENANT, name })(long);
    for (const scope of ['a', 'a/b', 'a%2Fb']) await store.execute({ scope, key: long.id }, fn);
    await store.wrap(fn, BY_ID)(ORDER);
    await store.execute({ key: '/charge::order-1' }, fn);
    expect(fn).toHaveBeenCalledTimes(9);
  });

  test('ref() names the record for inspect, resolve and forget', async () => {
    const [store, fn] = [await openStore({ inFlightTtlMs: 50, maxRunMs: 50 }), jest.fn(gate)];
    const charge = store.wrap(fn, { ...BY_TENANT, metadata: ({ amount }) => ({ amount }) });
    const ref = charge.ref(ORDER);
    const hanging = charge(ORDER);
    await until(() => fn.mock.calls.length);
    await untilState(store, ref, 'abandoned');
    expect(await store.inspect(ref)).toMatchObject({ name: 'charge', metadata: { amount: 1 } });
    expect((await store.inspect({ key: ref.key, scope: ref.scope })).state).toBe('absent');
    await store.resolve(ref, 'paid');
    expect(await charge(ORDER)).toBe('paid');
    await store.forget(ref);
    fn.mockReturnValue('again');
    expect(await charge(ORDER)).toBe('again');
    fn.mock.results[0].value.open();
    await hanging;
  });

  test('its entries have its name, and go with their scope', async () => {
    const store = await openStore();
    const charge = store.wrap(() => 1, BY_TENANT);
    for (const tenant of ['acme', 'acme/eu', 'acme2']) await charge({ ...ORDER, tenant });
    const [entry, ...others] = await listed(store, { scope: 'acme' });
    expect([entry.name, others, (await store.inspect(entry)).state]).toEqual([
      'charge',
      [],
      'completed',
    ]);
    expect(await store.forgetScope('acme')).toMatchObject({ forgotten: 1 });
    expect(await listed(store)).toHaveLength(2);
  });

  test('a duplicate learns what is left of the lease', async () => {
    const [store, started, finish] = [await openStore({ inFlightTtlMs: 30_000 }), gate(), gate()];
    const charge = store.wrap(() => (started.open(), finish), BY_ID);
    const first = charge(ORDER);
    const error = await started.then(() => charge(ORDER)).catch((it) => it);
    expect(error).toBeInstanceOf(IdempotencyInFlightError);
    expect([error.httpStatus, error.status]).toEqual([409, 409]);
    expect(error.retryAfterMs).toBeGreaterThan(10_000);
    expect(error.retryAfterMs).toBeLessThanOrEqual(30_000);
    await (finish.open(), first);
  });

  test("ttlMs sets a record's life, in a ref and in wrap", async () => {
    const store = await openStore();
    const charge = store.wrap(() => 1, { ...BY_ID, ttlMs: 50 });
    await Promise.all([
      charge(ORDER),
      store.execute({ key: 'short', ttlMs: 50 }, () => 1),
      store.execute({ key: 'long' }, () => 1),
    ]);
    await untilState(store, charge.ref(ORDER), 'absent');
    await untilState(store, { key: 'short' }, 'absent');
    expect((await store.inspect({ key: 'long' })).state).toBe('completed');
  });
});

test('it keeps `this`, the name and the number of parameters', async () => {
  function pay(_order, _token) {
    return this.fee;
  }
  const till = { fee: 2, pay: createIdempotencyStore().wrap(pay, BY_ID) };
  expect([await till.pay(ORDER), till.pay.name, till.pay.length]).toEqual([2, 'pay', 2]);
});

test('a throw frees the key, and another fingerprint is refused', async () => {
  const fn = jest.fn().mockRejectedValueOnce(new Error('declined'));
  const charge = createIdempotencyStore().wrap(fn, { ...BY_ID, fingerprint: (order) => order });
  await expect(charge(ORDER)).rejects.toThrow('declined');
  expect(await charge(ORDER)).toBe(null);
  await expect(charge({ ...ORDER, amount: 2 })).rejects.toMatchObject({ httpStatus: 422 });
});

test('no header reaches its record', async () => {
  const store = createIdempotencyStore();
  const charge = store.wrap(() => 1, BY_ID);
  await charge(ORDER);
  const post = await serve(app(httpIdempotency(store), counter()));
  expect((await post({ key: charge.ref(ORDER).id })).text).toBe('run 1');
});

test.each([
  ['no key', { key: () => undefined }, 'KEY_INVALID'],
  ['a scope that is undefined', { scope: () => undefined }, 'KEY_INVALID'],
  ['an async key', { key: async () => 'a' }, 'INVALID_ARGUMENT'],
])('a call with %s is refused, and nothing runs', async (_what, options, code) => {
  const fn = jest.fn();
  await refused(createIdempotencyStore().wrap(fn, { ...BY_ID, ...options })(ORDER), code);
  expect(fn).not.toHaveBeenCalled();
});

test.each([
  ['name', { key: () => 'a' }],
  ['key', { name: 'a' }],
  ['ttlMs', { ...BY_ID, ttlMs: () => 1 }],
  ['scopes', { ...BY_ID, scopes: () => 1 }],
])('a bad "%s" is refused at once', (option, options) => {
  expect(() => createIdempotencyStore().wrap(() => {}, options)).toThrow(`"${option}"`);
});

test("a ref's member in another letter case warns once, and a bad ttlMs is refused", async () => {
  const [store, codes] = [createIdempotencyStore(), warnings()];
  for (const key of ['a', 'b'])
    await store.execute({ key, ttlMS: 1, id: 1, name: 'mine' }, () => 1);
  expect(codes()).toEqual(['IDEMPOTENCY_OPTION_IGNORED']);
  await refused(
    store.execute({ key: 'c', ttlMs: '1h' }, () => 1),
    'INVALID_ARGUMENT',
  );
});

test('instanceof holds across two copies of the package', () => {
  let other;
  jest.isolateModules(() => (other = require('../..')));
  const error = new other.IdempotencyInFlightError();
  class OwnError extends IdempotencyError {}
  const types = [
    IdempotencyError,
    IdempotencyInFlightError,
    require('../..').InvalidIdempotencyKeyError,
    OwnError,
  ];
  expect(other.IdempotencyError).not.toBe(IdempotencyError);
  expect(types.map((type) => error instanceof type)).toEqual([true, true, false, false]);
});
