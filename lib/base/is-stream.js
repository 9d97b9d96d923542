'use strict';

/** Whether it is a stream of Node's or of the web's. */
const isStream = (/** @type {any} */ it) =>
  typeof it?.pipe === 'function' || typeof it?.getReader === 'function';

module.exports = { isStream };
