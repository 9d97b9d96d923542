'use strict';

const { redirect } = require('next/navigation');
const { MAIN, gate, never, open, refused, untilState, warnings } = require('../support');

const ref = { key: 'order-1' };

const failAfter =
  (...choices) =>
  (context) => {
    for (const choice of choices) context[choice]();
    throw new Error('The provider timed out');
  };

describe.each(MAIN)('on %s', (kind) => {
  test('a throw after abandon() holds the key for what is left of its lease', async () => {
    const { store } = await open(kind);
    await expect(store.execute(ref, failAfter('abandon'))).rejects.toThrow('timed out');
    await refused(store.execute(ref, never), 'IN_FLIGHT');
    expect(await store.close()).toEqual({ unsaved: 0 });
  });

  test('a thrown redirect reaches the caller, and holds the key', async () => {
    const { store } = await open(kind);
    await expect(store.execute(ref, () => redirect('/orders/1'))).rejects.toThrow('NEXT_REDIRECT');
    await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
  });

  test('keep() with no end is result-unavailable at maxRunMs, until the value comes', async () => {
    const [{ store }, finish] = [await open(kind, { inFlightTtlMs: 600 }), gate()];
    const call = store.execute(ref, ({ keep }) => (keep(), finish));
    await untilState(store, ref, 'unavailable');
    await Promise.all([finish.open('late'), call]);
    expect((await store.execute(ref, never)).value).toBe('late');
  });

  test('the lease of an abandoned run is not renewed, and the next run is told', async () => {
    const { store } = await open(kind, { inFlightTtlMs: 100, maxRunMs: 60_000 });
    await expect(store.execute(ref, failAfter('abandon'))).rejects.toThrow('timed out');
    await untilState(store, ref, 'abandoned');
    expect((await store.execute(ref, ({ recovered }) => recovered)).value).toBe(true);
  });
});

test('a handler that returns after abandon() is saved', async () => {
  const { store } = await open('memory');
  await store.execute(ref, ({ abandon }) => (abandon(), 'found out'));
  expect((await store.execute(ref, never)).value).toBe('found out');
});

test.each([
  [['abandon', 'keep'], 'unavailable'],
  [['keep', 'abandon'], 'in_flight'],
])('of %j the last wins', async (choices, state) => {
  const { store } = await open('memory');
  await expect(store.execute(ref, failAfter(...choices))).rejects.toThrow('timed out');
  expect((await store.inspect(ref)).state).toBe(state);
});

test('a transaction that is abandoned rolls back, and holds its key', async () => {
  const { store, client, place } = await open('postgres');
  const handler = async (tx, context) => {
    await tx.query(`CREATE TABLE ${place.name}_orders ()`);
    failAfter('abandon')(context);
  };
  await expect(store.transaction(ref, handler)).rejects.toThrow('timed out');
  await expect(client.query(`SELECT FROM ${place.name}_orders`)).rejects.toThrow('does not exist');
  await refused(store.transaction(ref, never), 'IN_FLIGHT');
});

test('a choice that comes after the key is settled warns once', async () => {
  const [{ store }, codes] = [await open('memory'), warnings()];
  let context;
  await store.execute(ref, (given) => ((context = given), 'paid'));
  context.keep();
  context.abandon();
  expect([codes(), (await store.execute(ref, never)).value]).toEqual([
    ['IDEMPOTENCY_ALREADY_SETTLED'],
    'paid',
  ]);
});
