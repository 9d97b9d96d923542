'use strict';

// Exactly once: the order and its record commit together. Run it with: npm run example -- transaction

const { randomUUID } = require('node:crypto');
const { Pool } = require('pg');
const { PostgresAdapter, createIdempotencyStore } = require('oncekey');

const pool = new Pool();
const table = 'example_keys';
const store = createIdempotencyStore({ adapter: new PostgresAdapter(pool, { table }) });

function placeOrder(key, order) {
  return store.transaction({ key, fingerprint: order }, async (tx) => {
    const insert = 'INSERT INTO example_orders (key, item) VALUES ($1, $2) RETURNING id';
    return (await tx.query(insert, [key, order.item])).rows[0];
  });
}

async function main() {
  await pool.query(PostgresAdapter.schemaSql(table));
  await pool.query('CREATE TABLE IF NOT EXISTS example_orders (id serial, key text, item text)');

  const key = randomUUID();
  for (const attempt of ['first', 'retry']) {
    const { cached } = await placeOrder(key, { item: 'book' });
    const { rowCount } = await pool.query('SELECT FROM example_orders WHERE key = $1', [key]);
    console.log(`${attempt}: cached ${cached}, rows ${rowCount}`);
  }
  await store.close();
  await pool.end();
}

main();
