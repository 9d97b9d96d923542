'use strict';

// A handler that blocks the event loop takes nothing from the others, or from itself.

const { MemoryAdapter, createIdempotencyStore } = require('../..');
const { SQLITES, gate, never, open, refused, times } = require('../support');

const block = (ms) => void Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);
const ref = { key: 'k' };

test.each([...SQLITES, 'ioredis', 'postgres', 'mysql'])(
  'on %s, an answer is stored before it is seen, though a batch-mate outlasts storeTimeoutMs',
  async (kind) => {
    const { store, place, seen } = await open(kind, { storeTimeoutMs: 1000 });
    const { store: other } = await open(place);
    const [started, go] = [times(2, gate), gate()];
    const quick = store.execute(ref, () => (started[0].open(), go));
    const slow = store.execute({ key: 'slow' }, async () => {
      started[1].open();
      await go;
      // By then the other save is queued, and not yet sent.
      await new Promise(process.nextTick);
      block(1200);
    });
    await Promise.all(started);
    go.open('paid');
    await quick;
    expect((await other.execute(ref, never)).value).toBe('paid');
    await slow;
    expect(seen().filter((type) => /fail/.test(type))).toEqual([]);
  },
);

describe('on the memory store, past the lease', () => {
  const LEASE = { inFlightTtlMs: 40, maxRunMs: 60_000 };

  class Subclass extends MemoryAdapter {
    reserve(...args) {
      return super.reserve(...args);
    }
  }

  test.each([
    ['a duplicate', (store) => refused(store.execute(ref, never), 'IN_FLIGHT')],
    ['forget', (store) => expect(store.forget(ref)).resolves.toBe(false)],
    [
      'inspect',
      (store) => expect(store.inspect(ref)).resolves.toMatchObject({ state: 'in_flight' }),
    ],
  ])('%s finds the owner alive, also through another store', async (_what, look) => {
    for (const Adapter of [MemoryAdapter, Subclass]) {
      for (const onAbandoned of ['retry', 'reject']) {
        const options = { ...LEASE, adapter: new Adapter(), onAbandoned };
        const { store, seen } = await open('memory', options);
        const result = await store.execute(ref, async ({ signal }) => {
          for (const looker of [createIdempotencyStore(options), store]) {
            block(60);
            await look(looker);
          }
          return signal.aborted;
        });
        expect(result).toEqual({ value: false, cached: false });
        expect(seen()).not.toContain('lease_lost');
      }
    }
  });

  test('so does a duplicate after many handlers have blocked in one turn', async () => {
    const { store } = await open('memory', LEASE);
    const done = gate();
    const owner = store.execute(ref, () => done);
    const blockers = times(10, (at) => store.execute({ key: `${at}` }, () => block(20)));
    await refused(store.execute(ref, never), 'IN_FLIGHT');
    done.open();
    await Promise.all([owner, ...blockers]);
  });

  test('and past maxRunMs, a retry recovers the key', async () => {
    const { store } = await open('memory', { inFlightTtlMs: 20, maxRunMs: 50 });
    const late = await store.execute(ref, () => (block(80), store.execute(ref, () => 2)));
    expect(late).toMatchObject({ value: { value: 2, recovered: true }, leaseLost: true });
  });
});
