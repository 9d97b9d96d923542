'use strict';

// Exactly once with Drizzle, in a queue worker. Run it with: npm run example -- drizzle

const { eq, sql } = require('drizzle-orm');
const { drizzle } = require('drizzle-orm/node-postgres');
const { integer, pgSchema, serial } = require('drizzle-orm/pg-core');
const { Pool } = require('pg');
const { PostgresAdapter, createIdempotencyStore } = require('oncekey');

const schema = 'example_drizzle';
const accounts = pgSchema(schema).table('accounts', { id: integer(), balance: integer() });
const transfers = pgSchema(schema).table('transfers', { id: serial(), amount: integer() });

// One pool serves both. PGHOST and the like name its database.
const pool = new Pool();
// A connection that breaks while it is out of the pool would end the process. Its query fails anyway.
pool.on('connect', (client) => client.on('error', () => {}));
const db = drizzle(pool);
const table = `${schema}.idempotency_keys`;
const store = createIdempotencyStore({ adapter: new PostgresAdapter(pool, { table }) });

const add = (tx, id, amount) =>
  tx
    .update(accounts)
    .set({ balance: sql`${accounts.balance} + ${amount}` })
    .where(eq(accounts.id, id));

/** `db.transaction` would never give back a connection whose BEGIN failed. */
async function transaction(work) {
  const client = await pool.connect();
  try {
    return await drizzle(client).transaction(work);
  } finally {
    client.release();
  }
}

function handle(job) {
  const { from, to, amount } = job.data;
  return store.execute({ key: job.id, fingerprint: job.data }, ({ saveIn }) =>
    transaction(async (tx) => {
      await add(tx, from, -amount);
      await add(tx, to, amount);
      const [transfer] = await tx.insert(transfers).values({ amount }).returning();
      return saveIn(tx, transfer);
    }),
  );
}

/** What a migration would do. */
async function createTables() {
  await pool.query(`
    DROP SCHEMA IF EXISTS ${schema} CASCADE;
    CREATE SCHEMA ${schema};
    CREATE TABLE ${schema}.accounts (id int PRIMARY KEY, balance int);
    CREATE TABLE ${schema}.transfers (id serial, amount int);
    INSERT INTO ${schema}.accounts VALUES (1, 100), (2, 0)`);
  await pool.query(PostgresAdapter.schemaSql(table));
}

async function main() {
  await createTables();
  const job = { id: 'job-1', data: { from: 1, to: 2, amount: 30 } };
  for (const delivery of ['first', 'again']) {
    const { value, cached } = await handle(job);
    const [{ balance }] = await db.select().from(accounts).where(eq(accounts.id, 1));
    console.log(`${delivery}: cached ${cached}, transfer ${value.id}, balance ${balance}`);
  }
  await store.close();
  await pool.end();
}

main();
