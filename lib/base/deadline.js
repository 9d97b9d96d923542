'use strict';

const { failure } = require('./errors');
const { LONGEST_TIMER_MS } = require('./options');
const { clearTimeout, setTimeout } = require('./timers');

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
 * Doubles `ms` for each earlier call that is unanswered. Those still hold a connection or a place
 * in the client's queue, so they must not pile up.
 * @param {number} ms
 * @param {number} unanswered
 */
const doubled = (ms, unanswered) => Math.min(ms * 2 ** unanswered, LONGEST_TIMER_MS);

/**
 * How long a call may go unanswered before its connection is suspected of being dead.
 * @param {number} timeoutMs
 */
const overdueAfter = (timeoutMs) => Math.min(timeoutMs / 2, 500);

module.exports = { overdueAfter, doubled, timedOut, withDeadline };
