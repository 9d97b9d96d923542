'use strict';

const { IdempotencyError, httpStatusOf } = require('../base/errors');

/** @import { Problem } from '../../index' */
/** @import { HttpResponse } from './decision' */

/** @type {Record<string, [name: string, title: string] | undefined>} */
const PROBLEMS = {
  IDEMPOTENCY_KEY_MISSING: ['missing-key', 'Idempotency key is missing'],
  IDEMPOTENCY_KEY_INVALID: ['bad-key', 'Idempotency key is malformed'],
  IDEMPOTENCY_BODY_UNAVAILABLE: ['missing-body-fingerprint', 'Request body cannot be seen'],
  IDEMPOTENCY_IN_FLIGHT: ['in-flight', 'Request is still being processed'],
  IDEMPOTENCY_OUTCOME_UNKNOWN: ['outcome-unknown', 'Outcome of the first request is unknown'],
  IDEMPOTENCY_RESULT_UNAVAILABLE: ['result-unavailable', 'Result was not kept'],
  IDEMPOTENCY_REQUEST_TOO_LARGE: ['request-too-large', 'Request is too large'],
  IDEMPOTENCY_KEY_MISMATCH: ['key-reuse-mismatch', 'Idempotency key was used before'],
  IDEMPOTENCY_CALLER_MISMATCH: ['caller-mismatch', 'Idempotency key was used by another caller'],
  IDEMPOTENCY_RECORD_UNREADABLE: ['record-unreadable', 'Stored record cannot be read'],
  IDEMPOTENCY_STORE_UNAVAILABLE: ['store-unavailable', 'Idempotency store is unavailable'],
};

/** The cause's own message is for the operator: it may name hosts, files or tables. */
const STORE_DETAIL = 'The request was not processed. Retry it with the same idempotency key';

/**
 * Whether `error` is a refusal of the request, as opposed to a fault of the app.
 * @param {unknown} error
 * @returns {error is IdempotencyError}
 */
const isProblem = (error) =>
  error instanceof IdempotencyError && Object.hasOwn(PROBLEMS, error.code);

/**
 * An RFC 9457 problem.
 * @param {{ code: string, message: string, httpStatus?: number }} error
 * @param {string} baseUrl With no closing slash.
 * @param {number} [retryAfter] In seconds.
 * @returns {HttpResponse & { problem: Problem }}
 */
function problemOf({ code, message, httpStatus }, baseUrl, retryAfter = 1) {
  const [name, title] = /** @type {[string, string]} */ (PROBLEMS[code]);
  const status = httpStatus ?? httpStatusOf(code);
  const detail = status === 503 ? STORE_DETAIL : message;
  const type = `${baseUrl}/idempotency/${name}`;
  const headers = {
    'Content-Type': 'application/problem+json',
    'Cache-Control': 'no-store',
    ...((status === 503 || name === 'in-flight') && { 'Retry-After': String(retryAfter) }),
  };
  // stripe-node takes a 409 with no `error` for a success, and has its message from the other.
  const asOAuth = { error: detail, error_description: detail };
  const problem = { type, title, status, detail, code, ...asOAuth };
  return { status, headers, body: Buffer.from(JSON.stringify(problem)), problem };
}

/** @param {number} limit */
const tooLarge = (limit) =>
  new IdempotencyError(
    `The request body is longer than ${limit} bytes`,
    'IDEMPOTENCY_REQUEST_TOO_LARGE',
  );

const cutShort = () =>
  new IdempotencyError('The request body was cut short', 'IDEMPOTENCY_BODY_UNAVAILABLE');

module.exports = { PROBLEMS, cutShort, isProblem, problemOf, tooLarge };
