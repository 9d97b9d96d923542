'use strict';

// Exactly once with Prisma, on a route. Run it with: npm run example -- prisma

const { randomUUID } = require('node:crypto');
const { once } = require('node:events');
const { PrismaPg } = require('@prisma/adapter-pg');
const { PrismaClient } = require('@prisma/client');
const express = require('express');
const { Pool } = require('pg');
const { PostgresAdapter, createIdempotencyStore, httpIdempotency } = require('oncekey');

// Both reach one database, which PGHOST and the like name.
const schema = 'example_prisma';
const prisma = new PrismaClient({ adapter: new PrismaPg({}, { schema }) });
const pool = new Pool();
const table = `${schema}.idempotency_keys`;
const store = createIdempotencyStore({ adapter: new PostgresAdapter(pool, { table }) });

const app = express().use(express.json());

app.post('/transfers', httpIdempotency(store), async (req, res) => {
  const { from, to, amount } = req.body;
  res.status(201);
  const transfer = await prisma.$transaction(async (tx) => {
    await tx.account.update({ where: { id: from }, data: { balance: { decrement: amount } } });
    await tx.account.update({ where: { id: to }, data: { balance: { increment: amount } } });
    const made = await tx.transfer.create({ data: { from, to, amount } });
    return req.idempotency.saveIn(tx, made);
  });
  res.json(transfer);
});

/** What a migration would do. */
async function createTables() {
  await pool.query(`
    DROP SCHEMA IF EXISTS ${schema} CASCADE;
    CREATE SCHEMA ${schema};
    CREATE TABLE ${schema}.accounts (id int PRIMARY KEY, balance int);
    CREATE TABLE ${schema}.transfers (id serial, from_id int, to_id int, amount int, memo text);
    INSERT INTO ${schema}.accounts VALUES (1, 100), (2, 0)`);
  await pool.query(PostgresAdapter.schemaSql(table));
}

async function main() {
  await createTables();
  const server = app.listen(0, '127.0.0.1');
  await once(server, 'listening');

  const request = {
    method: 'POST',
    headers: { 'Content-Type': 'application/json', 'Idempotency-Key': randomUUID() },
    body: JSON.stringify({ from: 1, to: 2, amount: 30 }),
  };
  for (const attempt of ['first', 'retry']) {
    const response = await fetch(`http://127.0.0.1:${server.address().port}/transfers`, request);
    const { id } = await response.json();
    const { balance } = await prisma.account.findUnique({ where: { id: 1 } });
    console.log(`${attempt}: ${response.status}, transfer ${id}, balance ${balance}`);
  }

  server.close();
  await store.close();
  await Promise.all([prisma.$disconnect(), pool.end()]);
}

main();
