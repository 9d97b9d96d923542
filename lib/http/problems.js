'use strict';

const { IdempotencyError } = require('../base/errors');

/** @import { HttpResponse } from './decision' */

/** @type {Record<string, [status: number, name: string, title: string] | undefined>} */
const PROBLEMS = {
  IDEMPOTENCY_KEY_MISSING: [400, 'missing-key', 'Idempotency key is missing'],
  IDEMPOTENCY_KEY_INVALID: [400, 'bad-key', 'Idempotency key is malformed'],
  IDEMPOTENCY_BODY_UNAVAILABLE: [400, 'missing-body-fingerprint', 'Request body cannot be seen'],
  IDEMPOTENCY_IN_FLIGHT: [409, 'in-flight', 'Request is still being processed'],
  IDEMPOTENCY_OUTCOME_UNKNOWN: [409, 'outcome-unknown', 'Outcome of the first request is unknown'],
  IDEMPOTENCY_RESULT_UNAVAILABLE: [410, 'result-unavailable', 'Result was not kept'],
  IDEMPOTENCY_REQUEST_TOO_LARGE: [413, 'request-too-large', 'Request is too large'],
  IDEMPOTENCY_KEY_MISMATCH: [422, 'key-reuse-mismatch', 'Idempotency key was used before'],
  IDEMPOTENCY_RECORD_UNREADABLE: [500, 'record-unreadable', 'Stored record cannot be read'],
  IDEMPOTENCY_STORE_UNAVAILABLE: [503, 'store-unavailable', 'Idempotency store is unavailable'],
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
 * @param {{ code: string, message: string }} error
 * @param {string} baseUrl With no closing slash.
 * @returns {HttpResponse}
 */
function problemOf({ code, message }, baseUrl) {
  const [status, name, title] = /** @type {[number, string, string]} */ (PROBLEMS[code]);
  const detail = status === 503 ? STORE_DETAIL : message;
  const type = `${baseUrl}/idempotency/${name}`;
  const headers = {
    'Content-Type': 'application/problem+json',
    'Cache-Control': 'no-store',
    ...((status === 503 || name === 'in-flight') && { 'Retry-After': '1' }),
  };
  // Without `error`, stripe-node takes a 409 for a success.
  const body = Buffer.from(JSON.stringify({ type, title, status, detail, code, error: detail }));
  return { status, headers, body };
}

module.exports = { isProblem, problemOf };
