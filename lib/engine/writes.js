'use strict';

const { ignore } = require('../base/events');
const { LONGEST_TIMER_MS } = require('../base/options');
const { Write } = require('./write');

/** @import { Timer } from '../base/clock' */
/** @import { Complete, Release } from '../drivers/contract' */
/** @import { Records, Reservation, Written } from './records' */

/** The saves and releases that a store has not answered yet. */
class Writes {
  /** How many of them are saves. */
  unsaved = 0;
  #pending = 0;
  #isClosed = false;
  /** @type {Timer | undefined} */
  #keepAlive;
  /** @type {Map<string, Set<Write>>} Those that have failed at least once, by row key. */
  #retried = new Map();

  /** @param {Records} records */
  constructor(records) {
    this.records = records;
  }

  get isIdle() {
    return this.#pending === 0;
  }

  /**
   * @param {Reservation} reservation
   * @param {Complete | Release} call
   * @param {(isRefused: boolean) => void} onEnd
   * @returns {Promise<Written>}
   */
  send(reservation, call, onEnd) {
    return new Promise((resolve) => {
      const write = new Write(this, reservation, call, onEnd, resolve);
      this.#pending++;
      if (write.isSave) this.unsaved++;
      write.send();
    });
  }

  /** @param {Write} write */
  noteRetry(write) {
    const { key } = write.call;
    const ofKey = this.#retried.get(key) ?? new Set();
    if (write.isSave && !ofKey.has(write)) this.#keepProcessAlive();
    this.#retried.set(key, ofKey.add(write));
  }

  /** If a script ended now, its work would run again. After a lease that can happen anyway. */
  #keepProcessAlive() {
    if (this.#isClosed) return;
    this.records.clock.clearTimeout(this.#keepAlive);
    this.#keepAlive = this.records.clock.setTimeout(
      ignore,
      Math.min(this.records.leaseMs, LONGEST_TIMER_MS),
    );
  }

  letProcessEnd() {
    this.#isClosed = true;
    this.records.clock.clearTimeout(this.#keepAlive);
  }

  /** @param {Write} write */
  noteEnd(write) {
    const ofKey = this.#retriedFor(write.call.key);
    if (ofKey?.delete(write) && ofKey.size === 0) this.#retried.delete(write.call.key);
    this.#pending--;
    if (write.isSave && --this.unsaved === 0) this.records.clock.clearTimeout(this.#keepAlive);
  }

  /**
   * @param {string} key
   * @param {string} token
   */
  hasUnsavedAnswer(key, token) {
    const ofKey = this.#retriedFor(key);
    return ofKey !== undefined && [...ofKey].some((it) => it.isSave && it.call.token === token);
  }

  /**
   * Gives a promise if the key has failed writes, which resolves once each has been tried again.
   * @param {string} key
   */
  hurryKey(key) {
    const ofKey = this.#retriedFor(key);
    return ofKey && Promise.all([...ofKey].map((write) => write.hurry()));
  }

  hurry() {
    for (const key of this.#retried.keys()) this.hurryKey(key);
  }

  /** @param {string} key */
  #retriedFor(key) {
    return this.#retried.size > 0 ? this.#retried.get(key) : undefined;
  }
}

module.exports = { Writes };
