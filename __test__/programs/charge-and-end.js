'use strict';

// A script that charges once and ends. It has no IPC channel, which would keep it alive.

const { setTimeout: sleep } = require('node:timers/promises');
const { SqliteAdapter, createIdempotencyStore } = require('../..');

const { path, outageMs = 0, exits, options } = JSON.parse(process.argv[2]);
let backAt = 0;

class FlakyAdapter extends SqliteAdapter {
  complete = (...args) =>
    Date.now() < backAt ? Promise.reject(new Error('It is away')) : super.complete(...args);
}

const adapter = new FlakyAdapter({ path, seal: false });
const store = createIdempotencyStore({ adapter, onEvent() {}, ...options });

store.execute({ key: 'order-1' }, async () => {
  if (exits) store.close().then(() => process.exit());
  await sleep(200);
  backAt = Date.now() + outageMs;
  return 'charged';
});
