'use strict';

const { ignore } = require('../../base/events');
const { markOf } = require('../contract');
const { isAlreadyEnded, savepointsOf } = require('../sql/clients');
const { rowLocked, saveOnceUnlocked } = require('../sql/locks');
const { MARK, READ_MARK, doomStatements, isAmong } = require('./sql');

/** @import { Joined, SaveOutcome, Saving } from '../contract' */
/** @import { Statements } from './sql' */

/** @typedef {(text: string, values: string[]) => Promise<string[][]>} Query */

/**
 * A transaction that the user's own client began.
 * @implements {Joined}
 */
class JoinedTransaction {
  #tx;

  /**
   * @param {Query} query
   * @param {Statements} sql
   * @param {unknown} [tx] The client's own object.
   */
  constructor(query, sql, tx) {
    this.#tx = tx;
    this.query = query;
    this.sql = sql;
  }

  /**
   * One statement, if the transaction has written anything. Otherwise that saves nothing, since it
   * may be running on a pool, and two more find out why.
   * @param {Saving} call
   * @returns {Promise<SaveOutcome>}
   */
  save(call) {
    /** @returns {Promise<SaveOutcome>} */
    const attempt = async () => {
      if (await this.write(call)) return 'saved';
      await this.mark();
      const [[open, saved, token]] = await this.query(this.sql.explainSave, [call.key]);
      if (open !== 'yes') return 'no_transaction';
      if (isAmong(saved, token)) return 'repeated';
      if (token !== call.token)
        return this.query(this.sql.meetChange, [call.key]).then(() => 'fenced');
      if (await this.write(call)) return 'saved';
      throw rowLocked();
    };
    return saveOnceUnlocked(attempt, call.timeoutMs);
  }

  /**
   * @protected
   * @param {Saving} call
   */
  async write(call) {
    const [statement, lifetimeMs] =
      'nextToken' in call
        ? [this.sql.saveStepsInJoined, call.leaseMs + call.retainMs]
        : [this.sql.saveInJoined, call.ttlMs];
    const values = [markOf(call), call.record, String(lifetimeMs), call.key, call.token];
    return (await this.query(statement, values)).length > 0;
  }

  /**
   * Leaves a mark that the next statement sees only if it runs in the same transaction.
   * @protected
   */
  async mark() {
    await this.query(MARK, []);
  }

  async isOutsideTransaction() {
    try {
      await this.mark();
      const [[open]] = await this.query(READ_MARK, []);
      return open !== 'yes';
    } catch (error) {
      // Otherwise the transaction has failed or is lost, and nothing in it can commit.
      return isAlreadyEnded(this.#tx, error);
    }
  }

  async doom() {
    for (const statement of doomStatements(savepointsOf(this.#tx))) {
      await this.query(statement, []).catch(ignore);
    }
  }
}

module.exports = { JoinedTransaction };
