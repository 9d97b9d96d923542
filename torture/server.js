'use strict';

// One server of the fleet. Its side effects are lines in a ledger, which no store can undo.

const fs = require('node:fs');
const { setTimeout: sleep } = require('node:timers/promises');
const express = require('express');
const { IdempotencyError, createIdempotencyStore, httpIdempotency } = require('..');
const { openPlace } = require('../harness/backends');
const { childSettings } = require('../harness/child');

const { place, ledger, leaseMs, id } = childSettings();

const ledgerFile = fs.openSync(ledger, 'a');
const note = (entry) => fs.writeSync(ledgerFile, `${JSON.stringify(entry)}\n`);

let runs = 0;

/** The side effect. A run that was told to fail does so before it. */
async function charge({ key, run, takesMs, fails }, { recovered, signal }) {
  if (fails) throw Object.assign(new Error('declined'), { isPlanned: true });
  note({ ran: run, key, recovered });
  const tellOfLoss = () => note({ lostLease: run, key });
  if (signal.aborted) tellOfLoss();
  else signal.addEventListener('abort', tellOfLoss);
  await sleep(takesMs);
  return { run };
}

/** Lets any owner save, as a store without fencing would. */
function removeFencing(adapter) {
  const complete = adapter.complete.bind(adapter);
  adapter.complete = async (key, token, ...answer) => {
    if (await complete(key, token, ...answer)) return true;
    await adapter.forget(key);
    const stolen = await adapter.reserve(key, new Date(Date.now() + leaseMs));
    return complete(key, stolen.token ?? token, ...answer);
  };
}

openPlace(place).then(({ adapter }) => {
  if (place.isUnfenced) removeFencing(adapter);
  const storeFor = (onAbandoned) =>
    createIdempotencyStore({
      adapter,
      onAbandoned,
      inFlightTtlMs: leaseMs,
      maxRunMs: 60_000,
      storeTimeoutMs: leaseMs,
      secret: 'a secret for the torture run alone',
      onEvent({ type, keyHash }) {
        if (type === 'idempotency.save_failed') note({ saveFailed: `${id} ${keyHash}` });
      },
    });
  const [retry, reject] = [storeFor('retry'), storeFor('reject')];
  const jobOf = (req) => ({
    key: req.get('Idempotency-Key'),
    run: `${id}.${++runs}`,
    ...JSON.parse(req.get('Plan')),
  });
  const pay = async (req, res) => res.status(201).json(await charge(jobOf(req), req.idempotency));

  const app = express().use(express.json());
  app.post('/retry', httpIdempotency(retry), pay);
  app.post('/reject', httpIdempotency(reject), pay);
  app.post('/transaction', async (req, res) => {
    const job = jobOf(req);
    const { value } = await retry.transaction({ key: job.key }, async (tx, context) => {
      const insert = `INSERT INTO ${place.name}_orders VALUES ($1, $2)`;
      await tx.query(insert, [job.key, job.run]).catch((error) => {
        throw Object.assign(error, { isPlanned: true });
      });
      return charge(job, context);
    });
    res.status(201).json(value);
  });
  app.use((error, _req, res, _next) => {
    const isExpected = error.isPlanned || error instanceof IdempotencyError;
    res.status(isExpected ? 502 : 500).json({ code: error.code, detail: error.message });
  });

  const server = app.listen(0, '127.0.0.1', () => process.send(server.address().port));
});
