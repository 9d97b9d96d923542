'use strict';

// The public adapter classes. Each checks its options and hands them to its driver. An app loads
// only the drivers that it names.

const { checkArgument, checkOptions, is, oneOf, rule } = require('../base/options');
const { MemoryDriver } = require('../drivers/memory/driver');
const { BuiltInAdapter, builtInOf } = require('./built-in-adapter');

/** @import { MemoryAdapterOptions, PostgresAdapterOptions, PostgresLikeClient } from '../../index' */
/** @import { DynamoAdapterOptions, MongoAdapterOptions, MysqlAdapterOptions, MysqlPool } from '../../index' */
/** @import { RedisAdapterOptions, SqliteAdapterOptions } from '../../index' */

const DEFAULT_TABLE = 'idempotency_keys';

const SQL_TABLE = rule(
  'an SQL identifier, with or without a schema',
  (value) => typeof value === 'string' && /^[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$/.test(value),
);

const SQL_RULES = { table: SQL_TABLE, hashKeys: is.boolean, maxConnections: is.count };

const COLLECTION = rule(
  'the name of a collection',
  (it) => is.text.accepts(it) && !/[$\0]|^system\./.test(it),
);
const DYNAMO_TABLE = rule(
  'the name of a table',
  (it) => typeof it === 'string' && /^[\w.-]{3,255}$/.test(it),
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
    checkOptions('PostgresAdapter', options, SQL_RULES);
    const { PostgresDriver } = require('../drivers/postgres/driver');
    super(new PostgresDriver(pool, { ...options, table: options.table ?? DEFAULT_TABLE }));
  }

  static schemaSql(table = DEFAULT_TABLE) {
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
    checkOptions('MysqlAdapter', options, SQL_RULES);
    const { MysqlDriver } = require('../drivers/mysql/driver');
    super(new MysqlDriver(pool, { ...options, table: options.table ?? DEFAULT_TABLE }));
  }

  static schemaSql(table = DEFAULT_TABLE) {
    checkArgument('MysqlAdapter.schemaSql: the table', table, SQL_TABLE);
    return require('../drivers/mysql/sql').schemaSql(table);
  }
}

class MongoAdapter extends BuiltInAdapter {
  /**
   * @param {object} db
   * @param {MongoAdapterOptions} [options]
   */
  constructor(db, options = {}) {
    checkOptions('MongoAdapter', options, { collection: COLLECTION, hashKeys: is.boolean });
    const { MongoDriver } = require('../drivers/mongo/driver');
    super(new MongoDriver(db, { ...options, collection: options.collection ?? DEFAULT_TABLE }));
  }
}

class DynamoAdapter extends BuiltInAdapter {
  /**
   * @param {object} client
   * @param {DynamoAdapterOptions} [options]
   */
  constructor(client, options = {}) {
    checkOptions('DynamoAdapter', options, { table: DYNAMO_TABLE, hashKeys: is.boolean });
    const { DynamoDriver } = require('../drivers/dynamo/driver');
    super(new DynamoDriver(client, { ...options, table: options.table ?? DEFAULT_TABLE }));
  }

  static tableDefinition(table = DEFAULT_TABLE) {
    checkArgument('DynamoAdapter.tableDefinition: the table', table, DYNAMO_TABLE);
    return {
      TableName: table,
      KeySchema: [{ AttributeName: 'id', KeyType: 'HASH' }],
      AttributeDefinitions: [{ AttributeName: 'id', AttributeType: 'S' }],
      BillingMode: 'PAY_PER_REQUEST',
    };
  }
}

module.exports = {
  DynamoAdapter,
  MemoryAdapter,
  MongoAdapter,
  MysqlAdapter,
  PostgresAdapter,
  RedisAdapter,
  SQLITE_TABLE_RULES,
  SqliteAdapter,
};
