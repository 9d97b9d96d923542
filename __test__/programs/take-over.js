'use strict';

// When told to, calls one key until it has an answer, and reports how often its own handler ran.

const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../support/backends');
const { childSettings } = require('../support/child');

const { place, key } = childSettings();

openPlace(place).then(({ adapter }) => {
  const store = createIdempotencyStore({ adapter, waitMs: 30_000 });
  let runs = 0;
  process.once('message', () =>
    store.execute({ key }, () => ++runs).then(() => process.send({ runs })),
  );
  process.send('ready');
});
