'use strict';

// A payments route with no option set, on the memory store, and clients that retry it.

const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const express = require('express');
const { createIdempotencyStore, httpIdempotency } = require('oncekey');

const USERS = new Map([
  ['Bearer alice', { id: 1 }],
  ['Bearer mallory', { id: 2 }],
]);
const TIMEOUT_MS = 1000;

function authenticate(req, res, next) {
  req.user = USERS.get(req.get('Authorization'));
  if (req.user) next();
  else res.sendStatus(401);
}

/** An ordinary timeout, which knows nothing of oncekey. */
function timeout(req, res, next) {
  const answer = () => res.headersSent || res.status(503).json({ code: 'TIMED_OUT' });
  const timer = setTimeout(answer, TIMEOUT_MS);
  res.on('close', () => clearTimeout(timer));
  next();
}

const charges = [];
const app = express().use(express.json(), authenticate, timeout);

app.post('/payments', httpIdempotency(createIdempotencyStore()), async (req, res) => {
  const id = `ch_${charges.push(req.body)}`;
  await sleep(req.body.bank === 'slow' ? 2 * TIMEOUT_MS : 300);
  res.status(201).json({ id, amount: req.body.amount });
});

async function main() {
  const server = app.listen(0, '127.0.0.1');
  await once(server, 'listening');

  async function pay(key, order, user = 'alice') {
    const response = await fetch(`http://127.0.0.1:${server.address().port}/payments`, {
      method: 'POST',
      headers: {
        Authorization: `Bearer ${user}`,
        'Content-Type': 'application/json',
        'Idempotency-Key': key,
      },
      body: JSON.stringify(order),
    });
    const body = await response.json();
    const mark = response.headers.has('Idempotency-Replayed') ? ' (replayed)' : '';
    return `${response.status} ${body.code ?? JSON.stringify(body)}${mark}`;
  }

  async function show(title, ...requests) {
    const answers = await Promise.all(requests);
    console.log(title);
    for (const answer of new Set(answers)) {
      console.log(`  ${answers.filter((it) => it === answer).length} x ${answer}`);
    }
    console.log(`  charges so far: ${charges.length}`);
  }

  await show('A first request', pay('order-1', { amount: 4200 }));
  await show('Its retry', pay('order-1', { amount: 4200 }));
  await show('Its key with a changed body', pay('order-1', { amount: 1 }));
  await show("A stranger's retry of it", pay('order-1', { amount: 4200 }, 'mallory'));
  await show(
    '20 concurrent duplicates of a new order',
    ...Array.from({ length: 20 }, () => pay('order-2', { amount: 990 })),
  );

  const slow = { amount: 1500, bank: 'slow' };
  await show('A payment that times out', pay('order-3', slow));
  await show('Its retry, while the bank is still at work', pay('order-3', slow));
  await sleep(1.5 * TIMEOUT_MS);
  await show('Its retry, once the bank has answered', pay('order-3', slow));
  server.close();
}

main();
