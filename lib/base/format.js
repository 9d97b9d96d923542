'use strict';

const native = require('./native');
const { misuse, translated } = require('./errors');

/** @import { Secret } from '../../index' */

/**
 * How a store names and protects its records.
 * @typedef {object} Layout
 * @property {string} table What sealed cells are bound to.
 * @property {'joined' | 'indexed' | 'partition' | 'bare' | 'hashed'} naming
 * @property {Layout['naming']} [otherNaming] See `src/record/format.rs`. Default: 'joined'.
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
  const { table, naming, otherNaming = 'joined', secret = [], requireSealed = false } = layout;
  const { seal = true, aad = true, fingerprintSeal = true } = layout;
  const secrets = [secret].flat().map((each) => Buffer.from(each));
  if (requireSealed && !(secrets.length > 0 && seal && aad)) {
    throw misuse('Option "requireSealed" needs a secret, with "seal" and "aad" left on');
  }
  const options = JSON.stringify({
    table,
    naming,
    otherNaming,
    seal,
    aad,
    fingerprintSeal,
    requireSealed,
  });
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
}

module.exports = { BLANK_RESERVATION, PLAIN, Sealer, createFormat, isUnreadable };
