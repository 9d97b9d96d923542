'use strict';

// The eight Postgres clients that `saveIn` knows, behind one shape:
//
//   db                            the pool or database object, which is no transaction
//   transaction(work, isolation)  runs `work(tx)` as that client's users would
//   savepoint(tx, work)           runs `work(tx)` in a savepoint, which a throw undoes
//   run(tx, text)                 one statement, with no parameters
//   close()

const vm = require('node:vm');
const { postgresPool } = require('./backends');
const { HOST } = require('./servers');

/** Node's own `require`, which unlike Jest's can load an ES module. */
const requireEsm = (name) =>
  vm.runInThisContext('process').getBuiltinModule('module').createRequire(__filename)(name);

const ignore = () => {};
const connectionTo = (port) => ({ host: HOST, port, user: 'oncekey', database: 'postgres' });
const quietPool = (port, max) =>
  postgresPool(port, { max })
    .on('error', ignore)
    .on('connect', (client) => client.on('error', ignore));

/** For the clients that have no savepoints of their own. */
const savepointBy = (run) => async (tx, work) => {
  await run(tx, 'SAVEPOINT inner_work');
  try {
    return await work(tx);
  } catch (error) {
    await run(tx, 'ROLLBACK TO inner_work');
    throw error;
  }
};

/** Each takes a port and a pool size. An isolation level is given as in SQL, in lower case. */
const ORMS = {
  pg(port, max) {
    const db = quietPool(port, max);
    const run = (tx, text) => tx.query(text);
    async function transaction(work, isolation) {
      const client = await db.connect();
      try {
        await client.query(isolation ? `BEGIN ISOLATION LEVEL ${isolation}` : 'BEGIN');
        const result = await work(client);
        await client.query('COMMIT');
        return result;
      } catch (error) {
        await client.query('ROLLBACK').catch(ignore);
        throw error;
      } finally {
        client.release();
      }
    }
    return { db, transaction, savepoint: savepointBy(run), run, close: () => db.end() };
  },

  'postgres.js'(port, max) {
    // PgBouncer before 1.21 cannot follow named statements.
    const db = requireEsm('postgres').default({
      ...connectionTo(port),
      max,
      prepare: false,
      onnotice: ignore,
    });
    return {
      db,
      transaction: (work, isolation) =>
        isolation ? db.begin(`isolation level ${isolation}`, work) : db.begin(work),
      savepoint: (tx, work) => tx.savepoint(work),
      run: (tx, text) => tx.unsafe(text).execute(),
      close: () => db.end({ timeout: 0 }),
    };
  },

  kysely(port, max) {
    const { CamelCasePlugin, Kysely, PostgresDialect, sql } = require('kysely');
    const dialect = new PostgresDialect({ pool: quietPool(port, max) });
    const db = new Kysely({ dialect, plugins: [new CamelCasePlugin()] });
    const run = (tx, text) => sql.raw(text).execute(tx);
    return {
      db,
      transaction: (work, isolation) =>
        (isolation ? db.transaction().setIsolationLevel(isolation) : db.transaction()).execute(
          work,
        ),
      savepoint: savepointBy(run),
      run,
      close: () => db.destroy(),
    };
  },

  drizzle(port, max) {
    const { sql } = require('drizzle-orm');
    const pool = quietPool(port, max);
    const db = require('drizzle-orm/node-postgres').drizzle(pool);
    return {
      db,
      transaction: (work, isolationLevel) =>
        db.transaction(work, isolationLevel && { isolationLevel }),
      savepoint: (tx, work) => tx.transaction(work),
      run: async (tx, text) => tx.execute(sql.raw(text)),
      close: () => pool.end(),
    };
  },

  knex(port, max) {
    const db = require('knex')({
      client: 'pg',
      connection: connectionTo(port),
      pool: { min: 0, max },
      log: { warn: ignore, error: ignore },
    });
    return {
      db,
      transaction: (work, isolationLevel) =>
        db.transaction(async (tx) => work(tx), { isolationLevel }),
      savepoint: (tx, work) => tx.transaction(async (inner) => work(inner)),
      run: async (tx, text) => tx.raw(text),
      close: () => db.destroy(),
    };
  },

  prisma(port, max, schema) {
    const { PrismaPg } = require('@prisma/adapter-pg');
    const { PrismaClient } = require('@prisma/client');
    const adapter = new PrismaPg({ ...connectionTo(port), max }, { schema });
    const db = new PrismaClient({ adapter });
    const run = async (tx, text) => tx.$executeRawUnsafe(text);
    const LEVELS = { 'repeatable read': 'RepeatableRead', serializable: 'Serializable' };
    const patience = { maxWait: 60_000, timeout: 60_000 };
    return {
      db,
      transaction: (work, isolation) =>
        db.$transaction(async (tx) => work(tx), { ...patience, isolationLevel: LEVELS[isolation] }),
      savepoint: savepointBy(run),
      run,
      close: () => db.$disconnect(),
    };
  },

  async typeorm(port, poolSize) {
    const { DataSource } = require('typeorm');
    const { user: username, ...connection } = connectionTo(port);
    const db = new DataSource({ type: 'postgres', ...connection, username, poolSize });
    await db.initialize();
    return {
      db,
      transaction: (work, isolation) =>
        isolation ? db.transaction(isolation.toUpperCase(), work) : db.transaction(work),
      savepoint: (tx, work) => tx.transaction(work),
      run: (tx, text) => tx.query(text),
      close: () => db.destroy(),
    };
  },

  sequelize(port, max) {
    const { Sequelize } = require('sequelize');
    const { user: username, ...connection } = connectionTo(port);
    const db = new Sequelize({
      dialect: 'postgres',
      ...connection,
      username,
      pool: { max },
      logging: false,
    });
    return {
      db,
      transaction: (work, isolation) =>
        db.transaction({ isolationLevel: isolation?.toUpperCase() }, work),
      savepoint: (transaction, work) => db.transaction({ transaction }, work),
      run: (tx, text) => db.query(text, { transaction: tx === db ? undefined : tx }),
      close: () => db.close(),
    };
  },
};

const openOrm = async (name, port, max = 4, schema = undefined) => ORMS[name](port, max, schema);

module.exports = { ORM_NAMES: Object.keys(ORMS), openOrm, requireEsm };
