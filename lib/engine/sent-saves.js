'use strict';

const { backoff } = require('../base/backoff');
const { reasonOf } = require('../base/errors');
const { markOf } = require('../drivers/contract');
const errors = require('./commit-errors');
const { asOwner } = require('./journal');

/** @import { Fate, Saving, Transactions } from '../drivers/contract' */
/** @import { Engine } from './engine' */
/** @import { Answer } from './records' */
/** @import { Reservation } from './reserver' */

/** @typedef {Saving & { value: unknown, answer: Answer, sentAt: number }} Save */

const LONGEST_LOOK_PAUSE_MS = 100;

/**
 * The saves that may have reached a transaction. Whether one committed is asked of the store, since a
 * client may report success for a transaction that was rolled back.
 */
class SentSaves {
  /** @type {Save[]} */
  all = [];
  /** @type {Save | undefined} */
  committed;
  #engine;
  #reservation;

  /**
   * @param {Engine} engine
   * @param {Reservation} reservation
   */
  constructor(engine, reservation) {
    this.#engine = engine;
    this.#reservation = reservation;
  }

  /** A step's save that is known to have committed. The run goes on, under the token that it left. */
  findCommittedStep() {
    const { journal } = this.#reservation;
    return journal && this.all.find((save) => journal.hasCommitted(markOf(save)));
  }

  /**
   * @param {number} timeoutMs
   * @param {boolean} [isBackground]
   */
  async look(timeoutMs, isBackground) {
    if (this.committed) return this.committed;
    const { clock } = this.#engine;
    const fate = await clock.withDeadline(this.#askFate(timeoutMs), timeoutMs, isBackground);
    if (typeof fate === 'object') this.committed = /** @type {Save} */ (fate);
    return fate;
  }

  /** @param {number} timeoutMs */
  async #askFate(timeoutMs) {
    const [{ backend, records }, reservation] = [this.#engine, this.#reservation];
    const transactions = /** @type {Transactions} */ (backend.driver.transactions);
    let fate = /** @type {Fate} */ ('gone');
    await asOwner(reservation, timeoutMs, async () => {
      const owner = { ...records.ownerOf(reservation), timeoutMs };
      fate = this.findCommittedStep() ?? (await transactions.fateOf(owner, this.all));
      return fate !== 'gone';
    });
    if (typeof fate === 'object') reservation.journal?.adopt(markOf(fate));
    return fate;
  }

  /**
   * Looks until the transaction has ended. It rejects if it cannot tell in time.
   * @param {number} giveUpAt
   */
  async untilEnded(giveUpAt) {
    const { clock } = this.#engine;
    const leftMs = () => Math.max(1, giveUpAt - clock.now());
    let lastError;
    for (let looks = 0; ; looks++) {
      const pauseMs = backoff(1, looks, LONGEST_LOOK_PAUSE_MS);
      try {
        const fate = await this.look(leftMs());
        if (fate !== 'open') return fate;
        lastError = errors.stillOpen();
      } catch (error) {
        // The last look has little time, and says nothing new by running out of it.
        if (!lastError || reasonOf(error) !== 'TIMEOUT') lastError = errors.cannotSay(error);
      }
      if (leftMs() <= pauseMs) throw lastError;
      await clock.sleep(pauseMs);
    }
  }
}

module.exports = { SentSaves };
