'use strict';

const { overdueAfter } = require('../../base/backoff');
const { withDeadline } = require('../../base/clock');
const { misuse, storeUnavailable } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { shortLived } = require('../../base/short-lived');
const { markOf } = require('../contract');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { isAlreadyEnded, savepointsOf, senderOf } = require('../sql/clients');
const { rowLocked, saveOnceUnlocked } = require('../sql/locks');
const { endedTransaction, isInTransaction } = require('./errors');
const { PROBE } = require('./sql');

/** @import { Joined, SaveOutcome, Saving } from '../contract' */
/** @import { MysqlTable } from './table' */

// MySQL prepares neither SAVEPOINT nor START TRANSACTION, and Prisma prepares every statement.

/** The last of these begins a transaction. None of them can commit anything. */
const REPLACE = ['ROLLBACK AND NO CHAIN', 'SET TRANSACTION READ ONLY', 'ROLLBACK AND CHAIN'];

/** A renewal changes the row after the transaction's snapshot, and MariaDB would call that a conflict. */
const PAST_SNAPSHOT = 'SET STATEMENT innodb_snapshot_isolation = OFF FOR ';

const NO_PROBE =
  'saveIn() cannot be used on this server. It ignores SET TRANSACTION, as Vitess and PlanetScale ' +
  'do, so a run that has lost its key could not be stopped from committing. Return the value instead';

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
    if (!table.server.showsTransactions) throw misuse(NO_PROBE);
    const send = senderOf(tx, 'mysql2');
    this.#tx = tx;
    this.#send = shortLived((/** @type {string} */ sql) => send(sql, []));
    this.#table = table;
  }

  /** @param {string} sql A statement on the key's row. */
  #sendOnRow(sql) {
    return this.#send(this.#table.server.hasSnapshotIsolation ? PAST_SNAPSHOT + sql : sql);
  }

  /** The error of its statement would fill the client's log, so a save that goes well does not ask. */
  async #isOpen() {
    try {
      await this.#send(PROBE);
      return false;
    } catch (error) {
      if (isInTransaction(error)) return true;
      throw error;
    }
  }

  /**
   * @param {Saving} call
   * @param {Saving[]} earlier
   * @returns {Promise<SaveOutcome>}
   */
  async save(call, earlier) {
    let outcome;
    try {
      outcome = await saveOnceUnlocked(() => this.#lock(call, earlier), call.timeoutMs);
      if (outcome === 'saved') await this.#sendOnRow(this.#table.joinedSql.completeMarked(call));
      return outcome;
    } catch (error) {
      // An error leaves a MySQL transaction free to commit with no record. A deadlock ends it, so that
      // what the handler writes next would commit at once.
      await (outcome || endedTransaction(error) ? this.#replace() : this.doom());
      throw error;
    }
  }

  /**
   * Locks and marks the row, and gives what a save would come to. The store's own connection sees what has
   * committed, and which rows are locked.
   * @param {Saving} call
   * @param {Saving[]} earlier
   * @returns {Promise<SaveOutcome>}
   */
  async #lock(call, earlier) {
    const table = this.#table;
    const found = cellOf(await this.#sendOnRow(table.joinedSql.lock(call.key)));
    const token = found && Buffer.from(found, 'hex').toString();
    const isOwner = token === call.token;
    if (isOwner) await this.#sendOnRow(table.joinedSql.mark(call));
    const { timeoutMs = DEFAULT_PATIENCE_MS } = call;
    // A lock outlasts its statement only in a transaction.
    const holdsLock =
      isOwner &&
      (await withDeadline(table.unlocked(call), overdueAfter(timeoutMs)).then(
        (row) => !row,
        ignore,
      ));
    if (!holdsLock && !(await this.#isOpen())) return 'no_transaction';
    if (isOwner) return 'saved';
    const owner = await withDeadline(table.owner(call), timeoutMs).catch((error) => {
      throw storeUnavailable(error);
    });
    if (owner?.token !== call.token) return 'fenced';
    if (earlier.some((save) => markOf(save) === token)) return 'repeated';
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
    // All are queued at once: a write of the handler's that came between them would commit by itself.
    await Promise.allSettled([...REPLACE, ...savepoints].map(this.#send));
  }
}

module.exports = { JoinedTransaction };
