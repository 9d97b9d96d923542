'use strict';

const { failure } = require('../../base/errors');
const { noEffect } = require('../contract');
const { isConflict, isRejection, tooLarge } = require('./errors');

/** @typedef {Record<string, string>} Settings Session variables, and SQL for their values. */
/** @typedef {{ maxBytes: number, isMariadb: boolean, corrections: Settings }} Habits */

const IN_TRANSACTION = 1;
/** What the packet holds beside its statement, the hint included. */
const PACKET_OVERHEAD = 64;
const TAKES_HINT = /^(SELECT|INSERT|UPDATE|DELETE)/;

const SHOW_HABITS = `SHOW SESSION VARIABLES WHERE Variable_name IN
  ('version', 'max_allowed_packet', 'autocommit', 'sql_safe_updates', 'tx_isolation', 'transaction_isolation')`;

/** Lists of text, whatever the pool's own options and character set are. */
const AS_TEXT = {
  rowsAsArray: true,
  nestTables: false,
  namedPlaceholders: false,
  typeCast: (/** @type {any} */ field) => field.string('utf8'),
};

/** @type {WeakMap<object, Habits>} */
const habitsOf = new WeakMap();

/**
 * @param {Record<string, string>} variables
 * @returns {Habits}
 */
function habitsFrom(variables) {
  /** @type {Settings} */
  const corrections = {};
  for (const [name, value] of Object.entries(variables)) {
    if (name === 'autocommit' && value === 'OFF') corrections[name] = '1';
    if (name === 'sql_safe_updates' && value === 'ON') corrections[name] = '0';
    // It would replay a save that is then rolled back.
    if (value === 'READ-UNCOMMITTED') corrections[name] = `'READ-COMMITTED'`;
  }
  const maxBytes = Number(variables.max_allowed_packet) - PACKET_OVERHEAD;
  return { maxBytes, isMariadb: /mariadb/i.test(variables.version), corrections };
}

/** One connection of the app's pool while it is checked out. It is given back as it was found. */
class Session {
  /** The length of the longest statement that the server takes. */
  maxBytes = Infinity;
  /** @type {string[]} */
  #changed = [];
  #isMariadb = false;
  #connection;
  #hint;

  /**
   * @param {any} connection
   * @param {number} limitMs After this the connection is closed.
   */
  constructor(connection, limitMs) {
    this.#connection = connection;
    // On MySQL a wait for a locked table outlives its client, and these would use up `max_connections`.
    this.#hint = `/*+ SET_VAR(lock_wait_timeout=${Math.ceil(limitMs / 1000) + 1}) */`;
  }

  async open() {
    let habits = habitsOf.get(this.#connection);
    if (!habits) {
      habits = habitsFrom(Object.fromEntries(await this.read(SHOW_HABITS)));
      habitsOf.set(this.#connection, habits);
    }
    this.maxBytes = habits.maxBytes;
    this.#isMariadb = habits.isMariadb;
    await this.set(habits.corrections);
    // A read would see that transaction's own save, or its old snapshot. The status that mysql2 has
    // kept is stale after an error, and older versions keep none.
    const mayBeOpen = (this.#connection.serverStatus ?? IN_TRANSACTION) & IN_TRANSACTION;
    if (mayBeOpen) await this.write('DO 0');
  }

  /** @param {Settings} settings They hold until `restore`. */
  async set(settings) {
    const names = Object.keys(settings);
    if (names.length === 0) return;
    await this.#send(
      `SET ${names.map((it) => `@oncekey_${it} = @@${it}, SESSION ${it} = ${settings[it]}`)}`,
    );
    this.#changed.push(...names);
  }

  async restore() {
    const names = this.#changed.splice(0);
    if (names.length > 0)
      await this.#send(`SET ${names.map((it) => `SESSION ${it} = @oncekey_${it}`)}`);
  }

  get isChanged() {
    return this.#changed.length > 0;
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
    throw noEffect(
      failure('the pool gave a connection with a transaction left open', 'TRANSACTION_LEFT_OPEN'),
    );
  }

  /**
   * As `write`, but it does nothing and gives undefined if a lock is in the way. MySQL cannot refuse
   * to wait for one, so there it always gives undefined.
   * @param {() => string} sqlOf
   */
  async writeUnlessLocked(sqlOf) {
    if (!this.#isMariadb) return undefined;
    return this.write(`SET STATEMENT innodb_lock_wait_timeout = 0 FOR ${sqlOf()}`).catch((error) =>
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
      if (sql.length > this.maxBytes) throw tooLarge();
      /** @type {(error: any, result: unknown) => void} */
      const settle = (error, result) => {
        if (!error) return resolve(result);
        // It holds keys and records, and errors get logged.
        delete error.sql;
        reject(error);
      };
      const hinted = this.#isMariadb ? sql : sql.replace(TAKES_HINT, `$& ${this.#hint}`);
      this.#connection.query({ sql: hinted, ...AS_TEXT }, settle);
    });
  }
}

module.exports = { Session };
