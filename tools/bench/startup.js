'use strict';

// One step of an app's start, in a new process. It loads nothing else, which would warm Node up.

const STEPS = {
  "require('oncekey')": () => require('../..'),
  'and a store': () => require('../..').createIdempotencyStore(),
  'and a guard on it': () =>
    require('../..').httpIdempotency(require('../..').createIdempotencyStore()),
  "require('tenant-idempotency')": () => require('tenant-idempotency'),
  "require('express')": () => require('express'),
};

if (require.main === module) {
  const startedAt = process.hrtime.bigint();
  STEPS[JSON.parse(process.argv[2])]();
  const ms = Number(process.hrtime.bigint() - startedAt) / 1e6;
  process.send({ ms });
}

module.exports = { STEPS };
