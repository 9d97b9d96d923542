'use strict';

const { createIdempotencyStore } = require('../..');
const { SECRET, never, refused, until } = require('../support');
const { MapAdapter } = require('../support/map-adapter');

const ref = { key: 'k', scope: 'a b' };

function onMap(options) {
  const adapter = new MapAdapter();
  return { adapter, store: createIdempotencyStore({ adapter, onEvent() {}, ...options }) };
}

test("it gets the caller's own value and metadata, and dates", async () => {
  const { adapter, store } = onMap();
  const [reserve, complete] = ['reserve', 'complete'].map((name) => jest.spyOn(adapter, name));
  await store.execute(ref, () => ({ id: 1 }), { n: 2 });
  expect(reserve.mock.calls).toEqual([['a%20b::k', expect.any(Date)]]);
  expect(complete.mock.calls).toEqual([
    ['a%20b::k', expect.any(String), { id: 1 }, { n: 2 }, expect.any(Date)],
  ]);
  expect(await store.cleanup()).toBe(0);
});

test('with a secret it gets nothing in the clear', async () => {
  const { adapter, store } = onMap({ secret: SECRET });
  await store.execute(ref, () => 'private', { note: 'private' });
  expect(JSON.stringify([...adapter.records.values()])).not.toContain('private');
  expect((await store.execute(ref, never)).metadata).toEqual({ note: 'private' });
});

test('a mismatch in flight is a conflict, and the optional methods are refused', async () => {
  const { store } = onMap();
  await store.reserve({ ...ref, fingerprint: 1 });
  await refused(store.execute({ ...ref, fingerprint: 2 }, never), 'IN_FLIGHT');
  for (const name of ['renew', 'inspect', 'forget']) {
    await refused(store[name](ref, 'token'), 'INVALID_ARGUMENT');
  }
});

test.each([
  ['throws', never],
  ['hangs', () => new Promise(() => {})],
  ['gives nothing', () => {}],
  ['gives no token', () => ({ outcome: 'reserved' })],
])('a reserve that %s runs no handler', async (_what, reserve) => {
  const { adapter, store } = onMap({ storeTimeoutMs: 20 });
  adapter.reserve = reserve;
  await refused(store.execute(ref, never), 'STORE_UNAVAILABLE');
});

test('a bare complete that fails is retried, and release does not undo it', async () => {
  const { adapter, store } = onMap();
  const { token } = await store.reserve(ref);
  const complete = jest.spyOn(adapter, 'complete').mockRejectedValue(new Error('down'));
  await refused(store.complete(ref, token, 'charged'), 'STORE_UNAVAILABLE');
  expect(await store.release(ref, token)).toBe(false);
  complete.mockRestore();
  await until(() => adapter.records.get('a%20b::k').json);
  expect((await store.execute(ref, never)).value).toBe('charged');
});
