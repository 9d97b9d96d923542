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
const { lazy } = require('./lib/base/lazy');

// Now, so that a missing binary fails at start, and before any test fakes the timers.
require('./lib/base/native');
require('./lib/base/timers');

require('./lib/hosts/fastify/registration').watchNewApps();

// Each part is loaded when the app sets it up, so a worker never loads the HTTP guards.
const stores = lazy(() => require('./lib/api/store'));
const guards = lazy(() => require('./lib/api/guards'));
const recordStores = lazy(() => require('./lib/api/record-stores'));
const vaults = lazy(() => require('./lib/api/vault'));

/** @type {ReturnType<typeof stores>['createIdempotencyStore']} */
function createIdempotencyStore(options) {
  return stores().createIdempotencyStore(options);
}

/** @type {ReturnType<typeof guards>['httpIdempotency']} */
function httpIdempotency(store, options) {
  return guards().httpIdempotency(store, options);
}

/** @type {ReturnType<typeof guards>['idempotencyKey']} */
function idempotencyKey(options) {
  return guards().idempotencyKey(options);
}

/** @type {ReturnType<typeof recordStores>} */
const recordStoreFunctions = {
  memoryStore: (options) => recordStores().memoryStore(options),
  dbStore: (options) => recordStores().dbStore(options),
  resealMigrate: (store) => recordStores().resealMigrate(store),
};
Object.assign(idempotencyKey, recordStoreFunctions);

/** @type {ReturnType<typeof vaults>['vault']} */
const vault = { init: (options) => vaults().vault.init(options) };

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
