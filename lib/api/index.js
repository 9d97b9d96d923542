'use strict';

const { MemoryAdapter, MysqlAdapter, PostgresAdapter } = require('./adapters');
const { DynamoAdapter, MongoAdapter, RedisAdapter, SqliteAdapter } = require('./adapters');
const { dbStore, memoryStore, resealMigrate } = require('./record-stores');
const { createIdempotencyStore } = require('./store');
const { vault } = require('./vault');
const { IdempotencyError, IdempotencyInFlightError } = require('../base/errors');
const { InvalidIdempotencyKeyError } = require('../base/errors');

require('../hosts/fastify/registration').watchNewApps();

// The HTTP code loads as an app makes its first guard, so a worker that has none starts sooner.

/** @type {typeof import('./guards').httpIdempotency} */
const httpIdempotency = (store, options) => require('./guards').httpIdempotency(store, options);

/** @type {typeof import('./guards').idempotencyKey} */
const idempotencyKey = (options) => require('./guards').idempotencyKey(options);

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
