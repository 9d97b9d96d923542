'use strict';

// One step of an app's start, in a new process. It loads nothing else, which would warm Node up.

async function untilReplay() {
  const store = require('../..').createIdempotencyStore();
  await store.execute({ key: 'order-1' }, () => 1);
  await store.execute({ key: 'order-1' }, () => 1);
  return store;
}

const STEPS = {
  "require('oncekey')": () => require('../..'),
  'up to a first replay': untilReplay,
  'and a guard': async () => require('../..').httpIdempotency(await untilReplay()),
  "require('tenant-idempotency')": () => require('tenant-idempotency'),
  "require('express')": () => require('express'),
};

async function main(step) {
  const startedAt = process.hrtime.bigint();
  await STEPS[step]();
  process.send({ ms: Number(process.hrtime.bigint() - startedAt) / 1e6 });
}

if (require.main === module) main(JSON.parse(process.argv[2]));

module.exports = { STEPS };
