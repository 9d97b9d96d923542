'use strict';

const { MemoryAdapter, createIdempotencyStore, httpIdempotency } = require('../..');
const { gate, sleep, times } = require('../support');
const { app, serve } = require('../support/http');

const CALLS = 4;
const LEASE_MS = 600;

const block = (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

test('handlers whose keys come in one reply, and that block the loop, start on live leases', async () => {
  const [allReserved, reserves, hasLapsed] = [gate(), [], []];
  class BatchingAdapter extends MemoryAdapter {
    reserve(...args) {
      if (reserves.push(args) === CALLS) allReserved.open();
      return allReserved.then(() => super.reserve(...args));
    }
  }
  const options = { inFlightTtlMs: LEASE_MS, maxRunMs: 60_000, onEvent() {} };
  const store = createIdempotencyStore({ adapter: new BatchingAdapter(), ...options });
  function handler(req, res) {
    hasLapsed.push(req.idempotency.signal.aborted);
    block(LEASE_MS * 0.45);
    res.end();
  }
  const post = await serve(app(httpIdempotency(store), handler));
  await Promise.all(times(CALLS, (at) => post({ key: `key-${at}` })));
  expect(hasLapsed).toEqual(times(CALLS, () => false));
});

test('close() waits for a handler that has its key, and is waiting for its turn', async () => {
  const [closed, order] = [gate(), []];
  class ClosingAdapter extends MemoryAdapter {
    async reserve(...args) {
      const reserved = await super.reserve(...args);
      setImmediate(() => closed.open(store.close().then(() => order.push('closed'))));
      return reserved;
    }
  }
  const store = createIdempotencyStore({ adapter: new ClosingAdapter() });
  const handler = (_req, res) => sleep(30).then(() => (order.push('answered'), res.end()));
  const post = await serve(app(httpIdempotency(store), handler));
  await Promise.all([post(), closed]);
  expect(order).toEqual(['answered', 'closed']);
});
