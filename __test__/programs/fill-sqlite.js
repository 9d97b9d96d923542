'use strict';

// Adds records until the store refuses, and reports why.

const { SqliteAdapter, createIdempotencyStore } = require('../..');
const { childSettings } = require('../support/child');

const { file, secret, isUnprivileged } = childSettings();
// Root may write to a read-only file.
if (isUnprivileged && process.getuid() === 0) process.setuid('nobody');

let store;
async function fill() {
  store = createIdempotencyStore({
    adapter: new SqliteAdapter({ path: file }),
    secret,
    onEvent() {},
  });
  for (let at = 0; at < 10_000; at++) await store.execute({ key: `${at}` }, () => at);
}

fill().catch(async ({ code, reason }) => {
  const replay = await store?.execute({ key: '0' }, () => 'again').catch(() => {});
  process.send({ code, reason, replayed: replay?.value === 0 });
});
