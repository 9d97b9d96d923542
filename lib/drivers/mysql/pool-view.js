'use strict';

const { failure } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { isFromServer, isInterrupted } = require('./errors');

/** @import { PoolView } from '../sql/shared-pool' */

/**
 * The callback pool behind either kind of mysql2 pool. Undefined for anything else.
 * @param {any} given
 */
const corePoolOf = (given) => [given, given?.pool].find((it) => it?._allConnections && it.config);

/**
 * mysql2 has no public count of its connections.
 * @implements {PoolView}
 */
class Mysql2PoolView {
  #pool;

  /** @param {any} pool */
  constructor(pool) {
    this.#pool = pool;
  }

  get size() {
    return this.#pool.config.connectionLimit || Infinity;
  }

  get total() {
    return this.#pool._allConnections.length;
  }

  get idle() {
    return this.#pool._freeConnections.length;
  }

  get waiting() {
    return this.#pool._connectionQueue.length;
  }

  get isEnding() {
    return this.#pool._closed;
  }

  /** @param {() => void} listener */
  onChange(listener) {
    this.#pool.on('release', listener);
  }

  /** @returns {Promise<any>} */
  connect() {
    return new Promise((resolve, reject) => {
      /** @type {(error: unknown, connection: unknown) => void} */
      const settle = (error, connection) => (error ? reject(error) : resolve(connection));
      this.#pool.getConnection(settle);
    });
  }

  connectBeyond() {
    const { config } = this.#pool;
    const { connectionLimit } = config;
    config.connectionLimit = this.total + 1;
    const connecting = this.connect();
    config.connectionLimit = connectionLimit;
    return connecting;
  }

  /** @type {PoolView['release']} */
  release(connection, isBroken) {
    if (!isBroken) return connection.release();
    connection.on('error', ignore).destroy();
    // That only says goodbye, which a silent server never answers. The error ends the commands that
    // wait on the connection, or `pool.end()` would wait for ever behind them.
    connection.stream.destroy(
      failure('oncekey closed this connection', 'PROTOCOL_CONNECTION_LOST'),
    );
  }

  /** @param {unknown} error */
  isRefusal(error) {
    return isFromServer(error) && !isInterrupted(error);
  }
}

module.exports = { Mysql2PoolView, corePoolOf };
