'use strict';

class IdempotencyError extends Error {
  /**
   * @param {string} message
   * @param {string} code
   * @param {{ cause?: unknown }} [options]
   */
  constructor(message, code, options) {
    super(message, options);
    this.name = new.target.name;
    this.code = code;
  }
}

const IN_FLIGHT_MESSAGE = 'A request with this idempotency key is still being processed';

class IdempotencyInFlightError extends IdempotencyError {
  constructor() {
    super(IN_FLIGHT_MESSAGE, 'IDEMPOTENCY_IN_FLIGHT');
  }
}

class InvalidIdempotencyKeyError extends IdempotencyError {
  /** @param {string} message */
  constructor(message) {
    super(message, 'IDEMPOTENCY_KEY_INVALID');
  }
}

/**
 * A mistake in the calling program, as opposed to a refusal of a request.
 * @param {string} message
 */
function misuse(message) {
  return Object.assign(new TypeError(message), { code: 'IDEMPOTENCY_INVALID_ARGUMENT' });
}

/**
 * @param {string} message
 * @param {string} code
 */
function failure(message, code) {
  return Object.assign(new Error(message), { code });
}

/**
 * A constant that names a failure. Unlike a client's message, it cannot quote a key or a body.
 * @param {any} error
 * @returns {string}
 */
function reasonOf(error) {
  const code = error instanceof IdempotencyError && 'reason' in error ? error.reason : error?.code;
  return typeof code === 'string' && /^\w{1,64}$/.test(code) ? code : 'UNKNOWN';
}

/** @param {any} cause */
function storeUnavailable(cause) {
  const message = `The idempotency store is unavailable: ${cause?.message || reasonOf(cause)}`;
  const error = new IdempotencyError(message, 'IDEMPOTENCY_STORE_UNAVAILABLE', { cause });
  return Object.assign(error, { reason: reasonOf(cause) });
}

/** @param {unknown} cause */
function resultUnavailable(cause) {
  const message = 'The handler ran, but its result cannot be stored as JSON';
  return new IdempotencyError(message, 'IDEMPOTENCY_RESULT_UNAVAILABLE', { cause });
}

/**
 * The public form of what the core or a store threw. Native errors are made anew, since they
 * belong to no class of ours.
 * @param {any} error
 * @returns {Error & { code: string }}
 */
function translate(error) {
  if (error instanceof IdempotencyError) return error;
  const code = error?.code;
  if (code === 'IDEMPOTENCY_INVALID_ARGUMENT') return misuse(error.message);
  if (code === 'IDEMPOTENCY_KEY_INVALID') return new InvalidIdempotencyKeyError(error.message);
  if (typeof code === 'string' && code.startsWith('IDEMPOTENCY_')) {
    return new IdempotencyError(error.message, code);
  }
  return storeUnavailable(error);
}

/**
 * @template T
 * @param {() => T} call
 */
function translated(call) {
  try {
    return call();
  } catch (error) {
    throw translate(error);
  }
}

module.exports = {
  IN_FLIGHT_MESSAGE,
  IdempotencyError,
  IdempotencyInFlightError,
  InvalidIdempotencyKeyError,
  failure,
  misuse,
  reasonOf,
  resultUnavailable,
  storeUnavailable,
  translate,
  translated,
};
