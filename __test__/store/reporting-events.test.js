'use strict';

const diagnostics = require('node:diagnostics_channel');
const { createIdempotencyStore } = require('../..');
const { defer, never, open, refused, sleep, until, warnings } = require('../support');
const { MapAdapter } = require('../support/map-adapter');

const ref = { key: 'private-key', scope: 'private-scope', fingerprint: 'private-body' };

test('events name what happened, with a hash in place of the key', async () => {
  const { store, events, seen } = await open('memory');
  const { token } = await store.reserve(ref);
  const error = await store.execute(ref, never).catch((it) => it);
  await refused(store.execute({ ...ref, fingerprint: 'other' }, never), 'KEY_MISMATCH');
  await store.complete(ref, token, 'private-result');
  await store.execute(ref, never);
  expect(seen()).toEqual(['run', 'conflict', 'mismatch', 'replay']);
  expect(events[0].keyHash).toMatch(/^[0-9a-f]{128}$/);
  expect(JSON.stringify([events, error, error.message])).not.toContain('private');
});

test('events reach the diagnostics channel', async () => {
  const listener = jest.fn();
  diagnostics.subscribe('oncekey', listener);
  defer(() => diagnostics.unsubscribe('oncekey', listener));
  await createIdempotencyStore().execute(ref, () => 1);
  expect(listener.mock.calls.map(([{ type }]) => type)).toEqual(['idempotency.run']);
});

test.each([never, async () => never()])('a listener that fails harms no call', async (onEvent) => {
  const store = createIdempotencyStore({ onEvent });
  await store.execute(ref, () => 1);
  expect((await store.execute(ref, never)).value).toBe(1);
});

test('with no listener, a lost lease and a failed save each warn once', async () => {
  const codes = warnings();
  const slow = createIdempotencyStore({ inFlightTtlMs: 5 });
  const adapter = Object.assign(new MapAdapter(), { complete: () => Promise.reject(new Error()) });
  const failing = createIdempotencyStore({ adapter, ttlMs: 200 });
  for (const key of ['a', 'b']) {
    await slow.execute({ key }, ({ signal }) => until(() => signal.aborted));
    await failing.execute({ key }, () => sleep(1));
  }
  expect(codes()).toEqual(['IDEMPOTENCY_LEASE_LOST', 'IDEMPOTENCY_SAVE_FAILED']);
  expect(process.emitWarning.mock.calls[0][0]).toContain('maxRunMs');
});
