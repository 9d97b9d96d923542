'use strict';

// Where `oncekey/opentelemetry` plugs in. With no observer, a call pays for one empty list.

const { AsyncResource } = require('node:async_hooks');

/**
 * Is told of each guarded call, in the caller's async context.
 * @typedef {(storeKind: string) => Observation} Observer
 */

/**
 * @typedef {object} Observation
 * @property {(operation: string, ms: number, failure: string | undefined) => void} onStoreCall
 * @property {(outcome: string, reason: string | undefined) => void} onEnd
 */

/** @type {Observer[]} */
const observers = [];

/** @type {Record<string, string | undefined>} Others are named by their code. */
const OUTCOME_OF_CODE = {
  IDEMPOTENCY_IN_FLIGHT: 'conflict',
  IDEMPOTENCY_KEY_MISMATCH: 'mismatch',
  IDEMPOTENCY_CALLER_MISMATCH: 'mismatch',
};

/** One guarded call, for every observer. An observer's fault is not the call's. */
class Trace {
  #observations;

  /** @param {string} storeKind */
  constructor(storeKind) {
    this.#observations = observers.flatMap((observer) => quietly(() => observer(storeKind)) ?? []);
  }

  /**
   * @param {'reserve' | 'save' | 'release'} operation
   * @param {number} ms
   * @param {string} [failure] The reason, if the store failed.
   */
  noteStoreCall(operation, ms, failure) {
    for (const it of this.#observations) quietly(() => it.onStoreCall(operation, ms, failure));
  }

  /**
   * Only the first call counts.
   * @param {string} outcome
   * @param {string} [reason]
   */
  end(outcome, reason) {
    for (const it of this.#observations.splice(0)) quietly(() => it.onEnd(outcome, reason));
  }

  /** @param {any} error */
  fail(error) {
    const name = /^IDEMPOTENCY_(\w+)$/.exec(error?.code)?.[1].toLowerCase();
    this.end(OUTCOME_OF_CODE[error?.code] ?? name ?? 'error', name && error.reason);
  }
}

/**
 * @template T
 * @param {() => T} call
 */
function quietly(call) {
  try {
    return call();
  } catch {
    return undefined;
  }
}

/** @param {string} storeKind */
const startTrace = (storeKind) => (observers.length > 0 ? new Trace(storeKind) : undefined);

/**
 * Gives the function that takes it away again.
 * @param {Observer} observer
 */
function addObserver(observer) {
  observers.push(observer);
  return () => {
    if (observers.includes(observer)) observers.splice(observers.indexOf(observer), 1);
  };
}

/** It only lends its context. Until it is destroyed, Jest reports it as an open handle. */
const outsideAnyCall = new AsyncResource('oncekey', { requireManualDestroy: true });
outsideAnyCall.emitDestroy();

/**
 * For work that serves many calls, such as a batch or a timer. It would otherwise run in the async
 * context of whichever call set it off, and be traced and logged as that call's.
 * @template {(...args: any[]) => any} Work
 * @param {Work} work
 * @returns {Work}
 */
const detached = (work) =>
  /** @type {Work} */ ((...args) => outsideAnyCall.runInAsyncScope(work, undefined, ...args));

module.exports = { Trace, addObserver, detached, startTrace };
