'use strict';

const { createSlot } = require('../base/short-lived');

/** @type {import('../base/short-lived').Slot<object, boolean>} */
const heeded = createSlot();

const SIGNAL = {
  configurable: true,
  /** @this {object} */
  get() {
    heeded.set(this, true);
    return Reflect.get(Object.getPrototypeOf(this), 'signal', this);
  },
};

/**
 * Gives a function that says whether the request's `signal` has been read since this call. A handler
 * that has it may stop at any moment once its client has left, and its provider may not.
 * @param {object} request
 */
function watchSignal(request) {
  heeded.set(request, false);
  // One that the app has put there cannot be watched, and may be in use.
  const own = Object.getOwnPropertyDescriptor(request, 'signal');
  if (own && own.get !== SIGNAL.get) return () => true;
  Object.defineProperty(request, 'signal', SIGNAL);
  return () => Boolean(heeded.get(request));
}

module.exports = { watchSignal };
