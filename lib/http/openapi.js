'use strict';

// The key's header and the refusals, as OpenAPI 3.0 and 3.1 both describe them.

const { httpStatusOf } = require('../base/errors');
const { PROBLEMS } = require('./problems');

/** @import * as OpenApi from '../../types/openapi' */

const MEMBERS = ['type', 'title', 'detail', 'error', 'error_description'];

/** A caller who may be the same person gets a 409. */
const statusesOf = (/** @type {string} */ code) =>
  code === 'IDEMPOTENCY_CALLER_MISMATCH' ? [409, 422] : [httpStatusOf(code)];

/** @returns {typeof OpenApi.parameter} */
const parameterOf = (name = 'Idempotency-Key', required = true) => ({
  name,
  in: 'header',
  required,
  description:
    'Names this operation, such as by a UUID. Send the same key with each retry of the request, ' +
    'and it takes effect once.',
  schema: { type: 'string', minLength: 1, maxLength: 255, pattern: '^[ -~]+$' },
});

/**
 * @param {number} status
 * @returns {OpenApi.RefusalResponse}
 */
function responseOf(status) {
  const codes = Object.keys(PROBLEMS).filter((code) => statusesOf(code).includes(status));
  const schema = {
    type: 'object',
    required: ['type', 'title', 'status', 'detail', 'code'],
    properties: {
      ...Object.fromEntries(MEMBERS.map((name) => [name, { type: 'string' }])),
      status: { type: 'integer', enum: [status] },
      code: { type: 'string', enum: codes },
    },
  };
  const retryAfter = {
    description: 'The seconds to wait before a retry. A refusal without it is final.',
    schema: { type: 'integer', minimum: 1 },
  };
  return {
    description: codes.map((code) => `${PROBLEMS[code]?.[1]}.`).join(' '),
    ...((status === 409 || status === 503) && { headers: { 'Retry-After': retryAfter } }),
    content: { 'application/problem+json': { schema } },
  };
}

const responsesOf = () =>
  /** @type {typeof OpenApi.responses} */ (
    Object.fromEntries(
      Object.keys(PROBLEMS)
        .flatMap(statusesOf)
        .map((it) => [it, responseOf(it)]),
    )
  );

module.exports = { parameterOf, responsesOf };
