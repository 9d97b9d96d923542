'use strict';

const native = require('./native');
const { misuse, translated } = require('./errors');

/** @import { Secret } from '../../index' */

/**
 * How a store names and protects its records.
 * @typedef {object} Layout
 * @property {string} table What sealed cells are bound to.
 * @property {'joined' | 'indexed' | 'bare' | 'hashed'} naming
 * @property {Layout['naming']} [otherNaming] See `underEitherKey`. Default: 'joined'.
 * @property {Secret} [secret]
 * @property {() => Secret | undefined} [lateSecret] Gives one that may arrive after the store is made.
 * @property {boolean} [seal]
 * @property {boolean} [aad]
 * @property {boolean} [fingerprintSeal]
 * @property {boolean} [requireSealed]
 */

/** @typedef {ReturnType<typeof native.createFormat>} Format */

/**
 * The core's handle for a layout. It holds the derived keys.
 * @param {Layout} layout
 * @returns {Format}
 */
function createFormat(layout) {
  const { table, naming, secret = [], requireSealed = false } = layout;
  const { seal = true, aad = true, fingerprintSeal = true } = layout;
  const secrets = [secret].flat().map((each) => Buffer.from(each));
  if (requireSealed && !(secrets.length > 0 && seal && aad)) {
    throw misuse('Option "requireSealed" needs a secret, with "seal" and "aad" left on');
  }
  const options = JSON.stringify({ table, naming, seal, aad, fingerprintSeal, requireSealed });
  try {
    return translated(() => native.createFormat(options, secrets));
  } finally {
    for (const copy of secrets) copy.fill(0);
  }
}

const PLAIN = createFormat({ table: '', naming: 'joined' });

/** A reservation with no fingerprint is the same for every key and secret. */
const BLANK_RESERVATION = native.encodeReservation(PLAIN, '');

/** @param {any} error */
const isUnreadable = (error) => error?.code === 'IDEMPOTENCY_RECORD_UNREADABLE';

/**
 * A store binds a seal to the row's key. On a subclass of a built-in adapter it knows only the
 * storage key, and binds it to that. Each reads what the other wrote.
 * @template T
 * @param {string} key
 * @param {() => string} otherKey
 * @param {(key: string) => T} open
 */
function underEitherKey(key, otherKey, open) {
  try {
    return open(key);
  } catch (error) {
    const other = isUnreadable(error) ? otherKey() : key;
    if (other === key) throw error;
    try {
      return open(other);
    } catch (second) {
      // The first error says what is wrong with the record. The second only says: not this key.
      throw isUnreadable(second) ? error : second;
    }
  }
}

/** A layout's format, which changes once if its secret arrives late. */
class Sealer {
  #layout;
  #format;

  /** @param {Layout} layout */
  constructor(layout) {
    this.#layout = layout;
    this.#format = createFormat(layout);
  }

  #takeLateSecret() {
    const secret = this.#layout.secret === undefined ? this.#layout.lateSecret?.() : undefined;
    if (secret === undefined) return;
    this.#layout = { ...this.#layout, secret };
    this.#format = createFormat(this.#layout);
  }

  get format() {
    this.#takeLateSecret();
    return this.#format;
  }

  get hasSecret() {
    this.#takeLateSecret();
    return this.#layout.secret !== undefined;
  }

  /**
   * This and `unseal` are for an adapter that is called with no store in front of it.
   * @param {string} rowKey
   * @param {string} record
   */
  seal(rowKey, record) {
    return this.hasSecret ? native.transcode(PLAIN, this.format, rowKey, record) : record;
  }

  /**
   * @param {string} rowKey
   * @param {string} storageKey
   * @param {string} record
   */
  unseal(rowKey, storageKey, record) {
    if (!this.hasSecret) return record;
    const open = (/** @type {string} */ key) => native.transcode(this.format, PLAIN, key, record);
    return underEitherKey(rowKey, () => storageKey, open);
  }
}

module.exports = { BLANK_RESERVATION, PLAIN, Sealer, createFormat, isUnreadable, underEitherKey };
