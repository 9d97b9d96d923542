'use strict';

const { Choice } = require('../base/native');

/** @import { HandlerContext, RequestIdempotency } from '../../index' */
/** @import { Run } from './run' */

/**
 * What a handler sees of its run. The members are getters, so unused ones cost nothing, and the
 * functions need no `this`, so they can be destructured.
 * @implements {HandlerContext}
 */
class Context {
  #run;

  /** @param {Run} run */
  constructor(run) {
    this.recovered = run.recovered;
    this.#run = run;
  }

  get signal() {
    return this.#run.lease.signal;
  }

  get keep() {
    return () => this.#run.choose(Choice.Keep);
  }

  get abandon() {
    return () => this.#run.choose(Choice.Abandon);
  }

  /** @returns {<T>(tx: unknown, value: T, options?: unknown) => Promise<T>} */
  get saveIn() {
    return (tx, value, options) => this.#run.useCommit().saveIn(tx, value, options);
  }

  /** @returns {<T>(db: unknown, value: T, options?: unknown) => T} */
  get saveInSync() {
    return (db, value, options) => this.#run.useCommit().saveInSync(db, value, options);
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

module.exports = { Context, RequestContext };
