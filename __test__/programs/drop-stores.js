'use strict';

// Uses, closes and drops many memory stores, and reports what the process grew by.

const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const { createIdempotencyStore } = require('../..');
const { childSettings } = require('../support/child');

const { count } = childSettings();
const threads = () => (process.platform === 'linux' ? fs.readdirSync('/proc/self/task').length : 0);

async function churn(stores) {
  for (let at = 0; at < stores; at++) {
    const store = createIdempotencyStore({ ttlMs: 1 });
    await store.execute({ key: 'k' }, () => 'x'.repeat(20_000));
    await store.close();
  }
  // Long enough for a sweep.
  await sleep(1200);
  return { rss: process.memoryUsage.rss(), threads: threads() };
}

async function main() {
  const before = await churn(count / 10);
  const after = await churn(count);
  process.send({
    grownMib: (after.rss - before.rss) / 2 ** 20,
    newThreads: after.threads - before.threads,
  });
}

main();
