'use strict';

/** @import { Clock } from '../base/clock' */
/** @import { Driver, Listing } from '../drivers/contract' */

const { ignore } = require('../base/events');

/** A driver, with the clock and the time limits under which one store uses it. */
class Backend {
  /** How many records every walk so far has passed, to show progress by. */
  scanned = 0;

  /**
   * @param {Driver} driver
   * @param {Clock} clock
   * @param {{ leaseMs: number, timeoutMs: number }} limits
   */
  constructor(driver, clock, { leaseMs, timeoutMs }) {
    this.driver = driver;
    this.clock = clock;
    this.leaseMs = leaseMs;
    this.timeoutMs = timeoutMs;
  }

  /**
   * Rejects if the store has not answered within `storeTimeoutMs`.
   * @template T
   * @param {Promise<T>} call
   */
  inTime(call) {
    return this.clock.withDeadline(call, this.timeoutMs);
  }

  /**
   * Every live record whose row key is wanted, with a turn of the event loop after each page.
   * @param {(rowKey: string) => boolean} [isWanted]
   * @param {boolean} [onlyReservations] Whether answers may be left out.
   */
  async *pages(isWanted = () => true, onlyReservations = false) {
    const counting = (/** @type {string} */ key) => (this.scanned++, isWanted(key));
    const listing = /** @type {Listing} */ (this.driver.listing);
    const walk = listing.pages({ timeoutMs: this.timeoutMs, isWanted: counting, onlyReservations });
    const pages = walk[Symbol.asyncIterator]();
    try {
      for (let page; !(page = await this.inTime(pages.next())).done; await this.clock.nextTurn()) {
        yield page.value;
      }
    } finally {
      // An adapter's own listing may hold a cursor.
      pages.return?.().catch(ignore);
    }
  }
}

module.exports = { Backend };
