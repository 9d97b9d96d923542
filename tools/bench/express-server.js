'use strict';

// The route under test. Each message gets back the figures since the one before.

const { monitorEventLoopDelay } = require('node:perf_hooks');
const express = require('express');
const { childSettings } = require('../../__test__/support/child');
const { lastRelease } = require('../../__test__/support/last-release');
const { resultFor, rssMb } = require('./work');

const { contender, parsesJson } = childSettings();

const guardOf = (it) => it.httpIdempotency(it.createIdempotencyStore());
const guards = {
  'no middleware': () => [],
  oncekey: () => [guardOf(require('../..'))],
  'last release': () => [guardOf(require(lastRelease('release')))],
  'tenant-idempotency': () => [guardOf(require('tenant-idempotency'))],
}[contender]();

const app = express().post(
  '/pay',
  ...(parsesJson ? [express.json()] : []),
  ...guards,
  (req, res) => {
    const answer = () => res.status(201).json(resultFor(req.headers['idempotency-key']));
    if (parsesJson) answer();
    else req.resume().on('end', answer);
  },
);

const delay = monitorEventLoopDelay({ resolution: 1 });
delay.enable();
let before;
process.on('message', () => {
  const { user, system } = process.cpuUsage(before);
  process.send({ cpuUs: user + system, stallMs: delay.max / 1e6, rssMb: rssMb() });
  delay.reset();
  before = process.cpuUsage();
});
const server = app.listen(0, '127.0.0.1', () => process.send(server.address().port));
