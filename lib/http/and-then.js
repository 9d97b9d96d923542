'use strict';

/**
 * Calls `next` with `value`: at once, unless that is a promise. `await` would cost every request a
 * turn of the microtask queue, also on the memory store.
 * @template T, U
 * @param {T | PromiseLike<T>} value
 * @param {(value: T) => U | Promise<U>} next
 * @returns {U | Promise<U>}
 */
function andThen(value, next) {
  const isPending = typeof (/** @type {any} */ (value)?.then) === 'function';
  return isPending ? Promise.resolve(value).then(next) : next(/** @type {T} */ (value));
}

module.exports = { andThen };
