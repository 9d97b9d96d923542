'use strict';

const { Choice } = require('../base/native');

/** @import { HandlerContext, RequestIdempotency, StepOptions } from '../../index' */
/** @import { StepStart } from '../../native/binding' */
/** @import { Commit } from './commit' */
/** @import { Lease } from './lease' */
/** @import { Run } from './run' */

/**
 * What handlers and steps both see. The members are getters, so unused ones cost nothing, and the
 * functions need no `this`, so they can be destructured.
 */
class SavingContext {
  #work;

  /**
   * @param {{ lease: Lease, useCommit(): Commit }} work
   * @param {boolean} recovered
   */
  constructor(work, recovered) {
    this.recovered = recovered;
    this.#work = work;
  }

  get signal() {
    return this.#work.lease.signal;
  }

  /** @returns {<T>(tx: unknown, value: T, options?: unknown) => Promise<T>} */
  get saveIn() {
    return (tx, value, options) => this.#work.useCommit().saveIn(tx, value, options);
  }

  /** @returns {<T>(db: unknown, value: T, options?: unknown) => T} */
  get saveInSync() {
    return (db, value, options) => this.#work.useCommit().saveInSync(db, value, options);
  }
}

class StepContext extends SavingContext {
  /**
   * @param {ConstructorParameters<typeof SavingContext>[0]} call
   * @param {StepStart} start
   */
  constructor(call, { key, recovered }) {
    super(call, recovered);
    this.key = key;
  }
}

/**
 * What a handler sees of its run.
 * @implements {HandlerContext}
 */
class Context extends SavingContext {
  #run;

  /** @param {Run} run */
  constructor(run) {
    super(run, run.recovered);
    this.#run = run;
  }

  get keep() {
    return () => this.#run.choose(Choice.Keep);
  }

  get abandon() {
    return () => this.#run.choose(Choice.Abandon);
  }

  /** @returns {(name: string, work: (context: any) => unknown, options?: StepOptions) => Promise<any>} */
  get step() {
    return (name, work, options) => this.#run.step(name, work, options);
  }
}

/**
 * `req.idempotency`.
 * @implements {RequestIdempotency}
 */
class RequestContext extends Context {
  #run;

  /** @param {Run} run */
  constructor(run) {
    super(run);
    this.key = run.request.key;
    this.#run = run;
  }

  /**
   * Undefined for anything else that an app keeps under that name.
   * @param {unknown} value
   */
  static requestOf(value) {
    const isOurs = typeof value === 'object' && value !== null && #run in value;
    return isOurs ? value.#run.request : undefined;
  }

  get release() {
    return () => this.#run.choose(Choice.Release);
  }
}

module.exports = { Context, RequestContext, StepContext };
