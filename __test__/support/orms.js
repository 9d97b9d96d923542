'use strict';

// The clients that `saveIn` knows, behind one shape:
//
//   db                            the pool or database object, which is no transaction
//   transaction(work, isolation)  runs `work(tx)` as that client's users would
//   savepoint(tx, work)           runs `work(tx)` in a savepoint, which a throw undoes
//   run(tx, text)                 one statement, with no parameters
//   close()

const vm = require('node:vm');
const { mysqlPool, postgresPool } = require('./backends');
const { mysqlConnection } = require('./mysql');
const { HOST } = require('./servers');
const { versionOf } = require('./versions');

/** Node's own `require`, which unlike Jest's can load an ES module. */
const requireEsm = (name) =>
  vm.runInThisContext('process').getBuiltinModule('module').createRequire(__filename)(name);

/** Version 3 is CommonJS too. */
const postgresJs = (options) => (requireEsm('postgres').default ?? requireEsm('postgres'))(options);

const ignore = () => {};
const isMysql = ({ kind }) => kind === 'mysql';
const connectionTo = (place) =>
  isMysql(place)
    ? mysqlConnection(place.port)
    : { host: HOST, port: place.port, user: 'oncekey', database: 'postgres' };
const quietPool = (place, max) =>
  isMysql(place)
    ? mysqlPool(place.port, { connectionLimit: max })
    : postgresPool(place.port, { max })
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

function prismaOnPostgres(place, max, schema) {
  const { PrismaPg } = require('@prisma/adapter-pg');
  const { PrismaClient } = require('@prisma/client');
  return new PrismaClient({ adapter: new PrismaPg({ ...connectionTo(place), max }, { schema }) });
}

/** A Prisma client is generated for one database. This one is from `mysql.prisma`. */
function prismaOnMysql(place, connectionLimit) {
  const { PrismaMariaDb } = require('@prisma/adapter-mariadb');
  const { PrismaClient } = require('.prisma/mysql');
  return new PrismaClient({
    adapter: new PrismaMariaDb({ ...connectionTo(place), connectionLimit }),
  });
}

/** pg or mysql2, with no ORM. */
function bareClient(place, max) {
  const db = quietPool(place, max);
  const run = (tx, text) => tx.query(text);
  async function transaction(work, isolation) {
    const client = await (isMysql(place) ? db.getConnection() : db.connect());
    try {
      if (isolation && isMysql(place))
        await client.query(`SET TRANSACTION ISOLATION LEVEL ${isolation}`);
      await client.query(
        isolation && !isMysql(place) ? `BEGIN ISOLATION LEVEL ${isolation}` : 'BEGIN',
      );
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
}

/** Each takes a place and a pool size. An isolation level is given as in SQL, in lower case. */
const ORMS = {
  pg: bareClient,
  mysql2: bareClient,

  'postgres.js'(place, max) {
    // PgBouncer before 1.21 cannot follow named statements.
    const db = postgresJs({
      ...connectionTo(place),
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

  kysely(place, max) {
    const { CamelCasePlugin, Kysely, MysqlDialect, PostgresDialect, sql } = require('kysely');
    const pool = quietPool(place, max);
    const dialect = isMysql(place)
      ? new MysqlDialect({ pool: pool.pool })
      : new PostgresDialect({ pool });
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

  drizzle(place, max) {
    const { sql } = require('drizzle-orm');
    const pool = quietPool(place, max);
    const db = require(`drizzle-orm/${isMysql(place) ? 'mysql2' : 'node-postgres'}`).drizzle(pool);
    return {
      db,
      transaction: (work, isolationLevel) =>
        db.transaction(work, isolationLevel && { isolationLevel }),
      savepoint: (tx, work) => tx.transaction(work),
      run: async (tx, text) => tx.execute(sql.raw(text)),
      close: () => pool.end(),
    };
  },

  /** Drizzle on a pg Pool never gives back a connection whose BEGIN failed. This form does. */
  'pg client in drizzle'(place, max) {
    const { drizzle } = require('drizzle-orm/node-postgres');
    const onPool = ORMS.drizzle(place, max);
    async function transaction(work, isolationLevel) {
      const client = await onPool.db.$client.connect();
      try {
        return await drizzle(client).transaction(work, isolationLevel && { isolationLevel });
      } finally {
        client.release();
      }
    }
    return { ...onPool, transaction };
  },

  'postgres.js in drizzle'(place, max) {
    const { sql } = require('drizzle-orm');
    const { db: client, close } = ORMS['postgres.js'](place, max);
    const db = requireEsm('drizzle-orm/postgres-js').drizzle(client);
    return {
      db,
      transaction: (work, isolationLevel) =>
        db.transaction(work, isolationLevel && { isolationLevel }),
      savepoint: (tx, work) => tx.transaction(work),
      run: async (tx, text) => tx.execute(sql.raw(text)),
      close,
    };
  },

  knex(place, max) {
    const db = require('knex')({
      client: isMysql(place) ? 'mysql2' : 'pg',
      connection: connectionTo(place),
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

  prisma(place, max, schema) {
    const db = isMysql(place) ? prismaOnMysql(place, max) : prismaOnPostgres(place, max, schema);
    const run = async (tx, text) => tx.$executeRawUnsafe(text);
    const LEVELS = { 'repeatable read': 'RepeatableRead', serializable: 'Serializable' };
    const patience = { maxWait: 60_000, timeout: 60_000 };
    return {
      db,
      transaction: (work, isolation) =>
        db.$transaction(async (tx) => work(tx), { ...patience, isolationLevel: LEVELS[isolation] }),
      savepoint: isMysql(place)
        ? (tx, work) => tx.$transaction(async (inner) => work(inner))
        : savepointBy(run),
      run,
      close: () => db.$disconnect(),
    };
  },

  'prisma 8'(place, max) {
    const builder = requireEsm('@prisma/orm-postgres/contract-builder');
    const requiredCapabilities = [...builder.postgres15, ...builder.postgresDriver];
    const pool = quietPool(place, max);
    const db = requireEsm('@prisma/orm-postgres/runtime').default({
      contract: builder.defineContract({ requiredCapabilities }),
      pg: pool,
    });
    const statementOf = (text) => db.raw.sql(Object.assign([text], { raw: [text] }));
    const run = async (tx, text) =>
      (tx.runtime?.() ?? tx).execute(statementOf(text).affectedCount().build());
    const LEVELS = { 'repeatable read': 'RepeatableRead', serializable: 'Serializable' };
    return {
      db,
      transaction: (work, isolation) =>
        db.transaction(async (tx) => work(tx), { isolationLevel: LEVELS[isolation] }),
      savepoint: savepointBy(run),
      run,
      close: () => pool.end(),
    };
  },

  async typeorm(place, poolSize) {
    const { DataSource } = require('typeorm');
    const { user: username, ...connection } = connectionTo(place);
    const db = new DataSource({
      type: isMysql(place) ? 'mysql' : 'postgres',
      ...connection,
      username,
      poolSize,
    });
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

  sequelize(place, max) {
    const { Sequelize } = require('sequelize');
    const { user: username, ...connection } = connectionTo(place);
    const db = new Sequelize({
      dialect: isMysql(place) ? 'mysql' : 'postgres',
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

const openOrm = async (name, place, max = 4, schema = undefined) => ORMS[name](place, max, schema);

/** The clients that speak to a kind of place. */
const ormsOn = (kind) =>
  Object.keys(ORMS)
    .filter((name) =>
      isMysql({ kind }) ? !/^(pg|postgres|prisma 8)/.test(name) : name !== 'mysql2',
    )
    // It needs Node 22, so only `npm run test:versions` installs it.
    .filter((name) => name !== 'prisma 8' || versionOf('@prisma/orm-postgres'));

/** A `[name, kind]` for each client on each of these kinds of place. */
const ormsWithKinds = (...kinds) =>
  kinds.flatMap((kind) => ormsOn(kind).map((name) => [name, kind]));

module.exports = { openOrm, ormsWithKinds, requireEsm };
