'use strict';

const net = require('node:net');
const { promisify, types } = require('node:util');
const { failure } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { isAtLimit, leavesSound } = require('./errors');
const { Session } = require('./session');

/** @import { Connector } from '../sql/pool' */

const GOODBYE_MS = 1000;

/**
 * The callback pool behind either kind of mysql2 pool. Undefined for anything else.
 * @param {any} given
 */
const corePoolOf = (given) =>
  [given, given?.pool].find((it) => it?.promise && it.getConnection && it.config?.connectionConfig);

/** @param {any} config A socket of our own making can be unreferenced, and destroyed at any moment. */
function socketFor(config) {
  if (config.stream) return config.stream({ config });
  if (config.socketPath) return net.connect(config.socketPath);
  return net.connect({ port: config.port, host: config.host, noDelay: true, keepAlive: true });
}

/**
 * Makes a connection as the pool itself would, with its settings and its `connection` hooks.
 * @param {any} pool A callback pool.
 * @returns {Connector<Session>}
 */
const connectorOf = (pool) => ({
  open(onBroken) {
    const theirs = pool.config.connectionConfig;
    const socket = socketFor(theirs);
    socket.unref?.();
    const connectionConfig = Object.assign(
      Object.create(Object.getPrototypeOf(theirs), Object.getOwnPropertyDescriptors(theirs)),
      { stream: socket, connectTimeout: 0 },
    );
    const own = new pool.constructor({ config: { connectionConfig, connectionLimit: 1 } });
    async function connect() {
      const connection = await promisify(own.getConnection).call(own);
      connection.on('error', onBroken).on('end', onBroken);
      for (const hook of pool.listeners('connection')) {
        // A hook may return mysql2's Query, whose `then` throws.
        const result = hook.call(pool, connection);
        if (types.isPromise(result)) await result;
      }
      return new Session(connection).setUp();
    }
    const destroy = () =>
      socket.destroy(failure('oncekey closed this connection', 'PROTOCOL_CONNECTION_LOST'));
    /** @param {boolean} isSound */
    function close(isSound) {
      if (!isSound) return destroy();
      // The server logs a connection that ends with no goodbye.
      own.end(ignore);
      return socket.setTimeout?.(GOODBYE_MS, destroy);
    }
    return { ready: connect(), close };
  },
  // mysql2 has no public sign of this. Without it, connections close when they have been idle.
  isEnded: () => pool._closed === true,
  isAtLimit,
  leavesSound,
});

module.exports = { connectorOf, corePoolOf };
