'use strict';

// Fills a SQLite file with expired answers, up to the process's file size limit, and writes again.

const { setTimeout: sleep } = require('node:timers/promises');
const { SqliteAdapter, createIdempotencyStore } = require('../..');
const { childSettings } = require('../support/child');

const { file, answerBytes } = childSettings();
const answer = 'x'.repeat(answerBytes);

/** Gives how many calls of `save` succeeded before the first that did not. */
async function fill(save) {
  let saved = 0;
  while (await save(saved).catch(() => false)) saved++;
  return saved;
}

async function main() {
  const adapter = new SqliteAdapter({ path: file, synchronous: 'normal' });
  // Through the adapter, which never sweeps.
  const before = await fill(async (at) => {
    const { token } = await adapter.reserve(`::before-${at}`, new Date(Date.now() + 60_000));
    return adapter.complete(`::before-${at}`, token, answer, undefined, new Date());
  });
  // A store that has only failed must sweep too, as after a restart on a full disk.
  const store = createIdempotencyStore({ adapter, onEvent() {} });
  let after = 0;
  for (let round = 0; round < 20 && after < before / 2; round++, await sleep(250)) {
    after += await fill(async (at) => {
      const ref = { key: `after-${round}-${at}` };
      await store.execute(ref, () => answer);
      return (await store.inspect(ref)).state === 'completed';
    });
  }
  process.send({ before, after });
}

main();
