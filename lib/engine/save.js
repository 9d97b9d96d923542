'use strict';

const { BLANK_RESERVATION } = require('../base/format');
const { isRefusal } = require('../drivers/client-errors');
const { UNAVAILABLE } = require('./records');
const { AWAITED_ATTEMPTS } = require('./retry');

/** @import { Complete } from '../drivers/contract' */
/** @import { Reservation } from './reserver' */
/** @import { Writer } from './writer' */

const TRIALS_NEEDED = 2;
const TRIAL_TTL_MS = 1000;

/**
 * The attempts to save one answer. A healthy store may never take it, for its encoding, its size or
 * a constraint, and the key would then run again after a restart. So once the store has turned it
 * down twice, the key is saved as result-unavailable, and the answer is tried in place of that.
 */
class Save {
  #attempts = 0;
  /** How many trial records in a row the store has taken, each between two refusals. */
  #trials = 0;
  /** @type {Complete | undefined} The save as result-unavailable, once that has been sent. */
  #placeholder;
  /** @type {unknown} */
  #refusal;
  #writer;
  #reservation;
  #call;

  /**
   * @param {Writer} writer
   * @param {Reservation} reservation
   * @param {Complete} call
   */
  constructor(writer, reservation, call) {
    this.#writer = writer;
    this.#reservation = reservation;
    this.#call = call;
  }

  /**
   * Gives whether the run still owned its key.
   * @param {number} timeoutMs
   */
  async attempt(timeoutMs) {
    const call = this.#attempts++ === 0 ? this.#call : { ...this.#call, timeoutMs };
    try {
      if (await this.#writer.complete(this.#reservation, call)) return true;
      if (!this.#placeholder) return await this.#afterFence(call);
    } catch (error) {
      if (!(await this.#isForAnswer(error, timeoutMs))) throw error;
      this.#refusal = error;
    }
    return this.#savePlaceholder(call);
  }

  /** @param {Complete} call That of the answer. */
  async #savePlaceholder(call) {
    const { backend, records } = this.#writer;
    const { driver } = backend;
    this.#placeholder ??= records.saveOf(this.#reservation, UNAVAILABLE);
    const placeholder = { ...this.#placeholder, timeoutMs: call.timeoutMs };
    if (!(await this.#writer.complete(this.#reservation, placeholder))) {
      // The token owns nothing, so this only asks whether the answer landed and lost its reply.
      const asking =
        driver.hasReceipts && driver.complete({ ...placeholder, receipt: call.receipt });
      if (await asking) return true;
      if (!(await this.#afterFence(placeholder))) return false;
    }
    await this.#writer.replace(this.#reservation, placeholder.record, call, this.#refusal);
    return true;
  }

  /**
   * The store says that the token does not own the key. Gives whether the save stands all the same.
   * @param {Complete} call
   */
  async #afterFence(call) {
    const { clock, driver } = this.#writer.backend;
    const leaseMs = Math.floor(this.#reservation.leaseEndsAt - clock.now());
    if (leaseMs <= 0) return false;
    // The lease is live, so nobody took over. An earlier attempt may have landed unanswered.
    if (!driver.hasReceipts) return this.#attempts > 1;
    // The store lost the reservation, as in a restart. The answer can still stop a second run.
    const { key, token, ttlMs: retainMs, timeoutMs } = call;
    await driver.reserve({ key, token, record: BLANK_RESERVATION, leaseMs, retainMs, timeoutMs });
    return Boolean(await driver.complete(call));
  }

  /**
   * Whether to blame the answer for this failure. Where the store cannot replace a record, a wrong
   * guess would lose the answer, so it must first show that it takes others.
   * @param {unknown} error
   * @param {number} timeoutMs
   */
  async #isForAnswer(error, timeoutMs) {
    if (this.#attempts === 1 || !isRefusal(error)) return false;
    const { resolve, lacks } = this.#writer.backend.driver;
    if (resolve && !lacks?.sureReplace) return true;
    if (this.#attempts <= AWAITED_ATTEMPTS) return false;
    const trials = this.#trials;
    this.#trials = 0;
    if (trials === TRIALS_NEEDED) return true;
    if (await this.#saveTrialRecord(timeoutMs).catch(() => false)) this.#trials = trials + 1;
    return false;
  }

  /** @param {number} timeoutMs */
  async #saveTrialRecord(timeoutMs) {
    const { backend, records } = this.#writer;
    const token = backend.clock.newToken();
    const names = { key: `oncekey-probe-${token}`, ttlMs: TRIAL_TTL_MS };
    const request = { ...this.#reservation.request, ...names };
    const trial = records.saveOf(
      { ...this.#reservation, request, rowKey: '', token, journal: undefined },
      UNAVAILABLE,
    );
    const lease = { record: BLANK_RESERVATION, leaseMs: TRIAL_TTL_MS, retainMs: 0 };
    const held = await backend.driver.reserve({ key: trial.key, token, timeoutMs, ...lease });
    if (held.state !== 'reserved') return false;
    return backend.driver.complete({ ...trial, token: held.token ?? token, timeoutMs });
  }
}

module.exports = { Save };
