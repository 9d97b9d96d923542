'use strict';

// The public adapter classes. Each checks its options and hands them to its driver. An app loads
// only the drivers that it names.

const { checkArgument, checkOptions, is, oneOf, rule, withMethods } = require('../base/options');
const { MemoryDriver } = require('../drivers/memory/driver');
const { BuiltInAdapter, builtInOf } = require('./built-in-adapter');

/** @import { MemoryAdapterOptions, PostgresAdapterOptions, PostgresLikeClient } from '../../index' */
/** @import { MysqlAdapterOptions, MysqlPool } from '../../index' */
/** @import { RedisAdapterOptions, SqliteAdapterOptions } from '../../index' */

const DEFAULT_SQL_TABLE = 'idempotency_keys';

const SQL_TABLE = rule(
  'an SQL identifier, with or without a schema',
  (value) => typeof value === 'string' && /^[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$/.test(value),
);

/** @param {unknown} pool */
const corePoolOf = (pool) => require('../drivers/mysql/pool-view').corePoolOf(pool);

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
    super(new MemoryDriver(options));
  }

  get size() {
    return /** @type {MemoryDriver} */ (builtInOf(this).driver).size;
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
    const { SqliteDriver } = require('../drivers/sqlite/driver');
    super(new SqliteDriver(options));
  }

  async close() {
    await builtInOf(this).driver.close?.();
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
    const { RedisDriver } = require('../drivers/redis/driver');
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
    const { PostgresDriver } = require('../drivers/postgres/driver');
    super(new PostgresDriver(pool, { table, hashKeys }));
  }

  static schemaSql(table = DEFAULT_SQL_TABLE) {
    checkArgument('PostgresAdapter.schemaSql: the table', table, SQL_TABLE);
    return require('../drivers/postgres/sql').schemaSql(table);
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
    const { MysqlDriver } = require('../drivers/mysql/driver');
    super(new MysqlDriver(corePoolOf(pool), { table, hashKeys }));
  }

  static schemaSql(table = DEFAULT_SQL_TABLE) {
    checkArgument('MysqlAdapter.schemaSql: the table', table, SQL_TABLE);
    return require('../drivers/mysql/sql').schemaSql(table);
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
