'use strict';

// What differs between ioredis and node-redis.

const { failure } = require('../../base/errors');
const { PAGE_ROWS } = require('../contract');
const { SCRIPT, SCRIPT_SHA } = require('./script');

/**
 * @typedef {object} Dialect
 * @property {(keys: string[], args: string[]) => Promise<unknown[]>} bySource
 * @property {(keys: string[], args: string[]) => Promise<unknown[]>} [byDigest]
 * @property {boolean} isCluster
 * @property {string} keyPrefix What the client puts before each key, but not before a pattern.
 * @property {() => Promise<any[]>} primaries
 * @property {(node: any, command: string[]) => Promise<any>} send
 */

/**
 * @param {any} client
 * @returns {Dialect}
 */
const ioredis = (client) => ({
  bySource: (keys, args) => client.eval(SCRIPT, keys.length, ...keys, ...args),
  byDigest:
    client.evalsha && ((keys, args) => client.evalsha(SCRIPT_SHA, keys.length, ...keys, ...args)),
  isCluster: client.isCluster === true,
  keyPrefix: client.options?.keyPrefix ?? '',
  // Until it is ready, a Cluster knows only the nodes that it was given.
  primaries: async () =>
    client.isCluster ? client.ping().then(() => client.nodes('master')) : [client],
  send: (node, [name, ...args]) => node[name](...args),
});

/**
 * @param {any} client
 * @returns {Dialect}
 */
const nodeRedis = (client) => ({
  bySource: (keys, args) => client.eval(SCRIPT, { keys, arguments: args }),
  byDigest: (keys, args) => client.evalSha(SCRIPT_SHA, { keys, arguments: args }),
  isCluster: 'masters' in client,
  keyPrefix: String(client._keyPrefix ?? ''),
  primaries: () =>
    Promise.all(
      client.masters?.map((/** @type {unknown} */ node) => client.nodeClient(node)) ?? [client],
    ),
  send: (node, command) => node.sendCommand(command),
});

/** @param {any} client */
const dialectOf = (client) => (typeof client.evalSha === 'function' ? nodeRedis : ioredis)(client);

/**
 * Runs the script, sending its source if the server does not have it.
 * @param {Dialect} dialect
 * @param {string[]} keys
 * @param {string[]} args
 */
async function evaluate({ bySource, byDigest = bySource }, keys, args) {
  try {
    return await byDigest(keys, args).catch((error) =>
      String(error).includes('NOSCRIPT') ? bySource(keys, args) : Promise.reject(error),
    );
  } catch (error) {
    // ioredis attaches the command, which holds the keys and results of the whole batch.
    const { message, code = /^[A-Z]+(?= )/.exec(message)?.[0] } = Object(error);
    throw failure(message, code);
  }
}

/**
 * Every key that starts with `prefix`, without it.
 * @param {Dialect} dialect
 * @param {string} prefix
 * @returns {AsyncIterable<string[]>}
 */
async function* scanKeys(dialect, prefix) {
  const start = dialect.keyPrefix + prefix;
  const match = ['MATCH', `${start.replace(/[\\*?[\]]/g, '\\$&')}*`, 'COUNT', String(PAGE_ROWS)];
  for (const node of await dialect.primaries()) {
    let cursor = '0';
    do {
      const [next, keys] = await dialect.send(node, ['scan', cursor, ...match]);
      yield keys.map((/** @type {unknown} */ key) => String(key).slice(start.length));
      cursor = String(next);
    } while (cursor !== '0');
  }
}

module.exports = { dialectOf, evaluate, scanKeys };
