'use strict';

/** Hides a request's `signal` until it is first read. */
const TRIPWIRE = {
  configurable: true,
  /** @this {{ signal?: unknown }} */
  get() {
    delete this.signal;
    return this.signal;
  },
};

/** @param {object} request */
const isUnread = (request) =>
  Object.getOwnPropertyDescriptor(request, 'signal')?.get === TRIPWIRE.get;

/**
 * Gives a function that says whether the request's `signal` has been read since this call. A handler
 * that has it may stop at any moment once its client has left, and its provider may not.
 * @param {object} request
 */
function watchSignal(request) {
  // One that the app has put there cannot be watched, and may be in use.
  if (!Object.hasOwn(request, 'signal')) Object.defineProperty(request, 'signal', TRIPWIRE);
  return () => !isUnread(request);
}

module.exports = { watchSignal };
