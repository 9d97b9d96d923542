'use strict';

const { MemoryAdapter } = require('./lib/adapters/memory');
const { PostgresAdapter } = require('./lib/adapters/postgres');
const { RedisAdapter } = require('./lib/adapters/redis');
const { SqliteAdapter } = require('./lib/adapters/sqlite');
const {
  IdempotencyError,
  IdempotencyInFlightError,
  InvalidIdempotencyKeyError,
} = require('./lib/errors');
const { httpIdempotency, idempotencyKey } = require('./lib/http/presets');
const { createIdempotencyStore } = require('./lib/store');
const { vault } = require('./lib/vault');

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
