'use strict';

const { clearTimeout, setTimeout } = require('node:timers');
const { failure } = require('./errors');
const { LONGEST_TIMER_MS } = require('./options');

const timedOut = () => failure('it did not answer within storeTimeoutMs', 'TIMEOUT');

/**
 * @template T
 * @param {PromiseLike<T>} promise
 * @param {number} ms
 * @param {boolean} [isBackground] If so, the wait keeps no process alive.
 * @returns {Promise<T>}
 */
function withDeadline(promise, ms, isBackground = false) {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(timedOut()), ms);
    if (isBackground) timer.unref();
    promise.then(
      (value) => {
        clearTimeout(timer);
        resolve(value);
      },
      (error) => {
        clearTimeout(timer);
        reject(error);
      },
    );
  });
}

/**
 * The deadline for a call that repeats unanswered ones. Each of those still holds a connection or
 * a place in the client's queue, so they must not pile up.
 * @param {number} ms
 * @param {number} unanswered
 */
const widened = (ms, unanswered) => Math.min(ms * 2 ** unanswered, LONGEST_TIMER_MS);

module.exports = { widened, timedOut, withDeadline };
