'use strict';

// The app of `harness/hosts`. Each message gets back the CPU time used since the last one.

const { createIdempotencyStore } = require('..');
const { childSettings } = require('../harness/child');
const { startHost } = require('../harness/hosts');

const { host, isGuarded } = childSettings();
const store = isGuarded && createIdempotencyStore();

let before;
process.on('message', () => {
  const { user, system } = process.cpuUsage(before);
  before = process.cpuUsage();
  process.send({ cpuUs: user + system });
});
startHost(host, { store, handle: ({ body }) => ({ json: body }) }).then(({ port }) =>
  process.send(port),
);
