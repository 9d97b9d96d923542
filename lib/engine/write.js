'use strict';

const { performance } = require('node:perf_hooks');
const { clearTimeout, setTimeout } = require('node:timers');
const { reasonOf } = require('../base/errors');
const { BLANK_RESERVATION } = require('../base/format');
const { timedOut, widened } = require('../base/deadline');

/** @import { Complete, Release } from '../drivers/contract' */
/** @import { Claim } from './claim' */
/** @import { Writes } from './writes' */

/** A caller waits for this many attempts. Later ones are in the background. */
const AWAITED_ATTEMPTS = 3;
const LONGEST_PAUSE_MS = 1000;

/** One save or release, sent until the store answers. */
class Write {
  #attempts = 0;
  #unanswered = 0;
  #hasSecondTry = true;
  #isSending = false;
  #isSettled = false;
  #startedAt = performance.now();
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  /** @type {Array<() => void>} */
  #afterAttempt = [];
  /** @type {((outcome: boolean | Error) => void) | undefined} */
  #caller;
  #writes;

  /**
   * @param {Writes} writes
   * @param {Claim} claim
   * @param {Complete | Release} op
   * @param {(outcome: boolean | Error) => void} [caller]
   */
  constructor(writes, claim, op, caller) {
    this.#writes = writes;
    this.claim = claim;
    this.op = op;
    this.#caller = caller;
    /** Whether it undoes a reservation that no handler ever had. */
    this.isGiveBack = caller === undefined;
  }

  send() {
    const attempt = ++this.#attempts;
    const fail = (/** @type {unknown} */ error) => {
      if (attempt === this.#attempts && this.#isSending) this.#fail(error);
    };
    const { driver, timeoutMs } = this.#writes;
    const waitMs = this.#caller
      ? timeoutMs - (attempt > 1 ? this.#age() : 0)
      : widened(timeoutMs, this.#unanswered);
    this.#unanswered++;
    this.#isSending = true;
    this.#setTimer(() => fail(timedOut()), waitMs);
    // An attempt that timed out can still succeed.
    driver.run(this.op, true).then(
      (/** @type {unknown} */ done) => {
        this.#unanswered--;
        if (this.#isSettled) return;
        if (done) this.#end(true);
        else this.#afterRefusal().catch(fail);
      },
      (/** @type {unknown} */ error) => {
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
    if (!this.#isSending) this.send();
    return new Promise((resolve) => this.#afterAttempt.push(resolve));
  }

  #age() {
    return performance.now() - this.#startedAt;
  }

  /**
   * @param {() => void} action
   * @param {number} ms
   */
  #setTimer(action, ms) {
    clearTimeout(this.#timer);
    this.#timer = setTimeout(action, Math.max(1, ms));
    if (!this.#caller) this.#timer.unref();
  }

  /** The token does not own the key. While its lease is live, that is no takeover. */
  async #afterRefusal() {
    const { claim, op } = this;
    const { driver, timeoutMs } = this.#writes;
    const leaseMs = Math.floor(claim.leaseEndsAt - performance.now());
    if (this.isGiveBack && this.#hasSecondTry && !driver.issuesTokens) {
      // The reservation that it undoes may still be on its way.
      this.#hasSecondTry = false;
      this.#endAttempt();
      return this.#setTimer(() => this.send(), timeoutMs);
    }
    if (leaseMs <= 0) return this.#end(false);
    // An earlier copy got through unanswered.
    if (op.op === 'release' || !driver.hasReceipts) {
      return this.#end(op.op === 'release' || this.#attempts > 1);
    }
    if (!this.#hasSecondTry) return this.#end(false);
    // The store lost the reservation, as in a restart. The answer can still stop a second run.
    const reservation = { record: BLANK_RESERVATION, leaseMs, retainMs: op.ttlMs };
    await driver.run({ op: 'reserve', key: op.key, token: op.token, ...reservation }, true);
    this.#hasSecondTry = false;
    if (!this.#isSettled) this.send();
  }

  /** @param {unknown} cause */
  #fail(cause) {
    const error = cause instanceof Error ? cause : Object.assign(new Error(), cause);
    const { claim } = this;
    const longestMs = Math.max(LONGEST_PAUSE_MS, this.isGiveBack ? this.#age() / 10 : 0);
    const pauseMs = Math.min(5 * 4 ** (this.#attempts - 1), longestMs);
    const goesOn = this.#age() < claim.ttlMs && this.#writes.remember(this);
    const isLate = this.#age() + pauseMs >= this.#writes.timeoutMs;
    if (this.#attempts === 1)
      claim.events.emit('idempotency.store_failure', claim, reasonOf(error));
    if (this.#caller && (this.#attempts >= AWAITED_ATTEMPTS || isLate || !goesOn)) {
      if (this.op.op === 'complete') {
        claim.events.alert('idempotency.save_failed', claim, reasonOf(error));
      }
      this.#caller(error);
      this.#caller = undefined;
    }
    if (!goesOn) return this.#end(undefined);
    this.#endAttempt();
    this.#setTimer(() => this.send(), pauseMs);
  }

  /** @param {boolean | undefined} done Undefined if the store never answered. */
  #end(done) {
    this.#isSettled = true;
    clearTimeout(this.#timer);
    this.#writes.finish(this, done);
    this.#caller?.(done === true);
    this.#endAttempt();
  }

  #endAttempt() {
    this.#isSending = false;
    while (this.#afterAttempt.length > 0) this.#afterAttempt.pop()?.();
  }
}

module.exports = { Write };
