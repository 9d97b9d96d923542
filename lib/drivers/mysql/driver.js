'use strict';

const { SqlDriver } = require('../sql/driver');
const { fateOf } = require('../sql/fate');
const { JoinedTransaction } = require('./joined');
const { mysqlPoolOf } = require('./pool');
const { MysqlTable } = require('./table');

/** @import { Driver, Transactions } from '../contract' */

/** @implements {Driver} */
class MysqlDriver extends SqlDriver {
  kind = 'mysql';

  /**
   * @param {object} corePool A mysql2 callback pool.
   * @param {{ table: string, hashKeys: boolean }} options
   */
  constructor(corePool, options) {
    const pool = mysqlPoolOf(corePool);
    const table = new MysqlTable(pool, options.table);
    super(table, options);
    /** @type {Transactions} */
    this.transactions = {
      method: 'saveIn',
      join: (tx) => new JoinedTransaction(tx, table),
      isTooLarge: (call) => table.sql.completeMarked(call).length > pool.maxBytes,
      fateOf: (owner, saves) => fateOf(table, owner, saves),
    };
  }
}

module.exports = { MysqlDriver };
