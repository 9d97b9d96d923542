'use strict';

// Each gives `execute(key, handler)` on a place, with its package's defaults.

const { ioredis, mysqlPool, openPlace, postgresPool } = require('../../__test__/support/backends');
const { lastRelease } = require('../../__test__/support/last-release');
const { mongoClient } = require('../../__test__/support/mongo');
const { HOST } = require('../../__test__/support/servers');

const viaStore = (store) =>
  Object.assign((key, handler) => store.execute({ key }, handler), { store });

async function oncekey(place, options) {
  const { adapter } = await openPlace(place);
  const store = require(place.library ?? '../..').createIdempotencyStore({ adapter, ...options });
  return viaStore(store);
}

const CONTENDERS = {
  oncekey: (place, options) => oncekey({ ...place, seal: false }, options),
  'last release': (place) => oncekey({ ...place, seal: false, library: lastRelease('release') }),
  'oncekey, sealed': (place) => oncekey(place, { secret: 'a secret for benchmarks, and no more' }),

  'oncekey, three steps': (place) => require('./steps').onOncekey(place),
  'DBOS, three steps': (place) => require('./steps').onDbos(place),

  transfers: (place, options) => require('./transfers').transfers(place, options),

  'tenant-idempotency'({ kind, port, name }) {
    const peer = require('tenant-idempotency');
    const adapter = {
      memory: () => new peer.MemoryAdapter(),
      ioredis: () => new peer.RedisAdapter(ioredis(port), { keyPrefix: `${name}:` }),
      postgres: () => new peer.PostgresAdapter(postgresPool(port), { table: name }),
    }[kind]();
    return viaStore(peer.createIdempotencyStore({ adapter }));
  },

  'plain better-sqlite3'({ file }) {
    const adapter = require('./plain-sqlite').plainSqliteAdapter(file);
    return viaStore(require('tenant-idempotency').createIdempotencyStore({ adapter }));
  },

  async 'plain mysql2'({ port, name }) {
    const adapter = await require('./plain-mysql').plainMysqlAdapter(mysqlPool(port), name);
    return viaStore(require('tenant-idempotency').createIdempotencyStore({ adapter }));
  },

  async 'plain mongodb'({ port, name }) {
    const adapter = await require('./plain-mongo').plainMongoAdapter(mongoClient(port).db(), name);
    return viaStore(require('tenant-idempotency').createIdempotencyStore({ adapter }));
  },

  async '@node-idempotency'({ kind, port, name }) {
    const { Idempotency } = require('@node-idempotency/core');
    const { MemoryStorageAdapter } = require('@node-idempotency/storage-adapter-memory');
    const { RedisStorageAdapter } = require('@node-idempotency/storage-adapter-redis');
    const storage =
      kind === 'memory'
        ? new MemoryStorageAdapter()
        : new RedisStorageAdapter({ socket: { host: HOST, port } });
    await storage.connect?.();
    const peer = new Idempotency(storage, { cacheKeyPrefix: name });
    return async (key, handler) => {
      const request = { method: 'POST', path: '/', headers: { 'idempotency-key': key } };
      const found = await peer.onRequest(request);
      if (found) return { value: found.body, cached: true };
      const value = await handler();
      await peer.onResponse(request, { body: value });
      return { value, cached: false };
    };
  },
};

module.exports = { CONTENDERS };
