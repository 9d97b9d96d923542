'use strict';

const { isMap, isSet } = require('node:util').types;
const { inFlight, resultUnavailable } = require('../base/errors');
const { warn } = require('../base/events');
const { UNAVAILABLE } = require('../engine/records');

/** @import { ExecuteResult, ResultMetadata } from '../../index' */
/** @import { Finding } from '../../native/binding' */
/** @import { Answer } from '../engine/records' */
/** @import { Run } from '../engine/run' */

/**
 * Whether JSON would empty a Map or a Set in it. It has been serialised, so it has no cycle.
 * @param {any} value
 * @returns {boolean}
 */
function holdsCollection(value) {
  if (typeof value !== 'object' || value === null) return false;
  if (typeof value.toJSON === 'function') return false;
  if (isMap(value) || isSet(value)) return true;
  return (Array.isArray(value) ? value : Object.values(value)).some(holdsCollection);
}

/** Turns a handler's results into answers to store. */
class Results {
  #hasWarned = false;

  /**
   * A result that is not JSON is kept as lost, and has an `error`.
   * @param {unknown} value
   * @param {ResultMetadata | undefined} metadata
   * @returns {Answer}
   */
  answerOf(value, metadata) {
    let answer;
    try {
      const hasMetadata = metadata !== undefined && metadata !== null;
      const head = hasMetadata ? JSON.stringify(metadata) : undefined;
      answer = { body: JSON.stringify(value) ?? 'null', head, status: 0 };
    } catch (cause) {
      return { ...UNAVAILABLE, error: resultUnavailable(cause) };
    }
    // JSON makes a Map or a Set `{}`, so most results need no walk.
    if (!this.#hasWarned && answer.body.includes('{}')) this.#warnOfCollections(value);
    return answer;
  }

  /** @param {unknown} value */
  #warnOfCollections(value) {
    try {
      if (!holdsCollection(value)) return;
    } catch {
      // A getter threw, or the stack ran out. The answer itself is sound.
      return;
    }
    this.#hasWarned = true;
    const message =
      'A result holds a Map or a Set, which JSON stores as {}, so a replay gets it empty. ' +
      'Return an object or an array in its place.';
    warn('IDEMPOTENCY_RESULT_EMPTIED', message);
  }
}

/**
 * @param {Finding} found
 * @returns {ExecuteResult<any>}
 */
function replayOf({ json, head, leaseLeftMs }) {
  if (json === undefined) throw inFlight(Number(leaseLeftMs));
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
  if (run.isLeaseLost) result.leaseLost = true;
  return result;
}

module.exports = { Results, firstResult, replayOf };
