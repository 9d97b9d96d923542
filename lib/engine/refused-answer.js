'use strict';

const { reasonOf } = require('../base/errors');
const { BLANK_RESERVATION } = require('../base/format');

/** @import { Records, Reservation } from './records' */

/** Failures that say nothing about the answer. */
const PASSING = new Set(['TIMEOUT', 'ROW_LOCKED', 'SQLITE_BUSY']);
/** About a second and a half of attempts. */
const FAILURES_BEFORE_DOUBT = 6;
const PROOFS_NEEDED = 2;
const SCRATCH_TTL_MS = 1000;

/**
 * Tells a store that will never take this answer (its encoding, a size limit, a constraint) from
 * one that is failing for now. Retried for ever, such a save would leave its key to run again after
 * a restart. So the key is saved as result-unavailable instead.
 */
class RefusedAnswer {
  #failures = 0;
  /** How often in a row the store passed `#prove` between two failures of the answer. */
  #proofs = 0;
  #records;
  #reservation;

  /**
   * @param {Records} records
   * @param {Reservation} reservation
   */
  constructor(records, reservation) {
    this.#records = records;
    this.#reservation = reservation;
  }

  /** @param {unknown} error Of the latest attempt to save the answer. */
  isLikely(error) {
    if (PASSING.has(reasonOf(error))) return false;
    return ++this.#failures >= FAILURES_BEFORE_DOUBT || this.#isCertain(error);
  }

  /**
   * Gives whether it did. It never rejects.
   * @param {unknown} error
   * @param {number} timeoutMs
   */
  async saveAsLost(error, timeoutMs) {
    try {
      if (this.#isCertain(error) || this.#proofs >= PROOFS_NEEDED) {
        this.#proofs = 0;
        const save = this.#records.prepareLostAnswer(this.#reservation);
        return await this.#records.clock.withDeadline(
          this.#records.driver.complete(save),
          timeoutMs,
          true,
        );
      }
      const isProven = await this.#records.clock.withDeadline(this.#prove(), timeoutMs, true);
      this.#proofs = isProven ? this.#proofs + 1 : 0;
    } catch {
      // The store is failing as a whole, so there is no need to ask again soon.
      this.#proofs = 0;
      this.#failures = 0;
    }
    return false;
  }

  /** @param {unknown} error */
  #isCertain(error) {
    return Boolean(this.#records.driver.isValueRefused?.(error));
  }

  /** The store takes answers, and serves this key: another key may be on another shard. */
  async #prove() {
    return (await this.#reachOwnRow()) && this.#saveScratchRecord();
  }

  async #reachOwnRow() {
    const [records, reservation] = [this.#records, this.#reservation];
    const { driver, leaseMs, timeoutMs } = records;
    if (!driver.lacks?.renew && !(await records.renew(reservation, leaseMs, timeoutMs, true))) {
      return false;
    }
    // Some adapters cannot renew, or do so in this process. Every reserve asks the store.
    const owner = { key: records.ownerOf(reservation).key, token: this.#records.clock.newToken() };
    const call = { ...owner, record: BLANK_RESERVATION, leaseMs, retainMs: 0, timeoutMs };
    const held = await driver.reserve(call);
    if (held.state === 'reserved')
      records.giveBack({ ...reservation, token: held.token ?? owner.token });
    return held.state !== 'reserved';
  }

  /** Under another key: on its own, it would replace the answer just as the store came back. */
  async #saveScratchRecord() {
    const records = this.#records;
    const key = `oncekey-probe-${this.#records.clock.newToken()}`;
    const request = { ...this.#reservation.request, key, ttlMs: SCRATCH_TTL_MS };
    const found = await records.reserve(request);
    if (found.verdict !== 'reserved') return false;
    try {
      return await records.driver.complete(records.prepareLostAnswer(found));
    } catch (error) {
      records.giveBack(found);
      throw error;
    }
  }
}

module.exports = { RefusedAnswer };
