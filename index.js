'use strict';

const { MemoryAdapter } = require('./lib/drivers/memory/driver');
const { PostgresAdapter } = require('./lib/drivers/postgres/driver');
const { RedisAdapter } = require('./lib/drivers/redis/driver');
const { SqliteAdapter } = require('./lib/drivers/sqlite/driver');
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
  IdempotencyError,
  IdempotencyInFlightError,
  InvalidIdempotencyKeyError,
};
