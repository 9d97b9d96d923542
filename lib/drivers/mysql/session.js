'use strict';

const { failure } = require('../../base/errors');
const { noEffect } = require('../contract');
const { isConflict, isInTransaction, isRejection, tooLarge } = require('./errors');
const { PROBE } = require('./sql');

/**
 * What a connection has learnt of its server.
 * @typedef {object} Server
 * @property {number} maxBytes The length of the longest statement that it takes.
 * @property {boolean} isMariadb
 * @property {string | null} database The one that a table with no database of its own is in.
 * @property {boolean} hasSnapshotIsolation Whether it has MariaDB's `innodb_snapshot_isolation`.
 * @property {boolean} showsTransactions Whether `PROBE` fails inside one. Vitess swallows it.
 */

const IN_TRANSACTION = 1;
/** What the packet holds beside its statement, with room for the prefix that `saveIn` adds. */
const PACKET_OVERHEAD = 128;

const SHOW_VARIABLES = `SHOW SESSION VARIABLES WHERE Variable_name IN
  ('version', 'max_allowed_packet', 'tx_isolation', 'transaction_isolation', 'innodb_snapshot_isolation')`;

/** Lists of text, whatever the pool's own options and character set are. */
const AS_TEXT = {
  rowsAsArray: true,
  nestTables: false,
  namedPlaceholders: false,
  typeCast: (/** @type {any} */ field) => field.buffer()?.toString() ?? null,
};

/** One connection of our own. Each statement commits by itself, and barely waits for a lock. */
class Session {
  /** @type {Server} */
  server = {
    maxBytes: Infinity,
    isMariadb: false,
    database: null,
    hasSnapshotIsolation: false,
    showsTransactions: true,
  };
  #lockWaitSeconds = 0;
  #connection;

  /** @param {any} connection */
  constructor(connection) {
    this.#connection = connection;
  }

  /** Overrules what the server's defaults and the pool's hooks have set, where a key depends on it. */
  async setUp() {
    await this.read('SET SESSION autocommit = 1, sql_safe_updates = 0, sql_select_limit = 1000000');
    const variables = Object.fromEntries(await this.read(SHOW_VARIABLES));
    const isMariadb = /mariadb/i.test(variables.version);
    // MySQL takes no less than a second.
    await this.read(`SET SESSION innodb_lock_wait_timeout = ${isMariadb ? 0 : 1}`);
    if (Object.values(variables).includes('READ-UNCOMMITTED')) {
      // It would replay a save that is then rolled back.
      await this.read('SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED');
    }
    await this.read('START TRANSACTION');
    const showsTransactions = await this.read(PROBE).then(() => false, isInTransaction);
    await this.read('ROLLBACK AND NO CHAIN NO RELEASE');
    const [[database]] = await this.read('SELECT DATABASE()');
    const maxBytes = Number(variables.max_allowed_packet) - PACKET_OVERHEAD;
    const hasSnapshotIsolation = 'innodb_snapshot_isolation' in variables;
    this.server = { maxBytes, isMariadb, database, hasSnapshotIsolation, showsTransactions };
    return this;
  }

  /**
   * On MySQL a wait for a locked table outlives its client, and these would use up `max_connections`.
   * Gives a promise only if the limit is a new one.
   * @param {number} limitMs After this the connection is closed.
   */
  limitWaits(limitMs) {
    const seconds = Math.min(Math.ceil(limitMs / 1000) + 1, 3600);
    if (this.server.isMariadb || seconds === this.#lockWaitSeconds) return undefined;
    this.#lockWaitSeconds = seconds;
    return this.read(`SET SESSION lock_wait_timeout = ${seconds}`);
  }

  /**
   * @param {string} sql
   * @returns {Promise<string[][]>}
   */
  read(sql) {
    return this.#send(sql);
  }

  /**
   * Gives the number of rows that changed. With `FOUND_ROWS`, one that was already so counts too.
   * @param {string} sql
   * @returns {Promise<number>}
   */
  async write(sql) {
    const { affectedRows, serverStatus } = await this.#send(sql).catch((error) =>
      Promise.reject(isRejection(error) ? noEffect(error) : error),
    );
    if (!(serverStatus & IN_TRANSACTION)) return affectedRows;
    // The connection is then closed, which rolls this write back.
    const message = "a hook of the pool left a transaction open on oncekey's connection";
    throw noEffect(failure(message, 'TRANSACTION_OPEN'));
  }

  /**
   * As `write`, but it does nothing and gives undefined if a lock is in the way. MySQL cannot refuse
   * to wait for one, so there it always gives undefined.
   * @param {() => string} sqlOf
   */
  async writeUnlessLocked(sqlOf) {
    if (!this.server.isMariadb) return undefined;
    return this.write(sqlOf()).catch((error) =>
      isConflict(error) ? undefined : Promise.reject(error),
    );
  }

  /**
   * @param {string} sql
   * @returns {Promise<any>}
   */
  #send(sql) {
    return new Promise((resolve, reject) => {
      // The server would close the connection, and the client may then see no more than that.
      if (sql.length > this.server.maxBytes) throw tooLarge();
      /** @type {(error: any, result: unknown) => void} */
      const settle = (error, result) => {
        if (!error) return resolve(result);
        // It holds keys and records, and errors get logged.
        delete error.sql;
        reject(error);
      };
      this.#connection.query({ sql, ...AS_TEXT }, settle);
    });
  }
}

module.exports = { Session };
