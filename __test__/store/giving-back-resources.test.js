'use strict';

const fs = require('node:fs');
const path = require('node:path');
const oncekey = require('../..');
const { MAIN, gate, never, open, refused, sleep, tempDir, times } = require('../support');
const { untilState } = require('../support');
const { app, serve } = require('../support/http');
const { MapAdapter } = require('../support/map-adapter');
const { start } = require('../support/programs');
const { startHandlers } = require('../support/remote');

const { MemoryAdapter, SqliteAdapter, createIdempotencyStore } = oncekey;
const ref = { key: 'order-1' };

describe.each(MAIN)('on %s', (kind) => {
  test('close({ drainMs }) waits for running handlers, and for their saves', async () => {
    const { store, adapter } = await open(kind);
    const { finish } = await startHandlers(store, ['a', 'b']);
    expect(await store.close({ drainMs: 20 })).toEqual({ unsaved: 2 });
    const draining = store.close({ drainMs: 60_000 });
    finish();
    expect(await draining).toEqual({ unsaved: 0 });
    expect((await createIdempotencyStore({ adapter }).execute({ key: 'b' }, never)).value).toBe(
      'b',
    );
  });
});

test('close() counts a request whose client has left', async () => {
  const { store, adapter } = await open('memory');
  const [entered, finish] = [gate(), gate()];
  const pay = (req, res) => {
    req.socket.destroy();
    res.once('close', entered.open);
    finish.then(() => res.status(201).json({ id: 1 }));
  };
  const send = await serve(app(oncekey.httpIdempotency(store), pay));
  await Promise.all([send({ key: ref.key }).catch(() => {}), entered]);
  expect(await store.close()).toEqual({ unsaved: 1 });
  finish.open();
  expect(await store.close({ drainMs: 60_000 })).toEqual({ unsaved: 0 });
  expect((await createIdempotencyStore({ adapter }).inspect(ref)).state).toBe('completed');
});

test('close() refuses a bad drainMs, and works as a callback', async () => {
  const store = createIdempotencyStore();
  await refused(store.close({ drainMs: -1 }), 'INVALID_ARGUMENT');
  expect((await store.execute(ref, () => 1)).value).toBe(1);
  expect(await store.close('SIGTERM')).toEqual({ unsaved: 0 });
});

test('close() frees its own memory after the last handler, and not an adapter that it was given', async () => {
  const adapter = new MemoryAdapter();
  const [own, given] = [createIdempotencyStore(), createIdempotencyStore({ adapter })];
  await given.execute(ref, () => 1).then(given.close);
  expect(adapter.size).toBe(1);

  const { finish } = await startHandlers(own, [ref.key]);
  await own.close();
  expect(await finish()).toEqual([{ value: ref.key, cached: false }]);
  await untilState(own, ref, 'absent');
});

test('10,000 closed memory stores leave no memory or threads behind', async () => {
  const { report } = await start('drop-stores', { count: 10_000 });
  expect(report.grownMib).toBeLessThan(100);
  expect(report.newThreads).toBeLessThan(2);
});

test('a failing key wakes one of its 2,000 waiters at a time', async () => {
  const adapter = new MapAdapter();
  const reserve = jest.spyOn(adapter, 'reserve');
  const store = createIdempotencyStore({ adapter, waitMs: 50_000 });
  let runs = 0;
  const handler = async () => {
    await sleep(1);
    if (++runs <= 300) throw new Error('declined');
    return 'charged';
  };
  const outcomes = await Promise.allSettled(times(2000, () => store.execute(ref, handler)));
  expect(runs).toBe(301);
  expect(outcomes.filter(({ value }) => value?.value === 'charged')).toHaveLength(1700);
  // Each looks on arrival and for the answer. The first in line also polls.
  expect(reserve.mock.calls.length).toBeLessThan(2000 * 3);
});

test('20,000 waiters on one key each look at it twice', async () => {
  let looks = 0;
  const adapter = new MapAdapter();
  const reserve = adapter.reserve.bind(adapter);
  adapter.reserve = (...args) => (looks++, reserve(...args));
  const store = createIdempotencyStore({ adapter, waitMs: 50_000, storeTimeoutMs: 50_000 });
  const results = await Promise.all(times(20_000, () => store.execute(ref, () => sleep(1, 7))));
  expect(results.filter(({ value }) => value === 7)).toHaveLength(20_000);
  expect(looks).toBeLessThan(2 * 20_000 + 100);
});

test('a waiter polls once the one before it has given up', async () => {
  const { store, adapter } = await open('memory');
  const { token } = await store.reserve(ref);
  const guardWith = (waitMs) => oncekey.httpIdempotency(store, { waitMs });
  const pay = (_req, res) => res.status(201).json({ id: 1 });
  const [hasty, patient] = [
    await serve(app(guardWith(200), never)),
    await serve(app(guardWith(100_000), pay)),
  ];
  const first = hasty(ref);
  await sleep(50);
  const second = patient(ref);
  expect((await first).status).toBe(409);
  // Through the adapter, so that nothing but a poll can tell.
  await adapter.release('::order-1', token);
  expect((await second).status).toBe(201);
});

describe('SqliteAdapter', () => {
  test('sweeps large answers with a small WAL', async () => {
    const file = path.join(tempDir(), 'keys.db');
    const adapter = new SqliteAdapter({ path: file, synchronous: 'normal' });
    const { store } = await open('memory', { adapter, storeTimeoutMs: 30_000 });
    const answer = 'x'.repeat(2 << 20);
    for (const key of times(100, (at) => `::${at}`)) {
      const { token } = await adapter.reserve(key, new Date(Date.now() + 60_000));
      await adapter.complete(key, token, answer, undefined, new Date());
    }
    expect(await store.cleanup()).toBe(100);
    expect(fs.statSync(`${file}-wal`).size).toBeLessThan(48 << 20);
  });

  test.each([2000, 200_000])(
    'takes new keys again once %d-byte answers that filled its disk expire',
    async (answerBytes) => {
      const settings = { file: path.join(tempDir(), 'keys.db'), answerBytes };
      const { report } = await start('outlive-full-disk', settings, { fileBlocks: 4000 });
      expect(report.before).toBeGreaterThan(3);
      expect(report.after).toBeGreaterThanOrEqual(report.before / 2);
    },
  );
});
