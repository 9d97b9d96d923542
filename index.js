'use strict';

const {
  MemoryAdapter,
  MysqlAdapter,
  PostgresAdapter,
  RedisAdapter,
  SqliteAdapter,
} = require('./lib/api/adapters');
const {
  IdempotencyError,
  IdempotencyInFlightError,
  InvalidIdempotencyKeyError,
} = require('./lib/base/errors');
const { httpIdempotency, idempotencyKey } = require('./lib/api/guards');
const { createIdempotencyStore } = require('./lib/api/store');
const { vault } = require('./lib/api/vault');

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
  IdempotencyError,
  IdempotencyInFlightError,
  InvalidIdempotencyKeyError,
};
