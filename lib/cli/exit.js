'use strict';

const DONE = 0;
const COULD_NOT = 1;
const MISUSE = 2;

/** Ends the command with one line and a status. */
class Exit extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const misused = (/** @type {string} */ message) => new Exit(MISUSE, message);
const couldNot = (/** @type {string} */ message) => new Exit(COULD_NOT, message);

/** @param {any} error */
function statusOf(error) {
  if (error instanceof Exit) return error.status;
  const isMisuse = /^(ERR_PARSE_ARGS_|IDEMPOTENCY_(INVALID_ARGUMENT|KEY_INVALID))/.test(
    error?.code,
  );
  return isMisuse ? MISUSE : COULD_NOT;
}

module.exports = { DONE, couldNot, misused, statusOf };
