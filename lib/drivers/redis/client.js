'use strict';

// What differs between ioredis and node-redis.

const { setMaxListeners } = require('node:events');
const { failure } = require('../../base/errors');
const { ignore } = require('../../base/events');

/**
 * @typedef {object} Client
 * @property {(script: string, keys: string[], args: string[]) => Promise<any>} eval
 * @property {Client['eval']} [evalSha]
 * @property {(key: string, value: string, ms: string) => Promise<boolean>} [setIfAbsent]
 * @property {boolean} isCluster
 * @property {(database: number) => Promise<unknown>} select
 * @property {() => Promise<Primary[]>} primaries In the same order on every connection.
 * @property {() => 'lazy' | 'open' | 'closed'} state A lazy one connects at its first command.
 * @property {() => boolean} isConnected False if it has been closed, or knows that it is cut off.
 * @property {() => Duplicate} [duplicate]
 */

/**
 * @typedef {object} Primary
 * @property {(script: string, args: string[]) => Promise<any>} eval With no keys.
 * @property {() => Promise<unknown>} info
 */

/**
 * A second connection with the same settings.
 * @typedef {object} Duplicate
 * @property {Client} client
 * @property {Promise<unknown>} connected
 * @property {() => void} close
 */

/** @type {(nodes: any[], nameOf: (node: any) => string) => any[]} */
const sortedBy = (nodes, nameOf) => nodes.toSorted((a, b) => nameOf(a).localeCompare(nameOf(b)));

/**
 * @param {any} client
 * @returns {Client}
 */
const ioredis = (client) => ({
  eval: (script, keys, args) => client.eval(script, keys.length, ...keys, ...args),
  evalSha:
    client.evalsha && ((sha, keys, args) => client.evalsha(sha, keys.length, ...keys, ...args)),
  isCluster: client.isCluster === true,
  select: (database) => client.select(database),
  async primaries() {
    // Until it is ready, a Cluster knows only the nodes that it was given.
    if (client.isCluster && client.status !== 'ready') await client.ping();
    const addressOf = (/** @type {any} */ { options }) => `${options.host}:${options.port}`;
    const nodes = client.isCluster ? sortedBy(client.nodes('master'), addressOf) : [client];
    return nodes.map((/** @type {any} */ node) => ({
      eval: (/** @type {string} */ script, /** @type {string[]} */ args) =>
        node.eval(script, 0, ...args),
      info: () => node.info(),
    }));
  },
  state: () => (client.status === 'wait' ? 'lazy' : client.status === 'end' ? 'closed' : 'open'),
  isConnected: () => client.status === 'ready' || client.status === 'connect',
  duplicate: client.duplicate && (() => duplicateIoredis(client)),
});

/**
 * @param {any} client
 * @returns {Duplicate}
 */
function duplicateIoredis(client) {
  const copy = client.isCluster
    ? client.duplicate([], { lazyConnect: true })
    : client.duplicate({ lazyConnect: true });
  copy.on('error', ignore);
  const close = () => copy.disconnect();
  /** @type {Client['setIfAbsent']} node-redis spells these options anew in each version. */
  const setIfAbsent = async (key, value, ms) =>
    (await copy.set(key, value, 'PX', ms, 'NX')) === 'OK';
  return { client: { ...ioredis(copy), setIfAbsent }, connected: copy.connect(), close };
}

const isOldCluster = (/** @type {any} */ client) => 'masters' in client && !client.destroy;

/**
 * @param {any} client
 * @returns {Client}
 */
function nodeRedis(client) {
  const isCluster = 'masters' in client;
  const commands = client.options?.legacyMode ? client.v4 : client;
  /** @type {(method: 'eval' | 'evalSha') => Client['eval']} */
  const run = (method) => (script, keys, args) => {
    if (!isOldCluster(client)) return commands[method](script, { keys, arguments: args });
    // node-redis 4 sends a script to any node unless it is told the key.
    const command = [method.toUpperCase(), script, String(keys.length), ...keys, ...args];
    return client.sendCommand(keys[0], false, command);
  };
  return {
    eval: run('eval'),
    evalSha: run('evalSha'),
    isCluster,
    select: (database) => commands.select(database),
    async primaries() {
      const masters = isCluster && sortedBy(client.masters, ({ address }) => address);
      const nodes = masters ? masters.map((node) => client.nodeClient(node)) : [commands];
      return (await Promise.all(nodes)).map((node) => ({
        eval: (script, args) => node.eval(script, { keys: [], arguments: args }),
        info: () => node.info(),
      }));
    },
    state: () => (client.isOpen === false ? 'closed' : 'open'),
    isConnected: () => client.isReady ?? client.isOpen,
    duplicate: client.duplicate && (() => duplicateNodeRedis(client)),
  };
}

/**
 * A node-redis 4 Cluster cannot close a connection that is still in its handshake, as with a silent
 * node. These options give each socket `signal`, at the address that `cluster` uses for its node.
 * A socket made after the abort would ignore it, so there is one root and no reconnecting.
 * @param {any} cluster
 * @param {AbortSignal} signal
 */
function abortableOptions(cluster, signal) {
  setMaxListeners(0, signal);
  const socketOf = (/** @type {string} */ address) => {
    signal.throwIfAborted();
    const [, host, port] = /^(.*):(\d+)$/.exec(address) ?? [];
    const inUse = cluster.nodeByAddress.get(address)?.client?.options?.socket;
    return { host, port: Number(port), ...inUse, signal, reconnectStrategy: false };
  };
  const root = cluster.masters[Math.floor(Math.random() * cluster.masters.length)];
  return { nodeAddressMap: socketOf, rootNodes: [{ socket: socketOf(root.address) }] };
}

/**
 * @param {any} client
 * @returns {Duplicate}
 */
function duplicateNodeRedis(client) {
  const closing = new AbortController();
  const options = isOldCluster(client) ? abortableOptions(client, closing.signal) : undefined;
  let hasFailed = false;
  const copy = client.duplicate(options).on('error', () => (hasFailed = true));
  copy.unref?.();
  const connected = copy.connect();
  const destroy = async () => (copy.destroy ? copy.destroy() : copy.disconnect());
  const close = () => {
    // A connection that is still being made outlives the first call.
    destroy()
      .catch(ignore)
      .then(() => connected)
      .then(destroy)
      .catch(ignore);
    closing.abort();
  };
  const own = nodeRedis(copy);
  // node-redis 5.1 says that it is ready after the server has closed its socket in the handshake.
  const isConnected = () => (own.isCluster || !hasFailed) && own.isConnected();
  return { client: { ...own, isConnected }, connected, close };
}

/** @param {any} client */
const clientOf = (client) => (typeof client.evalSha === 'function' ? nodeRedis : ioredis)(client);

/**
 * A client's error without what ioredis attaches: the command, with a whole batch's keys and results.
 * @param {{ message: string, code?: any }} error
 */
function withoutCommand(error) {
  const { message, code = /^[A-Z]+(?= )/.exec(message)?.[0] } = error ?? {};
  return failure(message, /max number of clients/.test(message) ? 'CONNECTION_LIMIT' : code);
}

module.exports = { clientOf, withoutCommand };
