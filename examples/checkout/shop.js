'use strict';

// A server with a checkout of three steps. `index.js` starts it, and plays its provider.

const { once } = require('node:events');
const express = require('express');
const { Pool } = require('pg');
const { PostgresAdapter, createIdempotencyStore, httpIdempotency } = require('oncekey');

const pool = new Pool();
const adapter = new PostgresAdapter(pool, { table: 'example_keys' });
// A short lease, so that the retry need not wait a minute for a server that has died.
const store = createIdempotencyStore({ adapter, inFlightTtlMs: 1000, maxRunMs: 60_000 });

async function insertOrder(item, saveIn) {
  const tx = await pool.connect();
  try {
    await tx.query('BEGIN');
    const insert = 'INSERT INTO example_carts (item) VALUES ($1) RETURNING id';
    const order = await saveIn(tx, (await tx.query(insert, [item])).rows[0].id);
    await tx.query('COMMIT');
    return order;
  } finally {
    tx.release(true); // Closing the connection rolls back whatever has not committed.
  }
}

async function ask(message) {
  process.send(message);
  return (await once(process, 'message'))[0];
}

const app = express().use(express.json());

app.post('/checkout', httpIdempotency(store, { scope: () => 'acme' }), async (req, res) => {
  const { step } = req.idempotency;
  const order = await step('order', ({ saveIn }) => insertOrder(req.body.item, saveIn));
  const charge = await step('charge', ({ key }) => ask({ service: 'charge', key }));
  await step('receipt', () => ask({ service: 'mail' }), { atMostOnce: true });
  res.status(201).json({ order, charge });
});

const server = app.listen(0, '127.0.0.1', () => process.send({ port: server.address().port }));
process.once('disconnect', () => process.exit());
