'use strict';

const { isUint8Array } = require('node:util').types;
const native = require('../base/native');
const { misuse, translate, translated } = require('../base/errors');
const { Events } = require('../base/events');
const { PLAIN } = require('../base/format');
const { DAY_MS, checkArgument, is } = require('../base/options');
const { BuiltInAdapter, formatOf } = require('./built-in-adapter');
const { attachDriver } = require('../drivers/contract');

/** @import { DbStore, StoredResponse } from '../../index' */
/** @import { Driver, Held, Op } from '../drivers/contract' */

/** What the memory store answers to a write that pushed out a live record. */
const EVICTED = 2;

/**
 * The stored form of a `{ fingerprint, statusCode, headers, body }` record.
 * @param {any} record
 */
function pack(record) {
  const body = isUint8Array(record.body)
    ? Buffer.from(record.body).toString('base64')
    : record.body;
  return native.fromKeyValue(JSON.stringify({ ...record, body }));
}

/**
 * @param {string} packed
 * @returns {StoredResponse}
 */
const unpack = (packed) => JSON.parse(native.toKeyValue(packed));

/**
 * A store with synchronous `get`, `set` and `delete` that is also an adapter. Its methods need no
 * `this`.
 * @param {Driver} driver
 * @param {(op: Op) => any} runNow
 * @returns {DbStore}
 */
function recordStore(driver, runNow) {
  const adapter = new BuiltInAdapter(driver);
  const format = formatOf(adapter);
  const events = new Events(driver.onEvent);
  const rowKeyOf = (/** @type {string} */ key) => translated(() => native.rowKey(format, '', key));
  let owesWarning = driver.expectsSecret && driver.layout.secret === undefined;

  /** @type {DbStore} */
  const store = {
    reserve: adapter.reserve.bind(adapter),
    complete: adapter.complete.bind(adapter),
    release: adapter.release.bind(adapter),
    renew: adapter.renew.bind(adapter),
    inspect: adapter.inspect.bind(adapter),
    forget: adapter.forget.bind(adapter),
    cleanup: adapter.cleanup.bind(adapter),

    get(key) {
      const rowKey = rowKeyOf(key);
      try {
        /** @type {Held | null} */
        const held = runNow({ op: 'read', key: rowKey });
        if (held?.state !== 'completed') return null;
        return unpack(native.transcode(format, PLAIN, rowKey, held.record));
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
        record = native.transcode(PLAIN, format, rowKey, pack(value));
      } catch {
        throw misuse('set: the record must be { fingerprint, statusCode, headers, body (base64) }');
      }
      if (owesWarning) events.alert('idempotency.plaintext_fallback');
      owesWarning = false;
      const written = translated(() =>
        runNow({ op: 'put', key: rowKey, record, ttlMs: Math.ceil(ttlMs) }),
      );
      if (written === EVICTED) events.emit('idempotency.evicted');
    },

    delete(key) {
      translated(() => runNow({ op: 'forget', key: rowKeyOf(key) }));
    },
  };
  attachDriver(store, driver, { ...store });
  return store;
}

module.exports = { EVICTED, pack, recordStore, unpack };
