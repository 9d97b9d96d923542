'use strict';

const { performance } = require('node:perf_hooks');
const { clearTimeout, setTimeout } = require('node:timers');
const { doubled, overdueAfter, timedOut, withDeadline } = require('../../base/deadline');
const { ignore } = require('../../base/events');
const { noEffect } = require('../contract');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { isCancelled, isSerializationFailure, isStatementError } = require('./errors');
const { PoolFacade } = require('./pool-facade');
const { Spare, withPoolOptions } = require('./spare');
const { SHOW_ISOLATION, beginGuarded } = require('./sql');

/** @typedef {{ client: any, release: (isBroken: boolean) => void }} Checkout */
/** @typedef {{ rows: any[], rowCount: number | null }} Result */
/** @typedef {Pick<SharedPool, 'size' | 'whenReady' | 'connect' | 'query'>} Pool */

const STARVED_AFTER_MS = 50;
const SHORTEST_CONNECT_TIMEOUT_MS = 10_000;
const PING_PAUSE_MS = 1000;
const MOST_DOUBLINGS = 4;

/** @param {any} error */
const isReadTimeout = (error) =>
  error?.code === 'TIMEOUT' || error?.message === 'Query read timeout';

/**
 * Whether the app has put its own `query` in front of pg's, as to log each statement.
 * @param {any} pool
 */
function hasWrappedQuery(pool) {
  let base = pool;
  while (base && !Object.hasOwn(base, 'totalCount')) base = Object.getPrototypeOf(base);
  return base === pool || pool.query !== base?.query;
}

/**
 * Runs oncekey's statements on a pg Pool that the app uses too.
 *
 * They wait here and not in the pool's queue, where they would stand behind the app's, could not be
 * withdrawn, and would connect with no time limit. If the pool has no room for long they use a
 * `Spare`. Each has a time limit, which closes a connection that has gone silent.
 */
class SharedPool {
  /** @type {Array<() => void>} */
  #waiting = [];
  /** @type {NodeJS.Timeout | undefined} */
  #starvedTimer;
  /** @type {'unknown' | 'asking' | 'read_committed' | 'strict'} */
  #isolation = 'unknown';
  #hasFailed = false;
  /** Each round of timeouts doubles the time limit, or a slow server would finish nothing. */
  #doublings = 0;
  #nextPingAt = 0;
  #pool;
  #spare;

  /** @param {any} pool */
  constructor(pool) {
    this.#pool = pool;
    this.#spare = new Spare(pool, this.#serve);
    // pg announces these before it has made the room.
    for (const event of ['acquire', 'release', 'remove']) pool.on(event, this.#serveSoon);
  }

  /** @returns {number} */
  get size() {
    return this.#pool.options.max;
  }

  /** @param {() => void} send Called when it can `query` once without waiting for a connection. */
  whenReady = (send) => {
    this.#waiting.push(send);
    this.#serve();
  };

  /** Whether the pool would hand over an idle connection, or open one within this call. */
  #hasRoom() {
    const { waitingCount, idleCount, totalCount } = this.#pool;
    return idleCount > 0 ? waitingCount < idleCount : totalCount < this.size;
  }

  #canSend() {
    return this.#hasRoom() || this.#spare.isFree || this.#pool.ending;
  }

  #serveSoon = () => {
    if (this.#waiting.length > 0) queueMicrotask(this.#serve);
  };

  #serve = () => {
    while (this.#waiting.length > 0 && this.#isolation !== 'asking' && this.#canSend()) {
      if (this.#isolation === 'unknown') this.#askIsolation();
      else this.#waiting.shift()?.();
    }
    if (this.#waiting.length > 0) {
      this.#spare.borrowIfRefused();
      this.#starvedTimer ??= setTimeout(this.#onStarved, STARVED_AFTER_MS).unref();
    } else {
      clearTimeout(this.#starvedTimer);
      this.#starvedTimer = undefined;
    }
  };

  #onStarved = () => {
    this.#starvedTimer = undefined;
    if (!this.#hasRoom()) this.#spare.open();
    this.#serve();
  };

  /**
   * At a stricter default than READ COMMITTED, batches of unrelated keys abort each other. Others
   * wait for the answer, though not for long: a conflict would teach the same.
   */
  async #askIsolation() {
    this.#isolation = 'asking';
    const goOn = () => {
      if (this.#isolation === 'asking') this.#isolation = 'read_committed';
      this.#serve();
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
  async connect(timeoutMs) {
    return this.#withConnectTimeout(timeoutMs, () => this.#pool.connect());
  }

  /**
   * By default pg waits for ever for a server that accepts a connection and then says nothing.
   * @template T
   * @param {number} timeoutMs
   * @param {() => T} action
   */
  #withConnectTimeout(timeoutMs, action) {
    const pool = this.#pool;
    const willConnect = pool.idleCount === 0 && pool.totalCount < this.size;
    if (!willConnect || pool.options.connectionTimeoutMillis) return action();
    const connectionTimeoutMillis = Math.max(doubled(timeoutMs, 1), SHORTEST_CONNECT_TIMEOUT_MS);
    return withPoolOptions(pool, { connectionTimeoutMillis }, action);
  }

  #needsSpare() {
    return this.#spare.isFree && !this.#hasRoom();
  }

  /**
   * @param {number} timeoutMs
   * @returns {Promise<Checkout>}
   */
  async #checkOut(timeoutMs) {
    if (this.#needsSpare()) return this.#spare.take();
    const client = await this.connect(timeoutMs).catch((error) => Promise.reject(noEffect(error)));
    // The pool does not listen while a connection is out, and its query fails by itself.
    client.on('error', ignore);
    return { client, release: (isBroken) => client.off('error', ignore).release(isBroken) };
  }

  /**
   * @param {string} text
   * @param {unknown[]} values
   * @param {number} timeoutMs
   * @returns {Promise<Result>}
   */
  async query(text, values, timeoutMs) {
    const doublings = this.#doublings;
    const limitMs = Math.ceil(doubled(timeoutMs, doublings));
    const startedAt = performance.now();
    const timer = setTimeout(this.#pingIdle, overdueAfter(timeoutMs), limitMs).unref();
    try {
      let running;
      if (this.#hasFailed || this.#isolation === 'strict') {
        running = this.#runGuarded(text, values, limitMs);
      } else if (this.#needsSpare()) {
        running = this.#runPlain(text, limitMs, values);
      } else {
        running = this.#withConnectTimeout(timeoutMs, () => this.#runOnPool(text, values, limitMs));
      }
      const result = await running;
      if (performance.now() - startedAt < timeoutMs)
        [this.#hasFailed, this.#doublings] = [false, 0];
      return result;
    } catch (error) {
      this.#hasFailed = true;
      if (isSerializationFailure(error)) this.#isolation = 'strict';
      if (!isReadTimeout(error) && !isCancelled(error)) throw error;
      this.#doublings = Math.max(this.#doublings, Math.min(doublings + 1, MOST_DOUBLINGS));
      throw isCancelled(error) ? noEffect(timedOut()) : timedOut();
    } finally {
      clearTimeout(timer);
      this.#serveSoon();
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
    const { client, release } = await this.#checkOut(limitMs);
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
    const { client, release } = await this.#checkOut(limitMs);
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

  /**
   * When one connection is silent, the idle ones may be dead too. This takes each out of the pool
   * until it answers, so that they are found at once and not one failed call at a time.
   * @param {number} limitMs
   */
  #pingIdle = (limitMs) => {
    const { idleCount, waitingCount } = this.#pool;
    if (performance.now() < this.#nextPingAt) return;
    this.#nextPingAt = performance.now() + Math.min(limitMs, PING_PAUSE_MS);
    for (let left = idleCount - waitingCount; left > 0; left--) {
      this.#runPlain('SELECT 1', limitMs).catch(ignore);
    }
  };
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
  const shared = sharedPools.get(pool) ?? new (showsState ? SharedPool : PoolFacade)(pool);
  sharedPools.set(pool, shared);
  return shared;
}

module.exports = { SharedPool, sharedPoolOf };
