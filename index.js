'use strict';

const { MemoryAdapter, MysqlAdapter, PostgresAdapter } = require('./lib/api/adapters');
const { DynamoAdapter, MongoAdapter, RedisAdapter, SqliteAdapter } = require('./lib/api/adapters');
const { httpIdempotency, idempotencyKey } = require('./lib/api/guards');
const { dbStore, memoryStore, resealMigrate } = require('./lib/api/record-stores');
const { createIdempotencyStore } = require('./lib/api/store');
const { vault } = require('./lib/api/vault');
const { IdempotencyError, IdempotencyInFlightError } = require('./lib/base/errors');
const { InvalidIdempotencyKeyError } = require('./lib/base/errors');

require('./lib/hosts/fastify/registration').watchNewApps();

Object.assign(idempotencyKey, { memoryStore, dbStore, resealMigrate });

// Bare names, so that ESM can import each.
module.exports = {
  createIdempotencyStore,
  httpIdempotency,
  idempotencyKey,
  vault,
  MemoryAdapter,
  SqliteAdapter,
  RedisAdapter,
  PostgresAdapter,
  MysqlAdapter,
  MongoAdapter,
  DynamoAdapter,
  IdempotencyError,
  IdempotencyInFlightError,
  InvalidIdempotencyKeyError,
};
