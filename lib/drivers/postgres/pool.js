'use strict';

const { overdueAfter } = require('../../base/backoff');
const { timedOut, withDeadline } = require('../../base/clock');
const { ignore } = require('../../base/events');
const { clearTimeout, setTimeout } = require('../../base/timers');
const { noEffect } = require('../contract');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { SharedPool } = require('../sql/shared-pool');
const { isCancelled, isSerializationFailure, isStatementError } = require('./errors');
const { PoolFacade } = require('./pool-facade');
const { PgPoolView } = require('./pool-view');
const { SHOW_ISOLATION, beginGuarded } = require('./sql');

/** @typedef {{ rows: any[], rowCount: number | null }} Result */
/** @typedef {Pick<PostgresPool, 'size' | 'whenReady' | 'connect' | 'query'>} Pool */

/** @param {any} error */
const isTimeout = (error) =>
  isCancelled(error) || error?.code === 'TIMEOUT' || error?.message === 'Query read timeout';

/**
 * Whether the app has put its own `query` in front of pg's, as to log each statement.
 * @param {any} pool
 */
function hasWrappedQuery(pool) {
  let base = pool;
  while (base && !Object.hasOwn(base, 'totalCount')) base = Object.getPrototypeOf(base);
  return base === pool || pool.query !== base?.query;
}

/** Runs oncekey's statements on a pg Pool that the app uses too. */
class PostgresPool {
  /** @type {'unknown' | 'asking' | 'read_committed' | 'strict'} */
  #isolation = 'unknown';
  #hasFailed = false;
  #pool;
  #view;
  #shared;

  /** @param {any} pool */
  constructor(pool) {
    this.#pool = pool;
    this.#view = new PgPoolView(pool);
    const ping = (/** @type {number} */ limitMs) => this.#runPlain('SELECT 1', limitMs);
    this.#shared = new SharedPool(this.#view, ping, () => this.#knowsIsolation());
    this.whenReady = this.#shared.whenReady;
  }

  /** @returns {number} */
  get size() {
    return this.#view.size;
  }

  #knowsIsolation() {
    if (this.#isolation === 'unknown') this.#askIsolation();
    return this.#isolation !== 'asking';
  }

  /**
   * At a stricter default than READ COMMITTED, batches of unrelated keys abort each other. Others
   * wait for the answer, though not for long: a conflict would teach the same.
   */
  async #askIsolation() {
    this.#isolation = 'asking';
    const goOn = () => {
      if (this.#isolation === 'asking') this.#isolation = 'read_committed';
      this.#shared.serve();
    };
    const timer = setTimeout(goOn, overdueAfter(DEFAULT_PATIENCE_MS)).unref();
    const result = await this.#runPlain(SHOW_ISOLATION, DEFAULT_PATIENCE_MS).catch(ignore);
    if (/^(repeatable|serializable)/.test(result?.rows[0].level)) this.#isolation = 'strict';
    clearTimeout(timer);
    goOn();
  }

  /**
   * A connection of the pool, by its own queue.
   * @param {number} timeoutMs
   * @returns {Promise<any>}
   */
  connect(timeoutMs) {
    return this.#view.connect(timeoutMs);
  }

  /**
   * @param {string} text
   * @param {unknown[]} values
   * @param {number} timeoutMs
   * @returns {Promise<Result>}
   */
  async query(text, values, timeoutMs) {
    const shared = this.#shared;
    /** @param {number} limitMs */
    const run = (limitMs) => {
      if (this.#hasFailed || this.#isolation === 'strict')
        return this.#runGuarded(text, values, limitMs);
      if (shared.needsSpare) return this.#runPlain(text, limitMs, values);
      return this.#view.withConnectTimeout(timeoutMs, () => this.#runOnPool(text, values, limitMs));
    };
    try {
      const result = await shared.limit(timeoutMs, run, isTimeout);
      if (!shared.isSlow) this.#hasFailed = false;
      return result;
    } catch (error) {
      this.#hasFailed = true;
      if (isSerializationFailure(error)) this.#isolation = 'strict';
      if (!isTimeout(error)) throw error;
      throw isCancelled(error) ? noEffect(timedOut()) : timedOut();
    }
  }

  /**
   * A wrapper may take only text, which leaves no way to have pg keep the time limit.
   * @param {string} text
   * @param {unknown[]} values
   * @param {number} limitMs
   * @returns {Promise<Result>}
   */
  #runOnPool(text, values, limitMs) {
    const pool = this.#pool;
    if (hasWrappedQuery(pool)) return withDeadline(pool.query(text, values), limitMs, true);
    return pool.query({ text, query_timeout: limitMs }, values);
  }

  /**
   * @param {string} text
   * @param {number} limitMs
   * @param {unknown[]} [values]
   * @returns {Promise<Result>}
   */
  async #runPlain(text, limitMs, values) {
    const { client, release } = await this.#shared.checkOut(limitMs);
    try {
      const result = await client.query({ text, values, query_timeout: limitMs });
      release(false);
      return result;
    } catch (error) {
      release(!isStatementError(error));
      throw error;
    }
  }

  /**
   * In a transaction of its own, at the price of two more round trips. That sets the isolation
   * level. After a failure it also has the server keep the time limit, since a statement that waits
   * for a lock outlives its connection, and it keeps the connection, which `pool.query` would close.
   * @param {string} text
   * @param {unknown[]} values
   * @param {number} limitMs
   * @returns {Promise<Result>}
   */
  async #runGuarded(text, values, limitMs) {
    const { client, release } = await this.#shared.checkOut(limitMs);
    /** @type {(text: string, values?: unknown[]) => Promise<Result>} */
    const run = (text, values) => client.query({ text, values, query_timeout: limitMs });
    try {
      await run(beginGuarded(limitMs));
      const result = await run(text, values);
      await run('COMMIT');
      release(false);
      return result;
    } catch (error) {
      const isSound = isStatementError(error) && (await run('ROLLBACK').catch(ignore));
      release(!isSound);
      throw error;
    }
  }
}

/** @type {WeakMap<object, Pool>} Every adapter on a pool shares its queue and its spare. */
const sharedPools = new WeakMap();

/**
 * Undefined for a client that is not a pg Pool.
 * @param {any} pool
 */
function sharedPoolOf(pool) {
  if (!('totalCount' in pool)) return undefined;
  const showsState = pool.options?.max > 0 && pool.on && pool.idleCount + pool.waitingCount >= 0;
  const shared = sharedPools.get(pool) ?? new (showsState ? PostgresPool : PoolFacade)(pool);
  sharedPools.set(pool, shared);
  return shared;
}

module.exports = { sharedPoolOf };
