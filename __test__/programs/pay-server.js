'use strict';

// An Express server that notes each run in a file, and reports its port.

const { once } = require('node:events');
const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const express = require('express');
const { createIdempotencyStore, httpIdempotency } = require('../..');
const { openPlace } = require('../support/backends');
const { childSettings } = require('../support/child');

const { place, ledger, options, clockSkewMs = 0, dies } = childSettings();

const { now } = Date;
Date.now = () => now() + clockSkewMs;

const dieIf = (moment) => dies === moment && process.kill(process.pid, 'SIGKILL');

openPlace({ seal: false, ...place }).then(({ adapter }) => {
  const store = createIdempotencyStore({ adapter, onEvent() {}, ...options });
  const app = express().use(express.json());

  const guard = httpIdempotency(store, { scope: (req) => req.get('Tenant') ?? '' });

  app.post('/pay', guard, async (req, res) => {
    const go = req.body.waitsForGo && once(process, 'message');
    fs.appendFileSync(ledger, `${req.idempotency.key}\n`);
    dieIf('in the handler');
    await Promise.all([sleep(req.body.takesMs ?? 0), go]);
    res.status(201).json({ pid: process.pid, recovered: req.idempotency.recovered });
  });

  app.post('/order', async (req, res) => {
    const { cached } = await store.transaction({ key: req.get('Idempotency-Key') }, async (tx) => {
      await tx.query(`INSERT INTO ${place.name}_orders VALUES (1)`);
      dieIf('before the commit');
    });
    dieIf('after the commit');
    res.status(201).json({ cached });
  });

  const server = app.listen(0, '127.0.0.1', () => process.send(server.address().port));
});
