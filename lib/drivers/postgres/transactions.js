'use strict';

const { misuse } = require('../../base/errors');
const { queryIn } = require('./clients');
const { isRejection } = require('./errors');
const { JoinedTransaction, isAmong } = require('./joined');
const { openSession } = require('./session');

/** @import { Transactions } from '../contract' */
/** @import { Pool } from './shared-pool' */
/** @import { Table } from './table' */

/** @implements {Transactions} */
class PostgresTransactions {
  /** @type {'saveIn'} */
  method = 'saveIn';
  #table;

  /**
   * @param {Table} table
   * @param {Pool | undefined} pool
   */
  constructor(table, pool) {
    this.#table = table;
    /** @type {Transactions['sessions']} */
    this.sessions = pool && {
      open: (wait) => openSession(pool, table.sql, wait),
      isOwner: async (call) => (await table.owner(call))?.token === call.token,
      isRejection,
    };
  }

  /** @param {unknown} tx */
  join(tx) {
    const query = queryIn(tx);
    if (query) return new JoinedTransaction(query, this.#table.sql, tx);
    throw misuse(
      'saveIn(tx, value) needs the transaction of pg, postgres.js, Kysely, Drizzle, Knex, Prisma, ' +
        'TypeORM or Sequelize. For another client, pass { query: (text, values) => ... }',
    );
  }

  /** @type {Transactions['fateOf']} */
  async fateOf(owner, saves) {
    let row = await this.#table.owner(owner);
    // An open transaction's save does not show yet, but its lock does.
    if (row?.token === owner.token) {
      row = await this.#table.unlocked(owner);
      if (!row) return 'open';
    }
    if (row?.token === owner.token) return 'unsaved';
    // An adapter on the transaction's own connection sees what has yet to commit.
    if (row && isAmong(row.saved, row.token)) return 'open';
    return saves.find(({ receipt }) => receipt === row?.token) ?? 'gone';
  }
}

module.exports = { PostgresTransactions };
