'use strict';

// The public `StorageAdapter` methods, on any driver. A store skips them and calls the driver.

const { isDate } = require('node:util').types;
const native = require('../base/native');
const { misuse, resultUnavailable, translate } = require('../base/errors');
const { BLANK_RESERVATION, Sealer } = require('../base/format');
const { checkArgument, is } = require('../base/options');
const { toEntry } = require('../base/plain-records');
const { systemClock } = require('../base/clock');
const { dateIn } = require('../drivers/contract');
const { callsByExpiry } = require('../drivers/custom/adapter');
const { DEFAULT_PATIENCE_MS } = require('../drivers/retry');
const { SEPARATOR, isHash } = require('../engine/entries');
const { sweep } = require('../engine/sweeper');
const { attachDriver, attachedDriver } = require('./attached-driver');
const { metadataJsonOf } = require('./values');

/** @import { AdapterInspection, Recovery, ReserveResult, ResultMetadata } from '../../index' */
/** @import { Driver, Held, Listing, Reserve } from '../drivers/contract' */
/** @typedef {any} Adapter A `BuiltInAdapter`. */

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
 * @param {Adapter} adapter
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

const driverOf = (/** @type {Adapter} */ adapter) =>
  /** @type {Driver} */ (attachedDriver(adapter));

/** @type {(adapter: Adapter) => Sealer} */
const sealerOf = (adapter) => adapter[SEALER];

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
    entry = JSON.stringify({ value, metadata: metadataJsonOf(metadata) && metadata });
  } catch (cause) {
    throw resultUnavailable(cause);
  }
  return native.fromEntry(entry);
}

/**
 * @param {Adapter} adapter
 * @param {Driver} driver
 * @param {object} original Has the methods that `driver` stands for.
 */
function setUp(adapter, driver, original) {
  adapter[SEALER] = new Sealer(driver.layout);
  attachDriver(adapter, driver, original);
  // A hash does not give its key back. A subclass may have a `list` of its own.
  if (driver.listing && driver.layout.naming !== 'hashed' && !('list' in adapter)) {
    Object.defineProperty(adapter, 'list', { value: () => storageKeysOf(driver), writable: true });
  }
}

/**
 * @param {Adapter} adapter
 * @param {string} storageKey
 * @param {Date} inFlightExpiresAt
 * @param {Recovery} [recovery]
 * @returns {Promise<ReserveResult>}
 */
function reserve(adapter, storageKey, inFlightExpiresAt, recovery) {
  return onRow(adapter, storageKey, async (driver, key, sealer) => {
    const { token = systemClock.newToken(), timeoutMs } =
      callsByExpiry.get(inFlightExpiresAt) ?? {};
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
 * @param {Adapter} adapter
 * @param {string} storageKey
 * @param {string} token
 * @param {unknown} value
 * @param {ResultMetadata | undefined} metadata
 * @param {Date} expiresAt
 */
function complete(adapter, storageKey, token, value, metadata, expiresAt) {
  return onRow(adapter, storageKey, async (driver, key, sealer) => {
    const record = sealer.seal(key, recordOf(value, metadata));
    const save = { key, token: checked(token), record, ttlMs: msUntil(expiresAt) };
    return Boolean(await driver.complete({ ...save, receipt: systemClock.newToken() }));
  });
}

/**
 * @param {Adapter} adapter
 * @param {string} storageKey
 * @param {string} token
 * @returns {Promise<boolean>}
 */
function release(adapter, storageKey, token) {
  return onRow(adapter, storageKey, (driver, key) =>
    driver.release({ key, token: checked(token) }),
  );
}

/**
 * @param {Adapter} adapter
 * @param {string} storageKey
 * @param {string} token
 * @param {Date} inFlightExpiresAt
 * @returns {Promise<boolean>}
 */
function renew(adapter, storageKey, token, inFlightExpiresAt) {
  return onRow(adapter, storageKey, (driver, key) =>
    driver.renew({ key, token: checked(token), leaseMs: msUntil(inFlightExpiresAt) }),
  );
}

/**
 * @param {Adapter} adapter
 * @param {string} storageKey
 * @returns {Promise<AdapterInspection>}
 */
function inspect(adapter, storageKey) {
  return onRow(adapter, storageKey, async (driver, key, sealer) => {
    const held = await driver.read({ key });
    if (!held) return { state: 'absent' };
    const content = contentOf(held, sealer.unseal(key, storageKey, held.record));
    return { state: held.state, expiresAt: dateIn(held.remainingMs ?? 0), ...content };
  });
}

/**
 * @param {Adapter} adapter
 * @param {string} storageKey
 * @param {AdapterInspection} found
 * @param {unknown} value
 * @param {ResultMetadata | undefined} metadata
 * @param {Date} expiresAt
 */
function resolve(adapter, storageKey, found, value, metadata, expiresAt) {
  return onRow(adapter, storageKey, async (driver, key, sealer) => {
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
      receipt: systemClock.newToken(),
    };
    return /** @type {Required<Driver>} */ (driver).resolve(call);
  });
}

/**
 * @param {Adapter} adapter
 * @param {string} storageKey
 * @returns {Promise<boolean>}
 */
function forget(adapter, storageKey) {
  return onRow(adapter, storageKey, (driver, key) => driver.forget({ key }));
}

/** @param {Adapter} adapter */
function cleanup(adapter) {
  return sweep(driverOf(adapter), systemClock).catch((error) => Promise.reject(translate(error)));
}

module.exports = {
  cleanup,
  complete,
  driverOf,
  forget,
  inspect,
  release,
  renew,
  reserve,
  resolve,
  sealerOf,
  setUp,
};
