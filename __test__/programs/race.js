'use strict';

// When asked, opens the store and runs every key. Reports the keys whose handler ran here.

const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../support/backends');
const { childSettings } = require('../support/child');

const { place, count, isReversed } = childSettings();

process.on('message', async () => {
  const { adapter } = await openPlace({ ...place, seal: false });
  const store = createIdempotencyStore({ adapter, waitMs: 30_000, storeTimeoutMs: 30_000 });
  const ran = [];
  for (let first = 0; first < count; first += 50) {
    const keys = Array.from({ length: 50 }, (_, at) => `${first + at}`);
    if (isReversed) keys.reverse();
    await Promise.all(keys.map((key) => store.execute({ key }, () => ran.push(key))));
  }
  process.send(ran);
});
process.send('ready');
