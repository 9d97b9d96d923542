'use strict';

const { timedOut } = require('../base/clock');
const { doubled } = require('../base/deadline');
const { reasonOf } = require('../base/errors');
const { BLANK_RESERVATION } = require('../base/format');
const { detached } = require('../base/tracing');
const { RefusedAnswer } = require('./refused-answer');

/** @import { Timer } from '../base/clock' */
/** @import { Complete, Release } from '../drivers/contract' */
/** @import { Reservation, Written } from './records' */
/** @import { Writes } from './writes' */

/** A caller waits for this many attempts. Later ones are in the background. */
const AWAITED_ATTEMPTS = 3;
const LONGEST_PAUSE_MS = 1000;

/**
 * @param {Complete | Release} call
 * @returns {call is Complete}
 */
const isSave = (call) => 'record' in call;

/** One save or release, sent until the store answers. */
class Write {
  #attempts = 0;
  /** Attempts that the driver still holds. */
  #unanswered = 0;
  /** Attempts that ran out of time. The next one gets longer, in case the store is only slow. */
  #timeouts = 0;
  #hasReservedAgain = false;
  #isSending = false;
  #hasEnded = false;
  #startedAt;
  #clock;
  /** @type {Timer | undefined} */
  #timer;
  /** @type {Array<() => void> | undefined} */
  #afterAttempt;
  /** @type {RefusedAnswer | undefined} */
  #refusedAnswer;
  /** @type {((outcome: Written) => void) | undefined} Undefined once the caller has its outcome. */
  #caller;
  #writes;
  #reservation;
  #onEnd;

  /**
   * @param {Writes} writes
   * @param {Reservation} reservation
   * @param {Complete | Release} call
   * @param {(isRefused: boolean) => void} onEnd
   * @param {(outcome: Written) => void} caller
   */
  constructor(writes, reservation, call, onEnd, caller) {
    this.#clock = writes.records.clock;
    this.#startedAt = this.#clock.now();
    this.#writes = writes;
    this.#reservation = reservation;
    this.call = call;
    this.isSave = isSave(call);
    this.#onEnd = onEnd;
    this.#caller = caller;
  }

  send() {
    const attempt = ++this.#attempts;
    let hasFailed = false;
    const fail = (/** @type {unknown} */ error) => {
      if (hasFailed || this.#hasEnded || attempt !== this.#attempts) return;
      hasFailed = true;
      this.#fail(error);
    };
    const { driver } = this.#writes.records;
    const timeoutMs = this.#timeoutOf(attempt);
    const call = attempt === 1 ? this.call : { ...this.call, timeoutMs };
    this.#unanswered++;
    this.#isSending = true;
    this.#setTimer(() => fail(timedOut()), timeoutMs);
    // An attempt that timed out can still succeed.
    (isSave(call) ? driver.complete(call) : driver.release(call)).then(
      (isOwner) => {
        this.#unanswered--;
        if (this.#hasEnded) return;
        if (isOwner) this.#end(true);
        else this.#afterRefusal().catch(fail);
      },
      (error) => {
        this.#unanswered--;
        fail(error);
      },
    );
  }

  /**
   * Skips the pause, and resolves when that attempt ends.
   * @returns {Promise<void>}
   */
  hurry() {
    if (!this.#isSending) detached(() => this.send())();
    return new Promise((resolve) => (this.#afterAttempt ??= []).push(resolve));
  }

  /** @param {number} attempt */
  #timeoutOf(attempt) {
    const { timeoutMs } = this.#writes.records;
    if (this.#caller) return attempt > 1 ? Math.max(1, timeoutMs - this.#age()) : timeoutMs;
    return doubled(timeoutMs, Math.max(this.#unanswered, Math.min(this.#timeouts, 4)));
  }

  #age() {
    return this.#clock.now() - this.#startedAt;
  }

  /**
   * @param {() => void} action
   * @param {number} ms
   */
  #setTimer(action, ms) {
    this.#clock.clearTimeout(this.#timer);
    this.#timer = this.#clock.setTimeout(action, ms);
    if (!this.#caller) this.#timer.unref();
  }

  /** The store says that the token does not own the key. */
  async #afterRefusal() {
    const { call } = this;
    const { driver, timeoutMs } = this.#writes.records;
    const leaseMs = Math.floor(this.#reservation.leaseEndsAt - this.#clock.now());
    if (leaseMs <= 0) return this.#end(false);
    // The lease is live, so nobody took over. An earlier attempt may have landed unanswered.
    if (!isSave(call)) return this.#end(true);
    if (!driver.hasReceipts) return this.#end(this.#attempts > 1);
    if (this.#hasReservedAgain) return this.#end(false);
    // The store lost the reservation, as in a restart. The answer can still stop a second run.
    const { key, token, ttlMs: retainMs } = call;
    await driver.reserve({ key, token, record: BLANK_RESERVATION, leaseMs, retainMs, timeoutMs });
    this.#hasReservedAgain = true;
    if (!this.#hasEnded) this.send();
  }

  /** @param {unknown} cause */
  async #fail(cause) {
    const error = cause instanceof Error ? cause : Object.assign(new Error(), cause);
    const { records } = this.#writes;
    const { request } = this.#reservation;
    const reason = reasonOf(error);
    if (reason === 'TIMEOUT') this.#timeouts++;
    if (this.#attempts === 1) request.events.emit('idempotency.store_failure', request, reason);
    this.#writes.noteRetry(this);
    records.sweepIfFull(error);

    if (this.isSave) this.#refusedAnswer ??= new RefusedAnswer(records, this.#reservation);
    if (this.#refusedAnswer?.isLikely(error)) {
      if (await this.#refusedAnswer.saveAsLost(error, this.#timeoutOf(this.#attempts + 1))) {
        if (this.#caller && !this.#hasEnded) this.#reportFailedSave(reason);
        return this.#end(true);
      }
      if (this.#hasEnded) return;
    }
    this.#retryLater(error);
  }

  /** @param {Error} error */
  #retryLater(error) {
    const pauseMs = Math.min(5 * 4 ** (this.#attempts - 1), LONGEST_PAUSE_MS);
    const goesOn = this.#age() < this.#reservation.request.ttlMs;
    const isLate = this.#age() + pauseMs >= this.#writes.records.timeoutMs;
    if (this.#caller && (this.#attempts >= AWAITED_ATTEMPTS || isLate || !goesOn)) {
      if (this.isSave) this.#reportFailedSave(reasonOf(error));
      this.#caller(error);
      this.#caller = undefined;
    }
    if (!goesOn) return this.#end(undefined);
    this.#endAttempt();
    this.#setTimer(() => this.send(), pauseMs);
  }

  /** @param {string} reason */
  #reportFailedSave(reason) {
    const { request } = this.#reservation;
    request.events.alert('idempotency.save_failed', request, reason);
  }

  /** @param {boolean | undefined} isOwner Undefined if the store never answered. */
  #end(isOwner) {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    this.#clock.clearTimeout(this.#timer);
    this.#writes.noteEnd(this);
    this.#onEnd(isOwner === false);
    this.#caller?.(isOwner === true);
    this.#endAttempt();
  }

  #endAttempt() {
    this.#isSending = false;
    for (const resolve of this.#afterAttempt?.splice(0) ?? []) resolve();
  }
}

module.exports = { Write };
