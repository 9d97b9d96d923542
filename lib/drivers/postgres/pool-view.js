'use strict';

const { backoff } = require('../../base/backoff');
const { isRestarting } = require('./errors');

/** @import { PoolView } from '../sql/shared-pool' */

const SHORTEST_CONNECT_TIMEOUT_MS = 10_000;
const SPARE_CONNECT_TIMEOUT_MS = 5000;

/**
 * Runs `action` with other pool options, which pg reads as `connect` or `query` is called.
 * @template T
 * @param {any} pool
 * @param {Record<string, number>} options
 * @param {() => T} action
 */
function withPoolOptions(pool, options, action) {
  const before = Object.keys(options).map((name) => [name, pool.options[name]]);
  Object.assign(pool.options, options);
  try {
    return action();
  } finally {
    for (const [name, value] of before) {
      if (value === undefined) delete pool.options[name];
      else pool.options[name] = value;
    }
  }
}

/** @implements {PoolView} */
class PgPoolView {
  #pool;

  /** @param {any} pool */
  constructor(pool) {
    this.#pool = pool;
  }

  get size() {
    return this.#pool.options.max;
  }

  get total() {
    return this.#pool.totalCount;
  }

  get idle() {
    return this.#pool.idleCount;
  }

  get waiting() {
    return this.#pool.waitingCount;
  }

  get isEnding() {
    return this.#pool.ending;
  }

  /** @param {() => void} listener */
  onChange(listener) {
    for (const event of ['acquire', 'release', 'remove']) this.#pool.on(event, listener);
  }

  /** @param {number} [timeoutMs] */
  async connect(timeoutMs) {
    const connect = () => this.#pool.connect();
    return timeoutMs === undefined ? connect() : this.withConnectTimeout(timeoutMs, connect);
  }

  connectBeyond() {
    const pool = this.#pool;
    const connectionTimeoutMillis =
      pool.options.connectionTimeoutMillis || SPARE_CONNECT_TIMEOUT_MS;
    return withPoolOptions(pool, { max: this.total + 1, connectionTimeoutMillis }, () =>
      pool.connect(),
    );
  }

  /** @type {PoolView['release']} */
  release(client, isBroken) {
    client.release(isBroken);
  }

  /** @param {unknown} error Only Postgres or a pooler gives a severity. */
  isRefusal(error) {
    return Boolean(Object(error).severity) && !isRestarting(error);
  }

  /**
   * By default pg waits for ever for a server that accepts a connection and then says nothing.
   * @template T
   * @param {number} timeoutMs
   * @param {() => T} action
   */
  withConnectTimeout(timeoutMs, action) {
    const pool = this.#pool;
    const willConnect = pool.idleCount === 0 && pool.totalCount < this.size;
    if (!willConnect || pool.options.connectionTimeoutMillis) return action();
    const connectionTimeoutMillis = Math.max(backoff(timeoutMs, 1), SHORTEST_CONNECT_TIMEOUT_MS);
    return withPoolOptions(pool, { connectionTimeoutMillis }, action);
  }
}

module.exports = { PgPoolView };
