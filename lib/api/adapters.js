'use strict';

// The public adapter classes. Each checks its options and hands them to its driver, which is
// loaded only then, so that an app's start pays for no other store.

const { lazy } = require('../base/lazy');
const { checkArgument, checkOptions, is, oneOf, rule, withMethods } = require('../base/options');
const { BuiltInAdapter, driverOf } = require('./built-in-adapter');

/** @import { MemoryAdapterOptions, PostgresAdapterOptions, PostgresLikeClient } from '../../index' */
/** @import { MysqlAdapterOptions, MysqlPool } from '../../index' */
/** @import { RedisAdapterOptions, SqliteAdapterOptions } from '../../index' */
/** @import { MemoryDriver } from '../drivers/memory/driver' */

const memory = lazy(() => require('../drivers/memory/driver'));
const sqlite = lazy(() => require('../drivers/sqlite/driver'));
const redis = lazy(() => require('../drivers/redis/driver'));
const postgres = lazy(() => require('../drivers/postgres/driver'));
const postgresSql = lazy(() => require('../drivers/postgres/sql'));
const mysql = lazy(() => require('../drivers/mysql/driver'));
const mysqlSql = lazy(() => require('../drivers/mysql/sql'));
const mysqlPools = lazy(() => require('../drivers/mysql/pool-view'));

const DEFAULT_SQL_TABLE = 'idempotency_keys';

const SQL_TABLE = rule(
  'an SQL identifier, with or without a schema',
  (value) => typeof value === 'string' && /^[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$/.test(value),
);

/** @param {unknown} pool */
const corePoolOf = (pool) => mysqlPools().corePoolOf(pool);

const MYSQL_POOL = rule(
  'a pool from createPool of mysql2 or mysql2/promise',
  (it) => corePoolOf(it) !== undefined,
);

const SQLITE_FILE = rule(
  'the path of a file (for memory, use MemoryAdapter)',
  (value) => is.text.accepts(value) && value !== ':memory:',
);

/** The options that both SQLite forms take. */
const SQLITE_TABLE_RULES = {
  tableName: rule(
    'an SQL identifier',
    (value) => typeof value === 'string' && /^[A-Za-z_]\w{0,62}$/.test(value),
  ),
  init: is.boolean,
  hashKeys: is.boolean,
  seal: is.boolean,
  aad: is.boolean,
  fingerprintSeal: is.boolean,
  secret: is.secret,
  requireSealed: is.boolean,
  onEvent: is.function,
};

class MemoryAdapter extends BuiltInAdapter {
  /** @param {MemoryAdapterOptions} [options] */
  constructor(options = {}) {
    checkOptions('MemoryAdapter', options, { maxBytes: is.count });
    const { MemoryDriver } = memory();
    super(new MemoryDriver(options));
  }

  get size() {
    return /** @type {MemoryDriver} */ (driverOf(this)).size;
  }
}

class SqliteAdapter extends BuiltInAdapter {
  /** @param {SqliteAdapterOptions} options */
  constructor(options) {
    const rules = {
      ...SQLITE_TABLE_RULES,
      path: SQLITE_FILE,
      synchronous: oneOf('full', 'normal'),
    };
    checkOptions('SqliteAdapter', options, rules, ['path']);
    const { SqliteDriver } = sqlite();
    super(new SqliteDriver(options));
  }

  async close() {
    await driverOf(this).close?.();
  }
}

class RedisAdapter extends BuiltInAdapter {
  /**
   * @param {object} client
   * @param {RedisAdapterOptions} [options]
   */
  constructor(client, options = {}) {
    checkArgument('RedisAdapter: the client', client, withMethods('eval'));
    checkOptions('RedisAdapter', options, { keyPrefix: is.string, hashKeys: is.boolean });
    const { RedisDriver } = redis();
    super(new RedisDriver(client, options));
  }
}

class PostgresAdapter extends BuiltInAdapter {
  /**
   * @param {PostgresLikeClient} pool
   * @param {PostgresAdapterOptions} [options]
   */
  constructor(pool, options = {}) {
    checkArgument('PostgresAdapter: the pool', pool, withMethods('query'));
    checkOptions('PostgresAdapter', options, { table: SQL_TABLE, hashKeys: is.boolean });
    const { table = DEFAULT_SQL_TABLE, hashKeys = false } = options;
    const { PostgresDriver } = postgres();
    super(new PostgresDriver(pool, { table, hashKeys }));
  }

  static schemaSql(table = DEFAULT_SQL_TABLE) {
    checkArgument('PostgresAdapter.schemaSql: the table', table, SQL_TABLE);
    return postgresSql().schemaSql(table);
  }
}

class MysqlAdapter extends BuiltInAdapter {
  /**
   * @param {MysqlPool} pool
   * @param {MysqlAdapterOptions} [options]
   */
  constructor(pool, options = {}) {
    checkArgument('MysqlAdapter: the pool', pool, MYSQL_POOL);
    checkOptions('MysqlAdapter', options, { table: SQL_TABLE, hashKeys: is.boolean });
    const { table = DEFAULT_SQL_TABLE, hashKeys = false } = options;
    const { MysqlDriver } = mysql();
    super(new MysqlDriver(corePoolOf(pool), { table, hashKeys }));
  }

  static schemaSql(table = DEFAULT_SQL_TABLE) {
    checkArgument('MysqlAdapter.schemaSql: the table', table, SQL_TABLE);
    return mysqlSql().schemaSql(table);
  }
}

module.exports = {
  MemoryAdapter,
  MysqlAdapter,
  PostgresAdapter,
  RedisAdapter,
  SQLITE_TABLE_RULES,
  SqliteAdapter,
};
