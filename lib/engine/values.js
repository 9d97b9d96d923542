'use strict';

const { IdempotencyInFlightError, misuse, resultUnavailable } = require('../base/errors');
const { UNAVAILABLE } = require('./backend');

/** @import { ExecuteResult, ResultMetadata } from '../../index' */
/** @import { Finding } from '../../native/binding' */
/** @import { Answer } from './backend' */
/** @import { Claim } from './claim' */

/** @param {unknown} handler */
function checkHandler(handler) {
  if (typeof handler !== 'function') throw misuse('The handler must be a function');
}

/**
 * A result as the store keeps it. One that is not JSON is kept as lost, and has an `error`.
 * @param {unknown} value
 * @param {ResultMetadata | undefined} metadata
 * @returns {Answer}
 */
function answerOf(value, metadata) {
  try {
    const head = metadata === undefined || metadata === null ? undefined : JSON.stringify(metadata);
    return { body: JSON.stringify(value) ?? 'null', head, status: 0 };
  } catch (cause) {
    return { ...UNAVAILABLE, error: resultUnavailable(cause) };
  }
}

/**
 * @param {string | Finding} found
 * @returns {ExecuteResult<any>}
 */
function replayOf(found) {
  if (typeof found === 'string') {
    return { value: JSON.parse(found), cached: true, metadata: undefined };
  }
  if (found.json === undefined || found.head === undefined) throw new IdempotencyInFlightError();
  return { value: JSON.parse(found.json), cached: true, metadata: JSON.parse(found.head) };
}

/**
 * @template T
 * @param {Claim} claim
 * @param {T} value
 */
function firstResult(claim, value) {
  /** @type {ExecuteResult<T>} */
  const result = { value, cached: false };
  if (claim.recovered) result.recovered = true;
  if (claim.isLeaseLost) result.leaseLost = true;
  return result;
}

module.exports = { answerOf, checkHandler, firstResult, replayOf };
