'use strict';

const { senderOf } = require('../sql/clients');
const { fateOf } = require('../sql/fate');
const { isRejection } = require('./errors');
const { JoinedTransaction } = require('./joined');
const { openSession } = require('./session');

/** @import { Transactions } from '../contract' */
/** @import { Query } from './joined' */
/** @import { PostgresTable } from './table' */

/** @implements {Transactions} */
class PostgresTransactions {
  /** @type {'saveIn'} */
  method = 'saveIn';
  #table;

  /**
   * @param {PostgresTable} table
   * @param {object} client
   */
  constructor(table, client) {
    const pool = 'totalCount' in client ? client : undefined;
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
    const send = senderOf(tx, 'pg, postgres.js');
    /** @type {Query} Rows come as lists, since a client may be set to rename columns. */
    const query = async (text, values) => {
      const result = await send(text, values);
      return Array.from(result.rows ?? result, (row) => Object.values(row));
    };
    return new JoinedTransaction(query, this.#table.sql, tx);
  }

  /** @type {Transactions['fateOf']} */
  fateOf(owner, saves) {
    return fateOf(this.#table, owner, saves);
  }
}

module.exports = { PostgresTransactions };
