'use strict';

const { ignore } = require('../../base/events');
const { isAlreadyEnded, savepointsOf, senderOf } = require('../sql/clients');
const { rowLocked, saveOnceUnlocked } = require('../sql/locks');

/** @import { Complete, Joined, SaveOutcome } from '../contract' */
/** @import { MysqlTable } from './table' */

const SAVEPOINT = 'oncekey_mark';
/** Each client wraps the server's error in its own, and keeps this much of it. */
const NO_SAVEPOINT = /\b1305\b|ER_SP_DOES_NOT_EXIST/;

/** @param {any} error */
const isSavepointMissing = (error) =>
  [error, error?.cause, error?.original].some((it) => it?.errno === 1305) ||
  NO_SAVEPOINT.test(error?.message);

/**
 * The only cell of a result, however the client nests it. Undefined if there is no row.
 * @param {any} result
 * @returns {string | undefined}
 */
function cellOf(result) {
  if (typeof result !== 'object' || Buffer.isBuffer(result)) return result?.toString();
  return cellOf(result.rows ?? Object.values(result)[0]);
}

/**
 * A transaction that the user's own client began.
 * @implements {Joined}
 */
class JoinedTransaction {
  #tx;
  #send;
  #table;

  /**
   * @param {unknown} tx
   * @param {MysqlTable} table
   */
  constructor(tx, table) {
    const send = senderOf(tx, 'mysql2');
    this.#tx = tx;
    this.#send = (/** @type {string} */ sql) => send(sql, []);
    this.#table = table;
  }

  /** A savepoint outlasts its statement only in a transaction. */
  async #isOpen() {
    await this.#send(`SAVEPOINT ${SAVEPOINT}`);
    try {
      await this.#send(`RELEASE SAVEPOINT ${SAVEPOINT}`);
      return true;
    } catch (error) {
      if (isSavepointMissing(error)) return false;
      throw error;
    }
  }

  /**
   * @param {Complete} call
   * @param {Complete[]} earlier
   * @returns {Promise<SaveOutcome>}
   */
  async save(call, earlier) {
    if (!(await this.#isOpen())) return 'no_transaction';
    try {
      return await saveOnceUnlocked(() => this.#trySave(call, earlier), call.timeoutMs);
    } catch (error) {
      // An error leaves a MySQL transaction free to commit with no record, or else ends it, so that
      // what the handler writes next commits at once.
      await this.#replace();
      throw error;
    }
  }

  /**
   * @param {Complete} call
   * @param {Complete[]} earlier
   * @returns {Promise<SaveOutcome>}
   */
  async #trySave(call, earlier) {
    const { sql } = this.#table;
    const found = cellOf(await this.#send(sql.lock(call.key)));
    const token = found && Buffer.from(found, 'hex').toString();
    if (token === call.token) {
      await this.#send(sql.completeAll([call]));
      return 'saved';
    }
    // The store's own connection sees what has committed, and through locks.
    if ((await this.#table.owner(call))?.token !== call.token) return 'fenced';
    if (earlier.some(({ receipt }) => receipt === token)) return 'repeated';
    if (token === undefined) throw rowLocked();
    return 'fenced';
  }

  async isOutsideTransaction() {
    try {
      return !(await this.#isOpen());
    } catch (error) {
      // Otherwise the connection is lost, and nothing on it can commit.
      return isAlreadyEnded(this.#tx, error);
    }
  }

  async doom() {
    // On a pool, the read-only transaction would be left for whoever got that connection next.
    if (await this.#isOpen().catch(ignore)) await this.#replace();
  }

  /** Replaces the transaction with one that can write nothing. */
  async #replace() {
    const savepoints = savepointsOf(this.#tx).map((name) => `SAVEPOINT ${name}`);
    try {
      // It stops at a failure: START TRANSACTION would commit what ROLLBACK has not undone.
      for (const sql of ['ROLLBACK', 'START TRANSACTION READ ONLY', ...savepoints])
        await this.#send(sql);
    } catch {
      // The connection is lost, and its transaction with it.
    }
  }
}

module.exports = { JoinedTransaction };
