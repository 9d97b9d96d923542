'use strict';

// What a status says about the handler that gave it.

const { isRedirect } = require('../base/thrown');

/** @import { Sender } from './exchange' */

const isOk = (/** @type {number} */ status) => status >= 200 && status < 300;

const isSuccess = (/** @type {number} */ status) => isOk(status) || isRedirect(status);

const isTimeout = (/** @type {number} */ status) =>
  status === 408 || status === 503 || status === 504;

/** A status that says what is wrong with the request, as no timeout's does. */
const isRefusal = (/** @type {number} */ status) =>
  status >= 400 && status < 425 && !isTimeout(status);

/**
 * Who gave a response, where the host has no way to see.
 * @param {number} status
 * @returns {Sender}
 */
const guessSender = (status) => (isTimeout(status) ? 'unclear' : 'handler');

module.exports = { guessSender, isOk, isRefusal, isSuccess, isTimeout };
