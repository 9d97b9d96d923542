'use strict';

const { MemoryAdapter, createIdempotencyStore, idempotencyKey } = require('../..');
const { never, refused, sleep, times, until } = require('../support');

test('two adapters share nothing', async () => {
  const [one, other] = times(2, () => createIdempotencyStore());
  await one.execute({ key: 'k' }, () => 1);
  expect((await other.execute({ key: 'k' }, () => 2)).value).toBe(2);
});

test('cleanup counts what has expired, and size follows', async () => {
  const adapter = new MemoryAdapter();
  const store = createIdempotencyStore({ adapter, ttlMs: 1 });
  await createIdempotencyStore({ adapter }).execute({ key: 'lasting' }, () => 1);
  // Once a second the background sweep may get there first.
  let removed = 0;
  for (let tries = 0; tries < 3 && removed === 0; tries++) {
    await store.execute({ key: 'brief' }, () => 1);
    await sleep(5);
    removed = await store.cleanup();
  }
  expect(removed).toBe(1);
  expect(adapter.size).toBe(1);
});

test('expired records go by themselves', async () => {
  const adapter = new MemoryAdapter();
  await createIdempotencyStore({ adapter, ttlMs: 200 }).execute({ key: 'k' }, () => 1);
  expect(adapter.size).toBe(1);
  await until(() => adapter.size === 0);
});

test('when full it refuses new keys, and forgets no live one', async () => {
  const store = createIdempotencyStore({ adapter: new MemoryAdapter({ maxBytes: 4000 }) });
  await store.execute({ key: 'large' }, () => 'x'.repeat(5000));
  await expect(store.execute({ key: 'new' }, never)).rejects.toMatchObject({
    code: 'IDEMPOTENCY_STORE_UNAVAILABLE',
    reason: 'MEMORY_FULL',
  });
  expect((await store.execute({ key: 'large' }, never)).value).toHaveLength(5000);
  await store.forget({ key: 'large' });
  expect((await store.execute({ key: 'new' }, () => 1)).value).toBe(1);
});

describe('memoryStore', () => {
  const record = { fingerprint: 'f', statusCode: 200, headers: {}, body: '' };

  test('evicts the oldest finished record, never one in flight, and says so', async () => {
    const onEvent = jest.fn();
    const adapter = idempotencyKey.memoryStore({ maxEntries: 2, onEvent });
    const store = createIdempotencyStore({ adapter });
    await store.reserve({ key: 'running' });
    for (const key of ['a', 'b', 'c']) adapter.set(key, record, 60_000);
    expect(['a', 'b', 'c'].map(adapter.get)).toEqual([null, record, record]);
    expect(onEvent).toHaveBeenLastCalledWith({ type: 'idempotency.evicted' });
    await refused(store.execute({ key: 'running' }, never), 'IN_FLIGHT');
  });

  test('holds 10,000 records by default, until _resetForTest', () => {
    const store = idempotencyKey.memoryStore();
    times(10_001, (at) => store.set(`${at}`, record));
    expect([store.get('0'), store.get('1')]).toEqual([null, record]);
    store._resetForTest();
    expect(store.get('1')).toBeNull();
  });
});
