'use strict';

/** @type {Record<string, number | undefined>} Any other code is a 500. */
const HTTP_STATUSES = {
  IDEMPOTENCY_KEY_MISSING: 400,
  IDEMPOTENCY_KEY_INVALID: 400,
  IDEMPOTENCY_BODY_UNAVAILABLE: 400,
  IDEMPOTENCY_IN_FLIGHT: 409,
  IDEMPOTENCY_OUTCOME_UNKNOWN: 409,
  IDEMPOTENCY_RESULT_UNAVAILABLE: 410,
  IDEMPOTENCY_REQUEST_TOO_LARGE: 413,
  IDEMPOTENCY_KEY_MISMATCH: 422,
  IDEMPOTENCY_CALLER_MISMATCH: 422,
  IDEMPOTENCY_STORE_UNAVAILABLE: 503,
};

const httpStatusOf = (/** @type {string} */ code) => HTTP_STATUSES[code] ?? 500;

/** @type {Map<Function, symbol>} Every copy of the package marks its classes with the same symbols. */
const BRANDS = new Map();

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
    // Not `status`, which Express would answer with.
    this.httpStatus = httpStatusOf(code);
  }

  /** @param {any} value */
  static [Symbol.hasInstance](value) {
    const brand = BRANDS.get(this);
    return brand ? value?.[brand] === true : super[Symbol.hasInstance](value);
  }
}

const IN_FLIGHT_MESSAGE = 'A request with this idempotency key is still being processed';

/** Thrown inside a route, it is answered with 409. Each framework has its own name for that. */
class IdempotencyInFlightError extends IdempotencyError {
  retryAfterMs = 1000;
  status = 409;
  statusCode = 409;
  expose = true;
  headers = { 'Retry-After': '1' };

  constructor() {
    super(IN_FLIGHT_MESSAGE, 'IDEMPOTENCY_IN_FLIGHT');
  }

  /** For Hono. */
  getResponse() {
    return new Response(this.message, { status: this.status, headers: this.headers });
  }
}

class InvalidIdempotencyKeyError extends IdempotencyError {
  /** @param {string} message */
  constructor(message) {
    super(message, 'IDEMPOTENCY_KEY_INVALID');
  }
}

for (const type of [IdempotencyError, IdempotencyInFlightError, InvalidIdempotencyKeyError]) {
  const brand = Symbol.for(`oncekey.${type.name}`);
  BRANDS.set(type, brand);
  Object.defineProperty(type.prototype, brand, { value: true });
}

/**
 * @param {number} retryAfterMs What is left of the lease, or a whole one if that is not known.
 * @param {number} [retryAfter] The seconds that an HTTP client should wait.
 */
function inFlight(retryAfterMs, retryAfter = 1) {
  const headers = { 'Retry-After': String(retryAfter) };
  return Object.assign(new IdempotencyInFlightError(), { retryAfterMs, headers });
}

/**
 * A mistake in the calling program, as opposed to a refusal of a request.
 * @param {string} message
 */
function misuse(message) {
  return Object.assign(new TypeError(message), {
    code: 'IDEMPOTENCY_INVALID_ARGUMENT',
    httpStatus: 500,
  });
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
  if (code === 'IDEMPOTENCY_CALLER_UNSURE') {
    const mismatch = new IdempotencyError(error.message, 'IDEMPOTENCY_CALLER_MISMATCH');
    return Object.assign(mismatch, { httpStatus: 409 });
  }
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
  httpStatusOf,
  inFlight,
  misuse,
  reasonOf,
  resultUnavailable,
  storeUnavailable,
  translate,
  translated,
};
