'use strict';

const { inFlight } = require('../base/errors');

/** @import { ExecuteResult } from '../../index' */
/** @import { Found } from '../engine/engine' */
/** @import { Run } from '../engine/run' */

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
  if (run.reservation.isUnsaved && run.hasSaved) result.unsaved = true;
  return result;
}

module.exports = { firstResult, replayOf };
