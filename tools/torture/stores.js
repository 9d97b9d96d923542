'use strict';

// Each store under torture: where it is, and what can happen to it and to the servers that use it.

const { setTimeout: sleep } = require('node:timers/promises');
const Database = require('better-sqlite3');
const { createPlace, postgresPool } = require('../../__test__/support/backends');
const { adminOf, mongoClient, startMongo } = require('../../__test__/support/mongo');
const { mysqlConnection, startMysql } = require('../../__test__/support/mysql');
const { startReplicated } = require('../../__test__/support/redis');
const { createBank, transfersOf, wrongBalancesOf } = require('./bank');
const { NETWORK_FAULTS, POOL_FAULTS, PROCESS_FAULTS, longMs } = require('./faults');

const DEFAULTS = {
  modes: ['retry', 'reject', 'steps'],
  hasPool: false,
  /** Whether some handlers end as in `endings.js`. */
  hasEndings: true,
  /** Faults of the store itself. Each gives its outages. */
  storeFaults: {},
  orders: () => [],
  wrongBalances: () => [],
  close() {},
};

/** Waits until the file can be written. */
async function untilWritable(file) {
  const db = new Database(file, { timeout: 0 });
  try {
    for (; ; await sleep(5)) {
      try {
        return void db.exec('BEGIN IMMEDIATE; ROLLBACK');
      } catch (error) {
        if (!error.code.startsWith('SQLITE_BUSY')) throw error;
      }
    }
  } finally {
    db.close();
  }
}

async function sqlite(directory) {
  const place = await createPlace('sqlite', directory);

  /** A server that stops while it holds the file's one write lock cuts off all the others. */
  async function pauses(seat, dice, fleet) {
    const [from, paused] = [Date.now(), PROCESS_FAULTS.pauses(seat, dice)];
    await sleep(20);
    await untilWritable(place.file);
    fleet.outages.push({ kind: 'delay', from, to: Date.now() });
    return paused;
  }

  return { ...DEFAULTS, place, serverFaults: { ...PROCESS_FAULTS, pauses } };
}

async function redis(directory) {
  const pair = await startReplicated();
  const place = { ...(await createPlace('ioredis', directory)), port: pair.primary.port };

  /** As under Sentinel, clients get READONLY from the old primary until it drops them. */
  async function failovers({ seats }) {
    await pair.untilInSync();
    const from = Date.now();
    await pair.failOver();
    for (const { relay } of seats) {
      relay.retarget(pair.primary.port);
      relay.cut();
    }
    return [{ kind: 'break', from, to: Date.now() }];
  }

  return {
    ...DEFAULTS,
    place,
    serverFaults: { ...PROCESS_FAULTS, ...NETWORK_FAULTS },
    storeFaults: { failovers },
    currentPort: () => pair.primary.port,
    close: pair.stop,
  };
}

async function postgres(directory) {
  const place = await createPlace('postgres', directory);
  const pool = postgresPool(place.port);
  await pool.query(`CREATE TABLE ${place.name}_orders (key text, run text)`);

  /** An operator's forgotten transaction, on a few keys that are in flight. */
  async function rowLocks(_fleet, dice) {
    const client = await pool.connect();
    try {
      const from = Date.now();
      await client.query('BEGIN');
      const { rows } = await client.query(`SELECT key FROM ${place.name} WHERE state = 'in_flight'
        ORDER BY expires_at DESC LIMIT 3 FOR UPDATE SKIP LOCKED`);
      await sleep(longMs(dice));
      await client.query('ROLLBACK');
      const to = Date.now();
      return rows.map(({ key }) => ({ kind: 'delay', key: key.replace(/^::/, ''), from, to }));
    } finally {
      client.release();
    }
  }

  return {
    ...DEFAULTS,
    place,
    modes: [...DEFAULTS.modes, 'transaction'],
    hasPool: true,
    serverFaults: { ...PROCESS_FAULTS, ...NETWORK_FAULTS, ...POOL_FAULTS },
    storeFaults: { rowLocks },
    orders: async () => (await pool.query(`SELECT * FROM ${place.name}_orders`)).rows,
    close: () => pool.end(),
  };
}

async function mysql(directory) {
  const server = await startMysql();
  const place = await createPlace('mysql', directory, { port: server.port });
  let turn = Promise.resolve();
  /** A crash would end the transaction that locks rows. */
  const inTurn = (fault) => (fleet, dice) => (turn = turn.then(() => fault(fleet, dice)));

  async function databaseKills(_fleet, dice) {
    const from = Date.now();
    await server.crash(sleep(longMs(dice)));
    return [{ kind: 'break', from, to: Date.now() }];
  }

  /** As on Postgres. The keys are found first, since a locking search would lock all that it read. */
  async function rowLocks(_fleet, dice) {
    const connection = await require('mysql2/promise').createConnection(
      mysqlConnection(place.port),
    );
    const [rows] = await connection.query(`SELECT k FROM ${place.name} WHERE retain_ms IS NOT NULL
      ORDER BY expires_at DESC LIMIT 3`);
    const from = Date.now();
    await connection.query('START TRANSACTION');
    for (const { k } of rows)
      await connection.query(`SELECT k FROM ${place.name} WHERE k = ? FOR UPDATE`, [k]);
    await sleep(longMs(dice));
    await connection.query('ROLLBACK');
    await connection.end();
    const to = Date.now();
    return rows.map(({ k }) => ({ kind: 'delay', key: String(k).replace(/^::/, ''), from, to }));
  }

  return {
    ...DEFAULTS,
    place,
    hasPool: true,
    serverFaults: { ...PROCESS_FAULTS, ...NETWORK_FAULTS, ...POOL_FAULTS },
    storeFaults: { databaseKills: inTurn(databaseKills), rowLocks: inTurn(rowLocks) },
    close: server.stop,
  };
}

async function mongodb(directory) {
  const server = await startMongo(1);
  const [port] = server.ports;
  // A killed server's transaction holds its key until the database ends it.
  await adminOf(port, { setParameter: 1, transactionLifetimeLimitSeconds: 4 });
  // As many connections as a SQL pool has. Four pools of 100 would swamp a small machine's server.
  const place = { ...(await createPlace('mongodb', directory, { port })), maxPoolSize: 10 };
  const client = mongoClient(port);
  const orders = await client.db().createCollection(`${place.name}_orders`);
  return {
    ...DEFAULTS,
    place,
    modes: [...DEFAULTS.modes, 'session'],
    serverFaults: { ...PROCESS_FAULTS, ...NETWORK_FAULTS },
    orders: () => orders.find().toArray(),
    close: () => client.close().finally(server.stop),
  };
}

async function dynamodb(directory) {
  const place = await createPlace('dynamodb', directory);
  return { ...DEFAULTS, place, serverFaults: { ...PROCESS_FAULTS, ...NETWORK_FAULTS } };
}

/** Postgres again, with `saveIn` in the transactions of two ORMs. */
async function money(directory) {
  const place = { ...(await createPlace('postgres', directory)), hasBank: true };
  const pool = postgresPool(place.port);
  await createBank(pool, place.name);
  return {
    ...DEFAULTS,
    place,
    modes: ['prisma', 'drizzle'],
    hasEndings: false,
    serverFaults: { ...PROCESS_FAULTS, ...NETWORK_FAULTS },
    orders: () => transfersOf(pool, place.name),
    wrongBalances: () => wrongBalancesOf(pool, place.name),
    close: () => pool.end(),
  };
}

const OPEN_STORE = { sqlite, redis, postgres, mysql, mongodb, dynamodb, money };

module.exports = { OPEN_STORE };
