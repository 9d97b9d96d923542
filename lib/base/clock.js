'use strict';

// The engine's only source of time, timers and tokens. A simulation passes in its own.

const { performance } = require('node:perf_hooks');
const { failure } = require('./errors');
const { randomBytes } = require('./native');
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

/** A deadline is waited for in this many parts. */
const SLICES = 8;

/**
 * A time limit for the store. While the event loop is blocked nothing is sent or received, and that
 * is no fault of the store's, so however long it lasts, it uses up only one slice.
 */
class Deadline {
  /** @type {Timer | undefined} */
  #timer;
  #clock;

  /**
   * @param {Clock} clock
   * @param {() => void} action
   * @param {number} ms
   * @param {boolean} isBackground
   */
  constructor(clock, action, ms, isBackground) {
    this.#clock = clock;
    let leftMs = ms;
    const wait = () => {
      const sliceMs = Math.min(Math.ceil(ms / SLICES), leftMs);
      leftMs -= sliceMs;
      this.#timer = clock.setTimeout(leftMs > 0 ? wait : action, sliceMs);
      if (isBackground) this.#timer.unref();
    };
    wait();
  }

  cancel() {
    this.#clock.clearTimeout(this.#timer);
  }
}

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
   * @param {() => void} action
   * @param {number} ms
   * @param {boolean} [isBackground] If so, the wait keeps no process alive.
   */
  setDeadline(action, ms, isBackground = false) {
    return new Deadline(this, action, ms, isBackground);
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
      const deadline = this.setDeadline(() => reject(timedOut()), ms, isBackground);
      promise.then(
        (value) => {
          deadline.cancel();
          resolve(value);
        },
        (error) => {
          deadline.cancel();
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

/** For drivers, whose connections live in real time. */
const withDeadline = systemClock.withDeadline.bind(systemClock);

module.exports = { Clock, Deadline, systemClock, timedOut, withDeadline };
