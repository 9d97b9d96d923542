'use strict';

// Fills a SQLite file up to the process's file size limit, lets all expire, and writes again.

const { setTimeout: sleep } = require('node:timers/promises');
const { SqliteAdapter, createIdempotencyStore } = require('../..');
const { childSettings } = require('../../harness/child');

const { file, answerBytes } = childSettings();
const TTL_MS = 3000;

async function fill(store, prefix) {
  for (let saved = 0; ; saved++) {
    const ref = { key: `${prefix}-${saved}` };
    const stored = await store
      .execute(ref, () => 'x'.repeat(answerBytes))
      .then(() => store.inspect(ref))
      .catch(() => undefined);
    if (stored?.state !== 'completed') return saved;
  }
}

async function main() {
  const adapter = new SqliteAdapter({ path: file, synchronous: 'normal' });
  const open = (ttlMs) => createIdempotencyStore({ adapter, ttlMs, onEvent() {} });
  // A store that has only failed must sweep too, as after a restart on a full disk.
  const first = open(TTL_MS);
  const before = await fill(first, 'before');
  await first.close();
  await sleep(TTL_MS);
  const second = open(60_000);
  let after = 0;
  for (let round = 0; round < 20 && after < before / 2; round++) {
    after += await fill(second, `after-${round}`);
    await sleep(250);
  }
  process.send({ before, after });
}

main();
