'use strict';

// Middleware outside the guard may still fail a response, as at a COMMIT, and Hono has no hook for
// after it. Its last step is `if (!c.finalized) throw ...; return c.res` in an async function. So a
// response that is read straight after `finalized` has a `then` for that moment, which `return` calls.

const { createSlot, shortLived } = require('../../base/short-lived');

/** @import { Context } from 'hono' */

/**
 * @typedef {object} Watch
 * @property {boolean} finalized
 * @property {boolean} wasAsked Whether `finalized` has been read since the last microtask.
 * @property {((response: Response) => Response | Promise<Response>) | undefined} finish
 */

/** @type {import('../../base/short-lived').Slot<Context, Watch>} */
const watches = createSlot();
const watchOf = (/** @type {Context} */ c) => /** @type {Watch} */ (watches.get(c));

/**
 * @param {Watch} watch
 * @param {Response & { then?: unknown }} response
 */
function catchReturn(watch, response) {
  const then = (/** @type {(value: unknown) => void} */ resolve) => {
    const { finish } = watch;
    watch.finish = undefined;
    resolve(finish ? finish(response) : response);
  };
  Object.defineProperty(response, 'then', { value: then, configurable: true });
  queueMicrotask(() => delete response.then);
}

/** @type {PropertyDescriptorMap & ThisType<Context>} */
const ACCESSORS = {
  finalized: {
    configurable: true,
    /** @this {Context} */
    get() {
      const watch = watchOf(this);
      if (watch.finalized && !watch.wasAsked) {
        watch.wasAsked = true;
        queueMicrotask(() => (watch.wasAsked = false));
      }
      return watch.finalized;
    },
    /** @this {Context} */
    set(value) {
      watchOf(this).finalized = value;
    },
  },
  res: {
    configurable: true,
    /** @this {Context} */
    get() {
      const [watch, response] = [
        watchOf(this),
        Reflect.get(Object.getPrototypeOf(this), 'res', this),
      ];
      if (watch.wasAsked && watch.finish) catchReturn(watch, response);
      return response;
    },
    /** @this {Context} */
    set(value) {
      Reflect.set(Object.getPrototypeOf(this), 'res', value, this);
    },
  },
};

/**
 * Has `finish` called with the response that the app is about to return, to give the one it will.
 * @param {Context} c
 * @param {NonNullable<Watch['finish']>} finish
 */
function takeLastWord(c, finish) {
  const { finalized, header } = c;
  const watch = { finalized, wasAsked: false, finish };
  watches.set(c, watch);
  Object.defineProperties(c, ACCESSORS);
  // This reads `finalized` too, and a middleware may go on to `return c.res`.
  const value = shortLived((/** @type {any[]} */ ...args) => {
    Reflect.apply(header, c, args);
    watch.wasAsked = false;
  });
  Object.defineProperty(c, 'header', { value, configurable: true, writable: true });
}

module.exports = { takeLastWord };
