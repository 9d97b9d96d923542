'use strict';

const native = require('../base/native');
const { timedOut } = require('../base/clock');
const { failure } = require('../base/errors');
const { hadNoEffect } = require('../drivers/contract');
const { Breaker } = require('./breaker');
const { GiveBacks } = require('./give-backs');

/** @import { Finding } from '../../native/binding' */
/** @import { Held, Reserved } from '../drivers/contract' */
/** @import { Request } from './engine' */
/** @import { Records, Reservation } from './records' */
/** @import { Writes } from './writes' */

/**
 * One call of `reserve`. It outlives its deadline for as long as the driver holds it.
 * @typedef {object} Attempt
 * @property {Request} request
 * @property {string} key
 * @property {number} leaseMs
 * @property {number} startedAt
 * @property {string | undefined} token Set while the store has a reserve that it has not answered.
 * @property {string | undefined} replacing The token of the owner that it takes over from.
 * @property {boolean} callerGaveUp
 */

const TAKEOVER_ATTEMPTS = 4;

/** @type {() => Finding} */
const inFlight = () => ({ verdict: 'in_flight' });

/**
 * A value with no metadata crosses from the core as its JSON alone.
 * @param {string | Finding} found
 * @returns {Finding}
 */
const asFinding = (found) =>
  typeof found === 'string' ? { verdict: 'value', json: found } : found;

/** Reserves keys through a driver, and sees that one whose caller has left is freed again. */
class Reserver {
  /** Calls that the driver has not answered, those past their deadline included. */
  #pending = 0;
  #clock;
  #records;
  #writes;
  #breaker;
  #owesWarning;

  /**
   * @param {Records} records
   * @param {Writes} writes
   */
  constructor(records, writes) {
    this.#clock = records.clock;
    this.#records = records;
    this.#writes = writes;
    this.#owesWarning = Boolean(records.driver.expectsSecret);
    this.#breaker = new Breaker(records);
    this.giveBacks = new GiveBacks(records.driver, records, () => this.#breaker.noteReply());
  }

  get isIdle() {
    return this.#pending === 0 && this.giveBacks.isIdle;
  }

  /**
   * @param {Request} request
   * @param {string} key
   * @param {number} leaseMs
   * @returns {Promise<Reservation | Finding>}
   */
  reserve(request, key, leaseMs) {
    this.giveBacks.checkRoom();
    this.#breaker.admit();
    /** @type {Attempt} */
    const attempt = {
      request,
      key,
      leaseMs,
      startedAt: this.#clock.date(),
      token: undefined,
      replacing: undefined,
      callerGaveUp: false,
    };
    this.#pending++;
    return new Promise((resolve, reject) => {
      const timer = this.#clock.setTimeout(() => {
        attempt.callerGaveUp = true;
        // It may have landed, and its reply may never come.
        this.#giveBackUnanswered(attempt);
        reject(timedOut());
      }, this.#records.timeoutMs);
      this.#reserve(attempt).then(
        (found) => {
          this.#pending--;
          this.#clock.clearTimeout(timer);
          resolve(found);
        },
        (error) => {
          this.#pending--;
          this.#clock.clearTimeout(timer);
          reject(error);
        },
      );
    });
  }

  /**
   * A request may read before it reserves, so reads pass the breaker too.
   * @param {string} key
   */
  async read(key) {
    const { driver, timeoutMs } = this.#records;
    this.#breaker.admit();
    const reading = driver.read({ key, timeoutMs });
    reading.then(
      () => this.#breaker.noteReply(),
      (error) => this.#breaker.noteFailure(error, true),
    );
    return this.#clock.withDeadline(reading, timeoutMs);
  }

  /**
   * @param {Attempt} attempt
   * @returns {Promise<Reservation | Finding>}
   */
  async #reserve(attempt) {
    const { request, key, leaseMs } = attempt;
    const { ttlMs: retainMs } = request;
    const { driver, timeoutMs } = this.#records;
    // What this process still owes the key must land first: an answer, so that the key is not
    // taken over, and a release, so that it is not taken for abandoned.
    try {
      const writing = this.#writes.hurryKey(key);
      if (writing) await writing;
      const freeing = this.giveBacks.beforeReserve(key);
      if (freeing) await freeing;
    } catch (error) {
      this.#breaker.noteFailure(error, true);
      throw error;
    }
    const own = this.#records.encodeReservation(request, key, attempt.startedAt);

    let record = own;
    for (let tries = 0; tries < TAKEOVER_ATTEMPTS && !attempt.callerGaveUp; tries++) {
      const token = (attempt.token = this.#records.newToken());
      const { replacing } = attempt;
      const leaseEndsAt = this.#clock.now() + leaseMs;
      let held;
      try {
        const call = { key, token, record, leaseMs, retainMs, replacing, timeoutMs };
        held = await driver.reserve(call);
      } catch (error) {
        this.#afterFailure(attempt, error);
        throw error;
      }
      this.#breaker.noteReply();
      attempt.token = undefined;
      if (held.state === 'reserved') return this.#accept(attempt, held, token, leaseEndsAt);
      if (attempt.callerGaveUp) this.giveBacks.cancel({ key, token });

      const found = this.#judge(attempt, held);
      if (found.verdict === 'in_flight') found.leaseLeftMs ??= held.remainingMs;
      if (held.state !== 'abandoned') return found;
      if (this.#writes.hasUnsavedAnswer(key, held.token)) break;
      attempt.replacing = held.token;
      record = this.#records.encodeTakeover(request, key, held.record) ?? own;
    }
    return inFlight();
  }

  /**
   * @param {Attempt} attempt
   * @param {Held} held
   */
  #judge({ request, key }, { state, record }) {
    const records = this.#records;
    const mode = records.modeOf(request);
    const judge = (/** @type {string} */ boundTo) =>
      native.judge(
        records.format,
        boundTo,
        record,
        state === 'abandoned',
        request.fingerprint,
        mode,
        this.#clock.date(),
      );
    return asFinding(records.open(request, key, judge));
  }

  /**
   * @param {Attempt} attempt
   * @param {Reserved} reserved
   * @param {string} sentToken
   * @param {number} leaseEndsAt
   * @returns {Reservation | Finding}
   */
  #accept(attempt, reserved, sentToken, leaseEndsAt) {
    const { request, key, startedAt, replacing, callerGaveUp } = attempt;
    const { token = sentToken, recovered } = reserved;
    const mayBeTakeover = recovered !== false && !this.#records.takesOver;
    if (callerGaveUp || mayBeTakeover) {
      this.giveBacks.add({ key, token, restoring: replacing }, request.ttlMs, true);
      if (callerGaveUp) return inFlight();
      throw failure("the adapter's reserve() did not say that the key is new", 'ADAPTER_REPLY');
    }
    if (this.#owesWarning && !this.#records.hasSecret)
      request.events.alert('idempotency.plaintext_fallback');
    this.#owesWarning = false;
    return {
      verdict: 'reserved',
      request,
      rowKey: key,
      token,
      recovered: recovered === true,
      replaced: replacing,
      startedAt,
      leaseEndsAt,
    };
  }

  /**
   * @param {Attempt} attempt
   * @param {unknown} error
   */
  #afterFailure(attempt, error) {
    const isOver = hadNoEffect(error) || Boolean(this.#records.driver.issuesTokens);
    this.#breaker.noteFailure(error, isOver);
    if (isOver) this.giveBacks.cancel({ key: attempt.key, token: String(attempt.token) });
    else this.#giveBackUnanswered(attempt);
    this.#records.sweepIfFull(error);
  }

  /** @param {Attempt} attempt */
  #giveBackUnanswered({ request, key, token, replacing }) {
    if (token === undefined || this.#records.driver.issuesTokens) return;
    this.giveBacks.add({ key, token, restoring: replacing }, request.ttlMs, false);
  }
}

module.exports = { Reserver, asFinding };
