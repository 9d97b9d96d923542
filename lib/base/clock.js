'use strict';

// The engine's only source of time, timers and tokens. A simulation passes in its own.

const { randomBytes } = require('node:crypto');
const { performance } = require('node:perf_hooks');
const { failure } = require('./errors');
const timers = require('./timers');

/** @typedef {{ unref(): Timer }} Timer One that is unreferenced keeps no process alive. */

/**
 * @typedef {object} Source
 * @property {() => number} now Monotonic milliseconds, for leases and deadlines.
 * @property {() => number} date Milliseconds since 1970, for what other processes read.
 * @property {(action: () => void, ms: number) => Timer} setTimeout
 * @property {(timer: any) => void} clearTimeout It also takes `undefined`.
 * @property {(action: () => void) => unknown} setImmediate
 * @property {string} tokenPrefix Random, so that no other process has it.
 */

const timedOut = () => failure('it did not answer within storeTimeoutMs', 'TIMEOUT');

class Clock {
  #tokenPrefix;
  #tokensIssued = 0;

  /** @param {Source} source */
  constructor({ now, date, setTimeout, clearTimeout, setImmediate, tokenPrefix }) {
    this.now = now;
    this.date = date;
    this.setTimeout = setTimeout;
    this.clearTimeout = clearTimeout;
    this.setImmediate = setImmediate;
    this.#tokenPrefix = tokenPrefix;
  }

  /** Unique across processes. Tokens fence off late owners; they are not secrets. */
  newToken() {
    return this.#tokenPrefix + (this.#tokensIssued++).toString(36);
  }

  /**
   * @param {number} ms
   * @param {boolean} [isBackground] If so, the wait keeps no process alive.
   * @returns {Promise<void>}
   */
  sleep(ms, isBackground = false) {
    return new Promise((resolve) => {
      const timer = this.setTimeout(resolve, ms);
      if (isBackground) timer.unref();
    });
  }

  /** @returns {Promise<void>} */
  nextTurn() {
    return new Promise((resolve) => this.setImmediate(resolve));
  }

  /**
   * @template T
   * @param {PromiseLike<T>} promise
   * @param {number} ms
   * @param {boolean} [isBackground] If so, the wait keeps no process alive.
   * @returns {Promise<T>}
   */
  withDeadline(promise, ms, isBackground = false) {
    return new Promise((resolve, reject) => {
      const timer = this.setTimeout(() => reject(timedOut()), ms);
      if (isBackground) timer.unref();
      promise.then(
        (value) => {
          this.clearTimeout(timer);
          resolve(value);
        },
        (error) => {
          this.clearTimeout(timer);
          reject(error);
        },
      );
    });
  }
}

const systemClock = new Clock({
  ...timers,
  now: () => performance.now(),
  date: () => Date.now(),
  tokenPrefix: randomBytes(12).toString('base64url'),
});

module.exports = { Clock, systemClock, timedOut };
