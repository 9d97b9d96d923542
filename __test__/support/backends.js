'use strict';

// A place is plain JSON that names an empty store, so that several processes can open it.

const { randomUUID } = require('node:crypto');
const path = require('node:path');
const { createTable, dynamoClient } = require('./dynamo');
const { FullAdapter } = require('../../examples/full-adapter');
const { createCollection, mongoClient } = require('./mongo');
const { mysqlConnection } = require('./mysql');
const { PLAIN_COMMANDS } = require('./redis');
const { HOST, ports } = require('./servers');

const SQL_SERVERS = ['postgres', 'pgbouncer', 'mysql'];

const ignore = () => {};

/** This checkout, or the copy of the package that a place's `library` names. */
const oncekeyOf = ({ library = '../..' }) => require(library);

function postgresPool(port, options) {
  const { Pool } = require('pg');
  return new Pool({ host: HOST, port, user: 'oncekey', database: 'postgres', ...options });
}

const mysqlPool = (port, options) =>
  require('mysql2/promise').createPool({ ...mysqlConnection(port), ...options });

/** The pool of a place in an SQL server, and the class of its adapter. */
function sqlOf(place, poolOptions) {
  const { MysqlAdapter, PostgresAdapter } = oncekeyOf(place);
  return place.kind === 'mysql'
    ? { pool: mysqlPool(place.port, poolOptions), Adapter: MysqlAdapter }
    : { pool: postgresPool(place.port, poolOptions), Adapter: PostgresAdapter };
}

function ioredis(port, options) {
  const Redis = require('ioredis');
  return new Redis({ host: HOST, port, retryStrategy: () => 20, ...options }).on('error', ignore);
}

function onRedis(client, place, close) {
  const { RedisAdapter } = oncekeyOf(place);
  return {
    client,
    adapter: new RedisAdapter(client, { keyPrefix: `${place.name}:`, hashKeys: place.hashKeys }),
    close,
  };
}

function onIoredis(place, options) {
  const client = ioredis(place.port, options);
  return onRedis(client, place, () => client.disconnect());
}

async function onNodeRedis(place, options) {
  const socket = { host: HOST, port: place.port, reconnectStrategy: 20 };
  const client = await require('redis')
    .createClient({ socket, ...options })
    .connect();
  return onRedis(client, place, () => client.destroy());
}

function onSql(place) {
  const { pool, Adapter } = sqlOf(place);
  const adapter = new Adapter(pool, { table: place.name, hashKeys: place.hashKeys });
  // mysql2 rejects if one of its connections broke as it ended.
  return { client: pool, adapter, close: () => pool.end().catch(ignore) };
}

function onHandle(client, place) {
  const adapter = oncekeyOf(place).idempotencyKey.dbStore({
    db: client,
    seal: place.seal,
    hashKeys: place.hashKeys,
  });
  return { client, adapter, close: () => client.close() };
}

const OPENERS = {
  memory: (place) => ({ adapter: new (oncekeyOf(place).MemoryAdapter)(), close: ignore }),
  memoryStore: (place) => ({
    adapter: oncekeyOf(place).idempotencyKey.memoryStore(),
    close: ignore,
  }),
  custom: () => ({ adapter: new FullAdapter(), close: ignore }),
  sqlite(place) {
    const { SqliteAdapter } = oncekeyOf(place);
    const adapter = new SqliteAdapter({
      path: place.file,
      seal: place.seal,
      hashKeys: place.hashKeys,
    });
    return { adapter, close: () => adapter.close() };
  },
  'better-sqlite3'(place) {
    const Database = require('better-sqlite3');
    return onHandle(new Database(place.file), place);
  },
  'node:sqlite'(place) {
    const { DatabaseSync } = process.getBuiltinModule('node:sqlite');
    return onHandle(new DatabaseSync(place.file), place);
  },
  ioredis: onIoredis,
  'node-redis': onNodeRedis,
  'ioredis twemproxy': (place) => onIoredis(place, PLAIN_COMMANDS),
  'node-redis twemproxy': (place) => onNodeRedis(place, { RESP: 2, disableClientInfo: true }),
  'ioredis cluster'(place) {
    const { Cluster } = require('ioredis');
    const client = new Cluster([{ host: HOST, port: place.port }]);
    return onRedis(client, place, () => client.disconnect());
  },
  async 'node-redis cluster'(place) {
    const rootNodes = [{ socket: { host: HOST, port: place.port } }];
    const client = await require('redis').createCluster({ rootNodes }).connect();
    return onRedis(client, place, () => client.destroy());
  },
  postgres: onSql,
  pgbouncer: onSql,
  mysql: onSql,
  mongodb(place) {
    const { maxPoolSize = 100 } = place;
    const client = mongoClient(place.port, { minHeartbeatFrequencyMS: 20, maxPoolSize });
    const options = { collection: place.name, hashKeys: place.hashKeys };
    const adapter = new (oncekeyOf(place).MongoAdapter)(client.db(), options);
    return { client, adapter, close: () => client.close() };
  },
  dynamodb(place) {
    const client = dynamoClient(place.port);
    const options = { table: place.name, hashKeys: place.hashKeys };
    const adapter = new (oncekeyOf(place).DynamoAdapter)(client, options);
    return { client, adapter, close: () => client.destroy() };
  },
};

function portOf(kind) {
  if (kind.endsWith('cluster')) return ports().cluster[0];
  if (kind.endsWith('twemproxy')) return ports().twemproxy;
  if (kind.endsWith('redis')) return ports().redis;
  return [...SQL_SERVERS, 'mongodb', 'dynamodb'].includes(kind) ? ports()[kind] : undefined;
}

/** `settings` are the adapter's `hashKeys` and `seal`. */
async function createPlace(kind, directory, settings) {
  const name = `t${randomUUID().replaceAll('-', '')}`;
  const place = {
    kind,
    name,
    file: path.join(directory, `${name}.db`),
    port: portOf(kind),
    ...settings,
  };
  if (SQL_SERVERS.includes(kind)) {
    const { pool, Adapter } = sqlOf(place);
    await pool.query(Adapter.schemaSql(name)).finally(() => pool.end());
  }
  if (kind === 'mongodb') await createCollection(place.port, name);
  if (kind === 'dynamodb')
    await createTable(place.port, oncekeyOf(place).DynamoAdapter.tableDefinition(name));
  if (kind === 'better-sqlite3' || kind === 'node:sqlite') {
    const { client, close } = await openPlace(place);
    client.exec('PRAGMA journal_mode = WAL');
    close();
  }
  return place;
}

/** Gives `{ adapter, client, close }`. */
const openPlace = async (place) => OPENERS[place.kind](place);

module.exports = { createPlace, ioredis, mysqlPool, openPlace, postgresPool, sqlOf };
