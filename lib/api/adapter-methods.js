'use strict';

const { isDate } = require('node:util').types;
const native = require('../base/native');
const { misuse, resultUnavailable, translate } = require('../base/errors');
const { BLANK_RESERVATION, Sealer } = require('../base/format');
const { checkArgument, is } = require('../base/options');
const { toEntry } = require('../base/plain-records');
const { dateIn, newToken } = require('../drivers/contract');
const { callsByExpiry } = require('../drivers/custom/adapter');
const { DEFAULT_PATIENCE_MS } = require('../drivers/retry');
const { SEPARATOR, isHash } = require('../engine/entries');
const { sweep } = require('../engine/sweeper');
const { attachDriver, attachedDriver } = require('./attached-driver');

/** @import { AdapterInspection, Recovery, ReserveResult, ResultMetadata } from '../../index' */
/** @import { Driver, Held, Listing, Reserve } from '../drivers/contract' */

const SEALER = Symbol('oncekey.sealer');

/** @param {Date} date */
function msUntil(date) {
  if (!isDate(date) || Number.isNaN(date.getTime())) throw misuse('An expiry must be a valid Date');
  return Math.max(0, date.getTime() - Date.now());
}

/** @param {string} token */
function checked(token) {
  checkArgument('A token', token, is.string);
  return token;
}

/**
 * @template T
 * @param {BuiltInAdapter} adapter
 * @param {string} storageKey
 * @param {(driver: Driver, key: string, sealer: Sealer) => Promise<T>} call
 */
async function onRow(adapter, storageKey, call) {
  const sealer = adapter[SEALER];
  try {
    const key = native.rowKeyOfStorageKey(sealer.format, storageKey);
    return await call(driverOf(adapter), key, sealer);
  } catch (error) {
    throw translate(error);
  }
}

const driverOf = (/** @type {BuiltInAdapter} */ adapter) =>
  /** @type {Driver} */ (attachedDriver(adapter));

const formatOf = (/** @type {BuiltInAdapter} */ adapter) => adapter[SEALER].format;

/** @param {Driver} driver */
async function* storageKeysOf({ layout, listing }) {
  const walk = {
    timeoutMs: DEFAULT_PATIENCE_MS,
    isWanted: (/** @type {string} */ key) => !isHash(key),
  };
  for await (const rows of /** @type {Listing} */ (listing).pages(walk)) {
    for (const { key } of rows) {
      yield layout.naming === 'bare' && !key.includes(SEPARATOR) ? SEPARATOR + key : key;
    }
  }
}

/**
 * @param {Held} held
 * @param {string} record Unsealed.
 */
const contentOf = ({ state }, record) =>
  state === 'completed' ? toEntry(record) : { note: record };

/**
 * @param {unknown} value
 * @param {ResultMetadata | undefined} metadata
 */
function recordOf(value, metadata) {
  let entry;
  try {
    entry = JSON.stringify({ value, metadata });
  } catch (cause) {
    throw resultUnavailable(cause);
  }
  return native.fromEntry(entry);
}

/** The public `StorageAdapter` methods, on any driver. A store skips them and calls the driver. */
class BuiltInAdapter {
  /** @param {Driver} driver */
  constructor(driver) {
    this[SEALER] = new Sealer(driver.layout);
    attachDriver(this, driver, BuiltInAdapter.prototype);
    // A hash does not give its key back. A subclass may have a `list` of its own.
    if (driver.listing && driver.layout.naming !== 'hashed' && !('list' in this)) {
      Object.defineProperty(this, 'list', { value: () => storageKeysOf(driver), writable: true });
    }
  }

  /**
   * @param {string} storageKey
   * @param {Date} inFlightExpiresAt
   * @param {Recovery} [recovery]
   * @returns {Promise<ReserveResult>}
   */
  reserve(storageKey, inFlightExpiresAt, recovery) {
    return onRow(this, storageKey, async (driver, key, sealer) => {
      const { token = newToken(), timeoutMs } = callsByExpiry.get(inFlightExpiresAt) ?? {};
      /** @type {Reserve} */
      const call = {
        key,
        token,
        record: recovery ? sealer.seal(key, recovery.note) : BLANK_RESERVATION,
        leaseMs: msUntil(inFlightExpiresAt),
        retainMs: recovery?.retainMs ?? 0,
        replacing: recovery?.replacing,
        timeoutMs,
      };
      let held = await driver.reserve(call);
      // A caller that knows nothing of recovery expects a lapsed lease to be free.
      if (!recovery && held.state === 'abandoned') {
        held = await driver.reserve({ ...call, replacing: held.token });
      }
      if (held.state === 'reserved') {
        return { outcome: 'reserved', token, ...(recovery && { recovered: held.recovered }) };
      }
      const record = sealer.unseal(key, storageKey, held.record);
      if (held.state === 'completed') return { outcome: 'completed', ...toEntry(record) };
      if (!recovery) return { outcome: 'in_flight' };
      const lapsed = held.state === 'abandoned' && { lapsedToken: held.token };
      return { outcome: 'in_flight', note: record, ...lapsed };
    });
  }

  /**
   * @param {string} storageKey
   * @param {string} token
   * @param {unknown} value
   * @param {ResultMetadata | undefined} metadata
   * @param {Date} expiresAt
   */
  complete(storageKey, token, value, metadata, expiresAt) {
    return onRow(this, storageKey, async (driver, key, sealer) => {
      const record = sealer.seal(key, recordOf(value, metadata));
      const save = { key, token: checked(token), record, ttlMs: msUntil(expiresAt) };
      return Boolean(await driver.complete({ ...save, receipt: newToken() }));
    });
  }

  /**
   * @param {string} storageKey
   * @param {string} token
   * @returns {Promise<boolean>}
   */
  release(storageKey, token) {
    return onRow(this, storageKey, (driver, key) => driver.release({ key, token: checked(token) }));
  }

  /**
   * @param {string} storageKey
   * @param {string} token
   * @param {Date} inFlightExpiresAt
   * @returns {Promise<boolean>}
   */
  renew(storageKey, token, inFlightExpiresAt) {
    return onRow(this, storageKey, (driver, key) =>
      driver.renew({ key, token: checked(token), leaseMs: msUntil(inFlightExpiresAt) }),
    );
  }

  /**
   * @param {string} storageKey
   * @returns {Promise<AdapterInspection>}
   */
  inspect(storageKey) {
    return onRow(this, storageKey, async (driver, key, sealer) => {
      const held = await driver.read({ key });
      if (!held) return { state: 'absent' };
      const content = contentOf(held, sealer.unseal(key, storageKey, held.record));
      return { state: held.state, expiresAt: dateIn(held.remainingMs ?? 0), ...content };
    });
  }

  /**
   * @param {string} storageKey
   * @param {AdapterInspection} found
   * @param {unknown} value
   * @param {ResultMetadata | undefined} metadata
   * @param {Date} expiresAt
   */
  resolve(storageKey, found, value, metadata, expiresAt) {
    return onRow(this, storageKey, async (driver, key, sealer) => {
      const held = await driver.read({ key });
      if (held?.state !== found.state) return false;
      const now = contentOf(held, sealer.unseal(key, storageKey, held.record));
      const compared = (/** @type {any} */ it) => JSON.stringify([it.note, it.value]);
      if (compared(now) !== compared(found)) return false;
      const record = sealer.seal(key, recordOf(value, metadata));
      const call = {
        key,
        from: held.record,
        record,
        ttlMs: msUntil(expiresAt),
        receipt: newToken(),
      };
      return /** @type {Required<Driver>} */ (driver).resolve(call);
    });
  }

  /**
   * @param {string} storageKey
   * @returns {Promise<boolean>}
   */
  forget(storageKey) {
    return onRow(this, storageKey, (driver, key) => driver.forget({ key }));
  }

  cleanup() {
    return sweep(driverOf(this)).catch((error) => Promise.reject(translate(error)));
  }
}

module.exports = { BuiltInAdapter, driverOf, formatOf };
