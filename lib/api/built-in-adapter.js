'use strict';

// The public `StorageAdapter` methods, on any driver. A store skips them and calls the driver.

const { isDate } = require('node:util').types;
const native = require('../base/native');
const { systemClock } = require('../base/clock');
const { misuse, resultUnavailable, translate } = require('../base/errors');
const { BLANK_RESERVATION, Sealer } = require('../base/format');
const { ignore } = require('../base/events');
const { checkArgument, is } = require('../base/options');
const { toEntry } = require('../base/plain-records');
const { dateIn } = require('../drivers/contract');
const { CustomDriver } = require('../drivers/custom/adapter');
const { DEFAULT_PATIENCE_MS } = require('../drivers/retry');
const { metadataJsonOf } = require('../engine/answers');
const { Backend } = require('../engine/backend');
const { sweep } = require('../engine/sweeper');

/** @import { OperableAdapter, Secret, StorageAdapter } from '../../index' */
/** @import { Driver, Held, Reserve } from '../drivers/contract' */
/** @typedef {Required<OperableAdapter>} Methods */
/** @typedef {{ driver: Driver, sealer: Sealer, methods: Record<string, unknown> }} BuiltIn */

const LONGEST_CALL_MS = 5 * 60_000;
const BUILT_IN = Symbol('oncekey.builtIn');
const ADAPTER_METHODS = /** @type {const} */ ([
  ...['reserve', 'complete', 'release', 'renew'],
  ...['inspect', 'forget', 'cleanup', 'resolve', 'list', 'saveSteps'],
]);

/** @type {(adapter: any) => BuiltIn} Undefined for an adapter of the user's own. */
const builtInOf = (adapter) => adapter?.[BUILT_IN];

/** @type {(adapter: object, builtIn: BuiltIn) => void} `methods` are those that the driver stands for. */
const markBuiltIn = (adapter, builtIn) =>
  void Object.defineProperty(adapter, BUILT_IN, { value: builtIn });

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

/** @type {(held: Held, plain: string) => { value?: unknown, note?: string }} */
const contentOf = ({ state }, plain) => (state === 'completed' ? toEntry(plain) : { note: plain });

/** One call of a public method: its row, and how that is sealed. */
class Row {
  /**
   * @param {BuiltIn} builtIn
   * @param {string} storageKey
   */
  constructor({ driver, sealer }, storageKey) {
    this.driver = driver;
    this.sealer = sealer;
    this.storageKey = storageKey;
    this.key = native.rowKeyOfStorageKey(sealer.format, storageKey);
  }

  /** @param {string} plain */
  seal(plain) {
    return this.sealer.hasSecret ? native.seal(this.sealer.format, this.key, plain) : plain;
  }

  /** @param {Held} held */
  unseal({ record }) {
    const { hasSecret, format } = this.sealer;
    return hasSecret ? native.unseal(format, this.key, this.storageKey, record) : record;
  }

  /**
   * The members of a call that stores a result.
   * @param {unknown} value
   * @param {unknown} metadata
   * @param {Date} expiresAt
   */
  saveOf(value, metadata, expiresAt) {
    let entry;
    try {
      entry = JSON.stringify({ value, metadata: metadataJsonOf(metadata) && metadata });
    } catch (cause) {
      throw resultUnavailable(cause);
    }
    const record = this.seal(native.fromEntry(entry));
    return { key: this.key, record, ttlMs: msUntil(expiresAt), receipt: systemClock.newToken() };
  }
}

/**
 * A driver's connections keep no process alive, and these callers have no deadline that would.
 * @template T
 * @param {() => Promise<T>} call
 */
async function awaited(call) {
  const keepAlive = systemClock.setTimeout(ignore, LONGEST_CALL_MS);
  try {
    return await call();
  } catch (error) {
    throw translate(error);
  } finally {
    systemClock.clearTimeout(keepAlive);
  }
}

/** @type {<T>(adapter: object, storageKey: string, call: (row: Row) => Promise<T>) => Promise<T>} */
const onRow = (adapter, storageKey, call) =>
  awaited(() => call(new Row(builtInOf(adapter), storageKey)));

/** @param {BuiltIn} builtIn */
async function* storageKeysOf({ driver, sealer }) {
  const limits = { leaseMs: 0, timeoutMs: DEFAULT_PATIENCE_MS };
  for await (const rows of new Backend(driver, systemClock, limits).pages()) {
    yield* rows.flatMap(({ key }) => native.storageKeyOf(sealer.format, key) ?? []);
  }
}

/** The base of the public adapter classes. */
class BuiltInAdapter {
  /** @param {Driver} driver */
  constructor(driver) {
    /** @type {BuiltIn} */
    const builtIn = { driver, sealer: new Sealer(driver.layout), methods: {} };
    const { methods } = builtIn;
    for (const name of ADAPTER_METHODS) methods[name] = Reflect.get(BuiltInAdapter.prototype, name);
    // A hash does not give its key back. A subclass may have a `list` of its own.
    if (driver.listing && driver.layout.naming !== 'hashed' && !('list' in this)) {
      methods.list = storageKeysOf.bind(undefined, builtIn);
      Object.defineProperty(this, 'list', { value: methods.list, writable: true });
    }
    markBuiltIn(this, builtIn);
  }

  /** @type {Methods['reserve']} */
  reserve(storageKey, inFlightExpiresAt, recovery) {
    return onRow(this, storageKey, async (row) => {
      // A store that calls a subclass passes the last two, so that it can give a lost reply back.
      const given = /** @type {Partial<Reserve>} */ (recovery ?? {});
      const { retainMs = 0, replacing, token = systemClock.newToken(), timeoutMs } = given;
      const record = recovery ? row.seal(recovery.note) : BLANK_RESERVATION;
      const leaseMs = msUntil(inFlightExpiresAt);
      const call = { key: row.key, token, record, leaseMs, retainMs, replacing, timeoutMs };
      let held = await row.driver.reserve(call);
      // A caller that knows nothing of recovery expects a lapsed lease to be free.
      if (!recovery && held.state === 'abandoned') {
        held = await row.driver.reserve({ ...call, replacing: held.token });
      }
      if (held.state === 'reserved') {
        return { outcome: 'reserved', token, ...(recovery && { recovered: held.recovered }) };
      }
      const plain = row.unseal(held);
      if (held.state === 'completed') return { outcome: 'completed', ...toEntry(plain) };
      const lapsed = held.state === 'abandoned' && { lapsedToken: held.token };
      return { outcome: 'in_flight', ...(recovery && { note: plain, ...lapsed }) };
    });
  }

  /** @type {Methods['complete']} */
  complete(storageKey, token, value, metadata, expiresAt) {
    return onRow(this, storageKey, async (row) => {
      const save = { ...row.saveOf(value, metadata, expiresAt), token: checked(token) };
      return Boolean(await row.driver.complete(save));
    });
  }

  /** @type {Methods['release']} */
  release(storageKey, token) {
    return onRow(this, storageKey, ({ driver, key }) =>
      driver.release({ key, token: checked(token) }),
    );
  }

  /** @type {Methods['renew']} */
  renew(storageKey, token, inFlightExpiresAt) {
    return onRow(this, storageKey, ({ driver, key }) =>
      driver.renew({ key, token: checked(token), leaseMs: msUntil(inFlightExpiresAt) }),
    );
  }

  /** @type {Methods['saveSteps']} */
  saveSteps(storageKey, token, inFlightExpiresAt, { note, nextToken, retainMs, ifAbandoned }) {
    return onRow(this, storageKey, async (row) => {
      const tokens = { token: checked(token), nextToken: checked(nextToken) };
      const lease = { leaseMs: msUntil(inFlightExpiresAt), retainMs, ifAbandoned };
      const call = { key: row.key, record: row.seal(note), ...tokens, ...lease };
      return Boolean(await row.driver.saveSteps?.(call));
    });
  }

  /** @type {Methods['inspect']} */
  inspect(storageKey) {
    return onRow(this, storageKey, async (row) => {
      const held = await row.driver.read({ key: row.key });
      if (!held) return { state: 'absent' };
      const expiresAt = dateIn(held.remainingMs ?? 0);
      const owner = held.state !== 'completed' && { token: held.token };
      return { state: held.state, expiresAt, ...owner, ...contentOf(held, row.unseal(held)) };
    });
  }

  /** @type {Methods['resolve']} */
  resolve(storageKey, found, value, metadata, expiresAt) {
    /** @type {(content: { note?: string, value?: unknown }) => string} */
    const compared = ({ note, value }) => JSON.stringify([note, value]);
    return onRow(this, storageKey, async (row) => {
      const held = await row.driver.read({ key: row.key });
      if (held?.state !== found.state) return false;
      if (compared(contentOf(held, row.unseal(held))) !== compared(found)) return false;
      const call = { ...row.saveOf(value, metadata, expiresAt), from: held.record };
      return Boolean(await row.driver.resolve?.(call));
    });
  }

  /** @type {Methods['forget']} */
  forget(storageKey) {
    return onRow(this, storageKey, ({ driver, key }) => driver.forget({ key }));
  }

  cleanup() {
    return awaited(() => sweep({ driver: builtInOf(this).driver, clock: systemClock }));
  }
}

/**
 * Undefined if a subclass or a spy has replaced one of the methods, since it must see its calls.
 * @param {object} adapter
 * @param {readonly string[]} names
 */
function unalteredDriver(adapter, names) {
  const { driver, methods } = builtInOf(adapter) ?? {};
  return driver && names.every((it) => Reflect.get(adapter, it) === methods[it])
    ? driver
    : undefined;
}

/** @type {(adapter: StorageAdapter, options: { secret?: Secret }) => Driver} */
function driverFor(adapter, { secret }) {
  const driver = unalteredDriver(adapter, ADAPTER_METHODS);
  if (driver) return driver;
  const inherited = builtInOf(adapter)?.driver;
  if (secret !== undefined && inherited?.layout.secret !== undefined) {
    throw misuse('Option "secret" goes on the store or on an extended adapter, not on both');
  }
  // The store seals for it, so a vault that opens later must not seal again.
  if (secret !== undefined && inherited) inherited.layout.lateSecret = undefined;
  const savesOwnWay = !unalteredDriver(adapter, ['complete']);
  const inheritsResolve = unalteredDriver(adapter, ['resolve']) !== undefined;
  return new CustomDriver(adapter, inherited, savesOwnWay && inheritsResolve);
}

module.exports = {
  ADAPTER_METHODS,
  BuiltInAdapter,
  builtInOf,
  driverFor,
  markBuiltIn,
  unalteredDriver,
};
