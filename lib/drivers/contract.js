'use strict';

// A driver moves records and makes each transition atomic. It never looks inside a record.
// `src/store/mod.rs` has the same calls, for the stores that are written in Rust.

const { randomBytes } = require('node:crypto');
const { failure } = require('../base/errors');

/** @import { EventListener } from '../../index' */
/** @import { Layout } from '../base/format' */

/**
 * `replacing` is the token of an abandoned reservation to take over. A `receipt` marks one save,
 * so that the store knows it when it is sent again.
 * @typedef {{ op: 'reserve', key: string, token: string, record: string, leaseMs: number,
 *   retainMs: number, replacing?: string }} Reserve
 * @typedef {{ op: 'complete', key: string, token: string, record: string, ttlMs: number,
 *   receipt: string }} Complete
 * @typedef {{ op: 'release', key: string, token: string }} Release
 * @typedef {{ op: 'renew', key: string, token: string, leaseMs: number }} Renew
 * @typedef {{ op: 'replace', key: string, from: string, to: string }} Replace
 * @typedef {Reserve | Complete | Release | Renew | Replace
 *   | { op: 'read', key: string }
 *   | { op: 'forget', key: string }
 *   | { op: 'put', key: string, record: string, ttlMs: number }
 *   | { op: 'sweep', limit: number }
 *   | { op: 'scan', after: string, limit: number }} Op
 */

/**
 * What a key holds. `remainingMs` counts to the end of a live lease, or else to expiry.
 * @typedef {{ state: 'in_flight', record: string, remainingMs?: number }
 *   | { state: 'abandoned', record: string, remainingMs?: number, token: string }
 *   | { state: 'completed', record: string, remainingMs?: number, receipt?: string }} Held
 * @typedef {{ state: 'reserved', recovered: boolean, token?: string }} Reserved
 * @typedef {{ key: string, record: string }} Row
 */

/**
 * @typedef {object} Driver
 * @property {Layout} layout
 * @property {(op: Op, isTimed?: boolean) => any} run Gives the reply, or a promise of it.
 *   `reserve` gives `Reserved` or `Held`, `read` gives `Held` or null, `sweep` a count, `scan` rows,
 *   and the rest a flag. If `isTimed`, the caller decides whether the wait keeps the process alive.
 * @property {boolean} [hasReceipts] Whether a save that is sent again gets the same reply.
 * @property {{ renew?: boolean, recovery?: boolean }} [lacks]
 * @property {boolean} [issuesTokens] Whether `reserve` ignores the token it is given.
 * @property {boolean} [expectsSecret] Whether storing plain text deserves a warning.
 * @property {boolean} [holdsTenantRecords] Whether `tenant-idempotency` may have written here.
 * @property {number} [sweepBatch] Set if expired records stay until they are swept.
 * @property {() => Promise<number>} [cleanup] In place of sweeping.
 * @property {boolean} [wantsCleanup] Whether `cleanup` is to be called now and then.
 * @property {() => AsyncIterable<Row[]>} [pages] Every live record, for resealing.
 * @property {() => Promise<void>} [close]
 * @property {EventListener} [onEvent]
 * @property {number} [ttlMs]
 */

const BUILT_IN = Symbol('oncekey.builtIn');
const PAGE_ROWS = 100;

/**
 * Lets a store call `driver` in place of the methods that `original` has.
 * @param {object} adapter
 * @param {Driver} driver
 * @param {object} original
 */
function attachDriver(adapter, driver, original) {
  Object.defineProperty(adapter, BUILT_IN, { value: { driver, original } });
}

/**
 * @param {any} adapter
 * @returns {Driver | undefined}
 */
const attachedDriver = (adapter) => adapter[BUILT_IN]?.driver;

/**
 * A subclass or a spy that replaces a method must see its calls.
 * @param {any} adapter
 * @param {string[]} methods
 */
function unalteredDriver(adapter, methods) {
  const isOriginal = (/** @type {string} */ name) =>
    adapter[name] === adapter[BUILT_IN].original[name];
  return adapter[BUILT_IN] && methods.every(isOriginal) ? attachedDriver(adapter) : undefined;
}

/**
 * Pages through a store that can list its keys in order.
 * @param {Driver} driver
 * @returns {AsyncIterable<Row[]>}
 */
async function* pagesByKey(driver) {
  for (let after = ''; ;) {
    /** @type {Row[]} */
    const rows = await driver.run({ op: 'scan', after, limit: PAGE_ROWS });
    if (rows.length === 0) return;
    yield rows;
    after = rows[rows.length - 1].key;
  }
}

/**
 * A reservation whose lease and retention expire together, as `Held`.
 * @param {string} record
 * @param {string} token
 * @param {number} retainMs
 * @param {number} remainingMs
 * @returns {Held}
 */
function heldReservation(record, token, retainMs, remainingMs) {
  return remainingMs > retainMs
    ? { state: 'in_flight', record, remainingMs: remainingMs - retainMs }
    : { state: 'abandoned', record, remainingMs, token };
}

/**
 * A reply of the core, with a failure as an `Error`.
 * @param {any} reply
 */
const fromCore = (reply) => (reply?.failure ? failure(reply.failure, reply.code) : reply);

/** Drivers count in milliseconds from now, and the public API in dates. */
const dateIn = (/** @type {number} */ ms) => new Date(Date.now() + ms);

const tokenPrefix = randomBytes(12).toString('base64url');
let tokensIssued = 0;

/** Unique across processes. Tokens fence off late owners; they are not secrets. */
const newToken = () => tokenPrefix + (tokensIssued++).toString(36);

module.exports = {
  PAGE_ROWS,
  attachDriver,
  attachedDriver,
  dateIn,
  fromCore,
  heldReservation,
  newToken,
  pagesByKey,
  unalteredDriver,
};
