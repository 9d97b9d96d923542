'use strict';

// Counters from events. The channel hears every store in the process.

const diagnostics = require('node:diagnostics_channel');
const { createIdempotencyStore } = require('oncekey');

const counters = new Map();
diagnostics.subscribe('oncekey', ({ type }) => counters.set(type, (counters.get(type) ?? 0) + 1));

async function main() {
  const store = createIdempotencyStore();
  for (const amount of [1, 1, 1, 2]) {
    await store.execute({ key: 'order-1', fingerprint: { amount } }, () => 'paid').catch(() => {});
  }
  for (const [type, count] of counters) console.log(`${type.replace('.', '_')}_total ${count}`);
}

main();
