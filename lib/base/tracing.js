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
 * @property {OnEnd} onEnd
 * @property {(name: string) => StepObservation} onStep
 */

/**
 * @typedef {object} StepObservation
 * @property {<T>(work: () => T) => T} within Calls the step's function.
 * @property {OnEnd} onEnd
 */

/** @typedef {(outcome: string, reason: string | undefined) => void} OnEnd */

/** @type {Observer[]} */
const observers = [];

/** @type {Record<string, string | undefined>} Others are named by their code. */
const OUTCOME_OF_CODE = {
  IDEMPOTENCY_IN_FLIGHT: 'conflict',
  IDEMPOTENCY_KEY_MISMATCH: 'mismatch',
  IDEMPOTENCY_CALLER_MISMATCH: 'mismatch',
};

/**
 * What every observer is told of one piece of work. An observer's fault is not the work's.
 * @template {{ onEnd: OnEnd }} Watcher
 */
class Observed {
  /** @param {Watcher[]} observations */
  constructor(observations) {
    this.observations = observations;
  }

  /**
   * Only the first call counts.
   * @param {string} outcome
   * @param {string} [reason]
   */
  end(outcome, reason) {
    for (const it of this.observations.splice(0)) quietly(() => it.onEnd(outcome, reason));
  }

  /** @param {any} error */
  fail(error) {
    const name = /^IDEMPOTENCY_(\w+)$/.exec(error?.code)?.[1].toLowerCase();
    this.end(OUTCOME_OF_CODE[error?.code] ?? name ?? 'error', name && error.reason);
  }
}

/** @extends {Observed<Observation>} One guarded call. */
class Trace extends Observed {
  /** @param {string} storeKind */
  constructor(storeKind) {
    super(observers.flatMap((observer) => quietly(() => observer(storeKind)) ?? []));
  }

  /**
   * @param {'reserve' | 'save' | 'release'} operation
   * @param {number} ms
   * @param {string} [failure] The reason, if the store failed.
   */
  noteStoreCall(operation, ms, failure) {
    for (const it of this.observations) quietly(() => it.onStoreCall(operation, ms, failure));
  }

  /** @param {string} name */
  startStep(name) {
    return new StepTrace(this.observations.flatMap((it) => quietly(() => it.onStep(name)) ?? []));
  }
}

/** @extends {Observed<StepObservation>} */
class StepTrace extends Observed {
  /** @param {() => unknown} work */
  within(work) {
    return this.observations.reduce((inner, it) => () => it.within(inner), work)();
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

module.exports = { StepTrace, Trace, addObserver, detached, startTrace };
