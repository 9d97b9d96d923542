'use strict';

// The app of `support/hosts` on a durable store. It can die in its handler, and reports its port.

const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../support/backends');
const { childSettings } = require('../support/child');
const { startHost } = require('../support/hosts');

const { host, place, options } = childSettings();

function handle({ body, context }) {
  if (body.dies) process.kill(process.pid, 'SIGKILL');
  return { json: { pid: process.pid, recovered: context.recovered } };
}

openPlace(place).then(async ({ adapter }) => {
  const store = createIdempotencyStore({ adapter, ...options });
  process.send((await startHost(host, { store, handle })).port);
});
