'use strict';

const { performance } = require('node:perf_hooks');
const native = require('../base/native');
const { dateIn, newToken } = require('../drivers/contract');
const { failure, resultUnavailable } = require('../base/errors');
const { ignore } = require('../base/events');
const { BLANK_RESERVATION, createFormat } = require('../base/format');
const { TAKES_OVER } = require('./claim');
const { widened, withDeadline } = require('../base/deadline');
const { reseal } = require('./reseal');
const { Sweeper, sweep } = require('./sweeper');
const { Writes } = require('./writes');

/** @import { Finding } from '../../native/binding' */
/** @import { Inspection } from '../../index' */
/** @import { Complete, Driver, Held, Op, Release, Reserved } from '../drivers/contract' */
/** @import { Layout } from '../base/format' */
/** @import { Claim } from './claim' */

/**
 * A boolean if the key is now reserved, saying whether it was recovered. A string is the JSON of
 * a value with no metadata.
 * @typedef {boolean | string | Finding} Found
 */

/**
 * Whether the token owned its key, or the error if the write goes on in the background.
 * @typedef {boolean | Error} Written
 */

/**
 * A value's JSON with its metadata, a response's bytes with its headers, or no body if the answer
 * is lost. An `error` says why a value is lost.
 * @typedef {{ body?: string | Uint8Array, head?: string, status: number, error?: Error }} Answer
 */

/**
 * @typedef {object} BackendOptions
 * @property {Layout} layout
 * @property {number} leaseMs
 * @property {number} timeoutMs
 * @property {(claim: Claim, isFenced: boolean) => void} onEnd Called once a write has its reply.
 */

/** @type {Answer} The work ran, and its answer is lost. */
const UNAVAILABLE = { body: undefined, head: undefined, status: 0 };

/** @type {Finding} */
const IN_FLIGHT = { verdict: 'in_flight' };
const TAKEOVER_ATTEMPTS = 4;

/** Joins the core, which knows what records mean, to a driver, which moves them. */
class Backend {
  #layout;
  #timeoutMs;
  #writes;
  #sweeper;
  #owesWarning;

  /**
   * @param {Driver} driver
   * @param {BackendOptions} options
   */
  constructor(driver, { layout, leaseMs, timeoutMs, onEnd }) {
    this.driver = driver;
    this.leaseMs = leaseMs;
    this.onEnd = onEnd;
    this.format = createFormat(layout);
    this.#layout = layout;
    this.#timeoutMs = timeoutMs;
    this.#writes = new Writes(driver, timeoutMs, onEnd);
    const needsSweeping = driver.sweepBatch || driver.wantsCleanup;
    this.#sweeper = needsSweeping ? new Sweeper(() => this.cleanup(true)) : undefined;
    this.#owesWarning = driver.expectsSecret && layout.secret === undefined;
  }

  /**
   * @param {Op} op
   * @param {boolean} [isBackground]
   * @returns {Promise<any>}
   */
  call(op, isBackground, timeoutMs = this.#timeoutMs) {
    return withDeadline(Promise.resolve(this.driver.run(op, true)), timeoutMs, isBackground);
  }

  /** @param {Claim} claim */
  rowKeyOf(claim) {
    return (claim.rowKey ||= native.rowKey(this.format, claim.scope, claim.key));
  }

  /**
   * @param {Claim} claim
   * @returns {Found | Promise<Found>}
   */
  acquire(claim) {
    this.rowKeyOf(claim);
    return withDeadline(this.#reserve(claim), this.#timeoutMs).catch((error) => {
      claim.isUnwanted = true;
      throw error;
    });
  }

  /**
   * @param {Claim} claim
   * @returns {Promise<Found>}
   */
  async #reserve(claim) {
    const { rowKey: key, fingerprint, mode, ttlMs: retainMs } = claim;
    const { format, leaseMs } = this;
    // An answer that this process still holds must get there before anyone takes its key over.
    const unsettled = this.#writes.retriedFor(key)?.filter((it, at) => at === 0 || !it.isGiveBack);
    if (unsettled) await Promise.all(unsettled.map((write) => write.hurry()));
    const record = fingerprint
      ? native.encodeReservation(format, key, fingerprint)
      : BLANK_RESERVATION;

    /** @type {string | undefined} */
    let replacing;
    for (let attempt = 0; attempt < TAKEOVER_ATTEMPTS && !claim.isUnwanted; attempt++) {
      const token = (claim.token = newToken());
      claim.leaseEndsAt = performance.now() + leaseMs;
      /** @type {Reserved | Held} */
      let held;
      try {
        const op = { op: 'reserve', key, token, record, leaseMs, retainMs, replacing };
        held = await this.driver.run(/** @type {Op} */ (op));
      } catch (error) {
        // It may have reached the store all the same.
        const wasRefused = Object(error).code === 'IDEMPOTENCY_RECORD_UNREADABLE';
        if (!this.driver.issuesTokens && !wasRefused) this.#giveBack(claim);
        throw error;
      }
      if (held.state === 'reserved') return this.#accept(claim, held);
      const isLapsed = held.state === 'abandoned';
      const found = native.judge(format, key, held.record, isLapsed, fingerprint, mode);
      if (held.state !== 'abandoned') return found;
      if (this.#hasUnsavedAnswer(key, held.token)) break;
      replacing = held.token;
    }
    return IN_FLIGHT;
  }

  /**
   * @param {Claim} claim
   * @param {Reserved} reserved
   * @returns {Found}
   */
  #accept(claim, { token, recovered }) {
    claim.token = token ?? claim.token;
    if (claim.isUnwanted) {
      this.#giveBack(claim);
      return IN_FLIGHT;
    }
    if (recovered !== false && !(claim.mode & TAKES_OVER)) {
      this.#giveBack(claim);
      throw failure("the adapter's reserve() did not say that the key is new", 'ADAPTER_REPLY');
    }
    if (this.#owesWarning) claim.events.alert('idempotency.plaintext_fallback');
    this.#owesWarning = false;
    return recovered === true;
  }

  /** @param {Claim} claim */
  #giveBack(claim) {
    claim.isUnwanted = true;
    this.#writes.sendInBackground(claim, this.#releaseOf(claim));
  }

  /**
   * @param {string} key
   * @param {string | number} token
   */
  #hasUnsavedAnswer(key, token) {
    return this.#writes
      .retriedFor(key)
      ?.some(({ op }) => op.op === 'complete' && op.token === token);
  }

  /**
   * @param {Claim} claim
   * @returns {Release}
   */
  #releaseOf(claim) {
    return { op: 'release', key: this.rowKeyOf(claim), token: String(claim.token) };
  }

  /**
   * An answer that cannot be encoded is saved as lost, and is given an `error`.
   * @param {Claim} claim
   * @param {Answer} answer
   * @returns {Complete}
   */
  prepareSave(claim, answer) {
    const { fingerprint, ttlMs } = claim;
    const key = this.rowKeyOf(claim);
    const encode = (/** @type {Answer} */ { body, head, status }) =>
      native.encodeAnswer(this.format, key, fingerprint, body, head, status);
    let record;
    try {
      record = encode(answer);
    } catch (cause) {
      record = encode(UNAVAILABLE);
      answer.error = resultUnavailable(cause);
    }
    this.#sweeper?.expect(ttlMs);
    return { op: 'complete', key, token: String(claim.token), record, ttlMs, receipt: newToken() };
  }

  /**
   * @param {Claim} claim
   * @param {Answer} answer
   * @returns {Written | Promise<Written>}
   */
  save(claim, answer) {
    return this.#writes.send(claim, this.prepareSave(claim, answer));
  }

  /**
   * @param {Claim} claim
   * @returns {Written | Promise<Written>}
   */
  release(claim) {
    const op = this.#releaseOf(claim);
    // Work that succeeded never frees its key, even if its caller takes a failed save for failure.
    return this.#hasUnsavedAnswer(op.key, op.token) ? false : this.#writes.send(claim, op);
  }

  /**
   * @param {Claim} claim
   * @param {number} leaseMs
   * @param {boolean} [isBackground]
   */
  async renew(claim, leaseMs, isBackground) {
    const { key, token } = this.#releaseOf(claim);
    const timeoutMs = widened(this.#timeoutMs, claim.unansweredRenewals);
    return Boolean(await this.call({ op: 'renew', key, token, leaseMs }, isBackground, timeoutMs));
  }

  /**
   * @param {Claim} claim
   * @returns {Promise<Held | null>}
   */
  read(claim) {
    return this.call({ op: 'read', key: this.rowKeyOf(claim) });
  }

  /**
   * @param {Claim} claim
   * @returns {Promise<Inspection>}
   */
  async inspect(claim) {
    const held = await this.read(claim);
    if (!held) return { state: 'absent' };
    const isLost =
      held.state === 'completed' && native.isUnavailable(this.format, claim.rowKey, held.record);
    const state = isLost ? 'unavailable' : held.state;
    const { remainingMs = -1 } = held;
    return remainingMs < 0 ? { state } : { state, expiresAt: dateIn(remainingMs) };
  }

  /** @param {Claim} claim */
  async forget(claim) {
    return Boolean(await this.call({ op: 'forget', key: this.rowKeyOf(claim) }));
  }

  /** @param {boolean} [isBackground] */
  cleanup(isBackground) {
    return sweep(this.driver, (op) => this.call(op, isBackground));
  }

  reseal() {
    return reseal(this.#layout, this.format, this.driver, (call) =>
      withDeadline(call, this.#timeoutMs),
    );
  }

  async close() {
    this.#sweeper?.stop();
    const closing = this.#writes.close().then(() => this.driver.close?.());
    await withDeadline(closing, this.#timeoutMs).catch(ignore);
    return { unsaved: this.#writes.unsaved };
  }
}

module.exports = { Backend, UNAVAILABLE };
