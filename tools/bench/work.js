'use strict';

// The work that every contender gets, and how it is measured.

const { randomUUID } = require('node:crypto');
const { monitorEventLoopDelay } = require('node:perf_hooks');
const { setImmediate: nextTurn, setTimeout: sleep } = require('node:timers/promises');

/** One flat string, as a key from a header is. `randomUUID` gives a tree of pieces. */
const newKey = () => Buffer.from(randomUUID()).toString('latin1');

const newKeys = (count) => Array.from({ length: count }, newKey);

/** 200 bytes of JSON. */
const resultFor = (key) => ({
  id: key,
  object: 'charge',
  amount: 4200,
  currency: 'usd',
  status: 'succeeded',
  paid: true,
  customer: 'cus_9s6XKzkNRiz8i3',
  description: 'Monthly subscription #12',
});

function quantile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.floor((values.length - 1) * share + 0.5)];
}

/** Runs `work`, and adds the longest time for which the event loop was held. */
async function withLoopDelay(work) {
  const delay = monitorEventLoopDelay({ resolution: 1 });
  delay.enable();
  await sleep(5);
  const figures = await work();
  await sleep(5);
  delay.disable();
  return { ...figures, stallMs: delay.max / 1e6 };
}

/** Calls `execute` once for each key, from `callers` loops, and checks every result. */
async function drive(execute, keys, { callers = 1, cached = false } = {}) {
  const latencies = [];
  // Timing every call would show in the rate of a memory store.
  const sampleEvery = keys.length >= 3000 ? 31 : 1;
  let next = 0;
  async function caller() {
    while (next < keys.length) {
      const at = next++;
      const key = keys[at];
      const startedAt = at % sampleEvery === 0 ? performance.now() : 0;
      const result = await execute(key, () => resultFor(key));
      if (startedAt) latencies.push(performance.now() - startedAt);
      if (result.cached !== cached || result.value.id !== key) throw new Error('A wrong result');
      // A memory store never leaves its turn by itself.
      if (at % 256 === 0) await nextTurn();
    }
  }
  return withLoopDelay(async () => {
    const startedAt = performance.now();
    await Promise.all(Array.from({ length: callers }, caller));
    const rate = (keys.length * 1000) / (performance.now() - startedAt);
    return { rate, p99Ms: quantile(latencies, 0.99) };
  });
}

/** Adds records without keeping their keys. */
async function fill(execute, count, callers) {
  let [stallMs, seconds] = [0, 0];
  for (let left = count; left > 0; left -= 10_000) {
    const keys = newKeys(Math.min(left, 10_000));
    const figures = await drive(execute, keys, { callers });
    seconds += keys.length / figures.rate;
    stallMs = Math.max(stallMs, figures.stallMs);
  }
  return { stallMs, rate: count / seconds };
}

const rssMb = () => process.memoryUsage.rss() / 2 ** 20;

module.exports = { drive, fill, newKey, newKeys, quantile, resultFor, rssMb, withLoopDelay };
