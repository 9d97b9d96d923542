'use strict';

// Where the statements on a table run: on connections of our own, or failing that, on the app's client.

const { promisify } = require('node:util');
const { timedOut } = require('../../base/clock');
const { failure } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { noEffect } = require('../contract');
const { CONNECT_TIMEOUT_MS, ownPoolOf } = require('../sql/pool');
const errors = require('./errors');
const { Prepared } = require('./prepared');
const { IF_IN_TRANSACTION, STATUS_OF_TRANSACTION, beginGuarded } = require('./sql');

/** @import { PostgresLikeClient } from '../../../index' */
/** @import { Connector, OwnPool } from '../sql/pool' */
/** @import { Statements } from './sql' */
/** @typedef {{ rows: any[], rowCount: number | null }} Result */
/** @typedef {(text: string, values: unknown[], isForOneRow?: boolean) => Promise<Result>} Query */
/** @typedef {{ client: PostgresLikeClient, prepared: Prepared }} Own */

/**
 * @typedef {object} Connections
 * @property {OwnPool<Own>} [pool]
 * @property {boolean} isStrict Whether the default isolation level is above READ COMMITTED.
 * @property {Map<string, Statements>} tables By the name that the app gave, once its schema is known.
 * @property {(timeoutMs: number, work: (query: Query) => Promise<Result>) => Promise<Result>} use
 */

/**
 * Makes a connection as the pool itself would, with its settings and the hooks that set one up.
 * @param {any} pool
 * @returns {Connector<Own>}
 */
const connectorOf = (pool) => ({
  open(onBroken) {
    const { options } = pool;
    const connectionTimeoutMillis = options.connectionTimeoutMillis || CONNECT_TIMEOUT_MS;
    // The password is not enumerable. A pipelined client would not end under a silent statement.
    const own = { password: options.password, connectionTimeoutMillis, pipeline: false };
    const client = new pool.Client({ ...options, ...own }).on('error', onBroken);
    async function connect() {
      const connecting = client.connect();
      client.unref?.();
      await connecting;
      const verify = options.verify && promisify(options.verify);
      const hooks = [options.onConnect, ...pool.listeners('connect'), verify].filter(Boolean);
      for (const hook of hooks) await hook.call(pool, client);
      if (hooks.length > 0 && (await client.query(IF_IN_TRANSACTION)).rowCount > 0) {
        throw failure("a hook of the adapter's pool left a transaction open", 'TRANSACTION_OPEN');
      }
      return { client, prepared: new Prepared(client) };
    }
    return { ready: connect(), close: () => void Promise.resolve(client.end()).catch(ignore) };
  },
  isEnded: () => pool.ending,
  isAtLimit: errors.isAtLimit,
  leavesSound: errors.leavesSound,
  idleMs: pool.options.idleTimeoutMillis || undefined,
  lifetimeMs: pool.options.maxLifetimeSeconds * 1000 || undefined,
});

/** @implements {Connections} */
class OwnConnections {
  isStrict = false;
  tables = new Map();

  /** @param {OwnPool<Own>} pool */
  constructor(pool) {
    this.pool = pool;
  }

  /** @type {Connections['use']} */
  use(timeoutMs, work) {
    return this.pool.use(timeoutMs, ({ client, prepared }, limitMs) =>
      work((text, values, isForOneRow) =>
        this.isStrict || this.pool.isSlow
          ? inTransaction(client, limitMs, () => client.query(text, values))
          : (isForOneRow ? prepared : client).query(text, values),
      ),
    );
  }
}

/**
 * Two more round trips buy READ COMMITTED, without which batches of unrelated keys abort each other,
 * and a time limit on the server, where a wait for a lock outlives its connection. A session's own
 * settings would reach the app through PgBouncer.
 * @param {PostgresLikeClient} client
 * @param {number} limitMs
 * @param {() => Promise<Result>} send
 */
async function inTransaction(client, limitMs, send) {
  try {
    await client.query(beginGuarded(limitMs));
    const result = await send();
    await client.query('COMMIT');
    return result;
  } catch (error) {
    if (errors.isCancelled(error)) throw noEffect(timedOut());
    if (errors.leavesSound(error)) await client.query('ROLLBACK');
    throw error;
  }
}

/**
 * A client that is no pg Pool may be in the midst of the app's transaction. So each statement gives
 * the id of the transaction that it ran in, and counts only if that has committed.
 * @implements {Connections}
 */
class AppConnection {
  isStrict = false;
  tables = new Map();
  #client;

  /** @param {PostgresLikeClient & { getTransactionStatus?: () => string | null }} client */
  constructor(client) {
    this.#client = client;
  }

  /** @type {Connections['use']} */
  use(_timeoutMs, work) {
    return work((text, values) => this.#query(text, values));
  }

  /** @type {Query} */
  async #query(text, values) {
    const client = this.#client;
    // Where the client says so, the app's transaction is spared the statement too.
    const isInTransaction = () => /[TE]/.test(client.getTransactionStatus?.() ?? '');
    if (isInTransaction()) throw errors.transactionOpen();
    const result = await client.query(text, values);
    if (!Array.isArray(result?.rows)) {
      throw noEffect(
        failure("the client's query() gave no { rows }, as pg's does", 'ADAPTER_REPLY'),
      );
    }
    const xid = result.rows[0]?.xid;
    if (!xid) return result;
    // A transaction can commit and still have rolled back to a savepoint.
    if (isInTransaction()) throw errors.transactionOpen();
    // The statement has had its effect, whatever becomes of this one.
    const asked = await client.query(STATUS_OF_TRANSACTION, [xid]).catch(ignore);
    if (asked?.rows[0].status !== 'committed') throw errors.transactionOpen();
    return result;
  }
}

/** @type {WeakMap<object, Connections>} */
const byClient = new WeakMap();

/** @type {(client: any, maxConnections: number | undefined) => Connections} */
function connectionsOf(client, maxConnections) {
  const isPool = typeof client.Client === 'function' && client.options && client.listeners;
  const pool = isPool && ownPoolOf(client, connectorOf(client), maxConnections);
  const found =
    byClient.get(client) ?? (pool ? new OwnConnections(pool) : new AppConnection(client));
  byClient.set(client, found);
  return found;
}

module.exports = { connectionsOf };
