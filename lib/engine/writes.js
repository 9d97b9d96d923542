'use strict';

const { Write } = require('./write');

/** @import { Complete, Driver, Release } from '../drivers/contract' */
/** @import { Claim } from './claim' */

/** An outage leaves one release for each refused request, so those need a limit. */
const MAX_RETRIED_RELEASES = 1000;

/** The saves and releases that a store has not answered yet. */
class Writes {
  unsaved = 0;
  #isClosed = false;
  #retriedReleases = 0;
  /** @type {Map<string, Set<Write>>} Those that have failed, by row key. */
  #retried = new Map();
  /** @type {Array<() => void>} */
  #whenSaved = [];
  #onEnd;

  /**
   * @param {Driver} driver
   * @param {number} timeoutMs
   * @param {(claim: Claim, isFenced: boolean) => void} onEnd
   */
  constructor(driver, timeoutMs, onEnd) {
    this.driver = driver;
    this.timeoutMs = timeoutMs;
    this.#onEnd = onEnd;
  }

  /**
   * Gives whether the token owned its key, or the error if the write goes on in the background.
   * @param {Claim} claim
   * @param {Complete | Release} op
   * @returns {Promise<boolean | Error>}
   */
  send(claim, op) {
    if (op.op === 'complete') this.unsaved++;
    return new Promise((resolve) => new Write(this, claim, op, resolve).send());
  }

  /**
   * @param {Claim} claim
   * @param {Release} op
   */
  sendInBackground(claim, op) {
    new Write(this, claim, op).send();
  }

  /**
   * Gives false if there is no room for it.
   * @param {Write} write
   */
  remember(write) {
    if (write.isGiveBack && this.#isClosed) return false;
    const ofKey = this.#retried.get(write.op.key) ?? new Set();
    if (ofKey.has(write)) return true;
    if (write.isGiveBack) {
      if (this.#retriedReleases === MAX_RETRIED_RELEASES) return false;
      this.#retriedReleases++;
    }
    this.#retried.set(write.op.key, ofKey.add(write));
    return true;
  }

  /**
   * @param {Write} write
   * @param {boolean | undefined} done
   */
  finish(write, done) {
    const { op, claim } = write;
    const ofKey = this.#retried.size > 0 ? this.#retried.get(op.key) : undefined;
    if (ofKey?.delete(write) && write.isGiveBack) this.#retriedReleases--;
    if (ofKey?.size === 0) this.#retried.delete(op.key);
    this.#onEnd(claim, done === false);
    if (op.op === 'complete' && --this.unsaved === 0) {
      while (this.#whenSaved.length > 0) this.#whenSaved.pop()?.();
    }
  }

  /**
   * @param {string} rowKey
   * @returns {Write[] | undefined}
   */
  retriedFor(rowKey) {
    const ofKey = this.#retried.size > 0 ? this.#retried.get(rowKey) : undefined;
    return ofKey && [...ofKey];
  }

  /** @returns {Promise<void>} */
  async close() {
    this.#isClosed = true;
    for (const ofKey of this.#retried.values()) for (const write of ofKey) write.hurry();
    if (this.unsaved > 0) await new Promise((resolve) => this.#whenSaved.push(() => resolve(true)));
  }
}

module.exports = { Writes };
