'use strict';

// A payments route on the memory store, and a client that retries it.

const { once } = require('node:events');
const { setTimeout: sleep } = require('node:timers/promises');
const express = require('express');
const { createIdempotencyStore, httpIdempotency } = require('oncekey');

const charges = [];
const app = express().use(express.json());

app.post('/payments', httpIdempotency(createIdempotencyStore()), async (req, res) => {
  const id = `ch_${charges.push(req.body)}`;
  await sleep(300);
  res.status(201).json({ id, amount: req.body.amount });
});

async function main() {
  const server = app.listen(0, '127.0.0.1');
  await once(server, 'listening');

  async function pay(key, amount) {
    const response = await fetch(`http://127.0.0.1:${server.address().port}/payments`, {
      method: 'POST',
      headers: { 'Content-Type': 'application/json', 'Idempotency-Key': key },
      body: JSON.stringify({ amount }),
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

  await show('A first request', pay('order-1', 4200));
  await show('Its retry', pay('order-1', 4200));
  await show(
    '20 concurrent duplicates of a new order',
    ...Array.from({ length: 20 }, () => pay('order-2', 990)),
  );
  await show('The first key with a changed body', pay('order-1', 1));
  server.close();
}

main();
