'use strict';

const { MemoryAdapter, createIdempotencyStore, httpIdempotency } = require('../..');
const { gate, times } = require('../support');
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
