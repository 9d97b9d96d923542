'use strict';

// `idempotencyKey.memoryStore` and `idempotencyKey.dbStore`.

const native = require('../base/native');
const { misuse, translate, translated } = require('../base/errors');
const { Events } = require('../base/events');
const { PLAIN, Sealer } = require('../base/format');
const { DAY_MS, checkArgument, checkOptions, is, withMethods } = require('../base/options');
const { fromKeyValue, toKeyValue } = require('../base/plain-records');
const { EVICTED, MemoryDriver } = require('../drivers/memory/driver');
const { UNSUPPORTED, resealNow } = require('../engine/reseal');
const { SQLITE_TABLE_RULES } = require('./adapters');
const { ADAPTER_METHODS, BuiltInAdapter, builtInOf, markBuiltIn } = require('./built-in-adapter');
const { firstVaultSecret, vaultSecret } = require('./vault');

/** @import { DbStore, DbStoreOptions, MemoryStore, MemoryStoreOptions } from '../../index' */
/** @import { ResealResult } from '../../index' */
/** @import { Driver, Held, Op } from '../drivers/contract' */

const DEFAULT_MAX_ENTRIES = 10_000;

/**
 * A store with synchronous `get`, `set` and `delete` that is also an adapter. Its methods need no
 * `this`.
 * @param {Driver & { sendNow: (op: Op, args: object) => any }} driver
 * @returns {DbStore}
 */
function recordStore(driver) {
  const { sendNow } = driver;
  const adapter = new BuiltInAdapter(driver);
  const { sealer } = builtInOf(adapter);
  const events = new Events(driver.onEvent);
  const rowKeyOf = (/** @type {string} */ key) =>
    translated(() => native.rowKey(sealer.format, '', key));
  let owesWarning = driver.expectsSecret;

  /** @type {Pick<DbStore, 'get' | 'set' | 'delete'>} */
  const store = {
    get(key) {
      const rowKey = rowKeyOf(key);
      try {
        /** @type {Held | null} */
        const held = sendNow('read', { key: rowKey });
        if (held?.state !== 'completed') return null;
        const storageKey = native.rowKey(PLAIN, '', key);
        return toKeyValue(native.unseal(sealer.format, rowKey, storageKey, held.record));
      } catch (cause) {
        const error = translate(cause);
        if (error.code === 'IDEMPOTENCY_RECORD_UNREADABLE') {
          events.emit('idempotency.unseal_failed', { scope: '', key });
        }
        throw error;
      }
    },

    set(key, value, ttlMs = driver.ttlMs ?? DAY_MS) {
      const rowKey = rowKeyOf(key);
      checkArgument('set: ttlMs', ttlMs, is.duration);
      let record;
      try {
        record = native.seal(sealer.format, rowKey, fromKeyValue(value));
      } catch {
        throw misuse('set: the record must be { fingerprint, statusCode, headers, body (base64) }');
      }
      if (owesWarning && !sealer.hasSecret) events.alert('idempotency.plaintext_fallback');
      owesWarning = false;
      const written = translated(() =>
        sendNow('put', { key: rowKey, record, ttlMs: Math.ceil(ttlMs) }),
      );
      if (written === EVICTED) events.emit('idempotency.evicted');
    },

    delete(key) {
      translated(() => sendNow('forget', { key: rowKeyOf(key) }));
    },
  };
  for (const name of ADAPTER_METHODS) {
    Reflect.set(store, name, Reflect.get(adapter, name)?.bind(adapter));
  }
  markBuiltIn(store, { driver, sealer, methods: { ...store } });
  return /** @type {DbStore} */ (store);
}

/**
 * @param {MemoryStoreOptions} [options]
 * @returns {MemoryStore}
 */
function memoryStore(options = {}) {
  const rules = { maxEntries: is.count, ttlMs: is.duration, onEvent: is.function };
  checkOptions('memoryStore', options, rules);
  const { maxEntries = DEFAULT_MAX_ENTRIES, ttlMs, onEvent } = options;
  const driver = new MemoryDriver({ maxEntries, ttlMs, onEvent });
  return Object.assign(recordStore(driver), { _resetForTest: () => driver.free() });
}

/**
 * @param {DbStoreOptions} options
 * @returns {DbStore}
 */
function dbStore(options) {
  checkOptions('dbStore', options, { ...SQLITE_TABLE_RULES, db: withMethods('prepare') }, ['db']);
  const { HandleDriver } = require('../drivers/sqlite/handle');
  const secret = options.secret ?? vaultSecret();
  const driver = translated(() => new HandleDriver(options, secret));
  driver.layout.lateSecret = firstVaultSecret;
  return recordStore(driver);
}

/**
 * @param {unknown} store
 * @returns {ResealResult}
 */
function resealMigrate(store) {
  const { HandleDriver } = require('../drivers/sqlite/handle');
  const driver = builtInOf(store)?.driver;
  if (!(driver instanceof HandleDriver)) return { ...UNSUPPORTED };
  return translated(() => resealNow(new Sealer(driver.layout), driver.sendNow));
}

module.exports = { dbStore, memoryStore, resealMigrate };
