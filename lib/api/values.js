'use strict';

const { inFlight, resultUnavailable } = require('../base/errors');
const { losesContent } = require('../base/lost-content');
const { UNAVAILABLE } = require('../engine/records');

/** @import { ExecuteResult, ResultMetadata } from '../../index' */
/** @import { Found } from '../engine/engine' */
/** @import { Answer } from '../engine/records' */
/** @import { Run } from '../engine/run' */

/**
 * Metadata must never cost a result, so what JSON cannot hold is left out.
 * @param {unknown} metadata
 */
function metadataJsonOf(metadata) {
  if (metadata === undefined || metadata === null) return undefined;
  try {
    const json = JSON.stringify(metadata);
    return losesContent(metadata) ? undefined : json;
  } catch {
    return undefined;
  }
}

/**
 * The answer to store for a handler's result.
 * One that JSON would take content from is kept as lost, so only its first caller gets it.
 * One that has no JSON at all is too, and has an `error`.
 * @param {unknown} value
 * @param {ResultMetadata | undefined} metadata
 * @returns {Answer}
 */
function answerOf(value, metadata) {
  let body;
  try {
    body = JSON.stringify(value) ?? 'null';
  } catch (cause) {
    return { ...UNAVAILABLE, error: resultUnavailable(cause) };
  }
  if (losesContent(value)) return { ...UNAVAILABLE };
  return { body, head: metadataJsonOf(metadata), status: 0 };
}

/**
 * @param {Found} found
 * @returns {ExecuteResult<any>}
 */
function replayOf({ json, head, leaseLeftMs, retryAfter }) {
  if (json === undefined) throw inFlight(Number(leaseLeftMs), retryAfter);
  const metadata = head === undefined ? undefined : JSON.parse(head);
  return { value: JSON.parse(json), cached: true, metadata };
}

/**
 * @template T
 * @param {Run} run
 * @param {T} value
 */
function firstResult(run, value) {
  /** @type {ExecuteResult<T>} */
  const result = { value, cached: false };
  if (run.recovered) result.recovered = true;
  if (run.lease.isLost) result.leaseLost = true;
  return result;
}

module.exports = { answerOf, firstResult, metadataJsonOf, replayOf };
