'use strict';

const { checkClient } = require('../client-errors');
const { SqlDriver } = require('../sql/driver');
const { fateOf } = require('../sql/fate');
const { ownPoolOf } = require('../sql/pool');
const { connectorOf, corePoolOf } = require('./connector');
const { JoinedTransaction } = require('./joined');
const { MysqlTable } = require('./table');

/** @import { Driver, Transactions } from '../contract' */
/** @import { SqlOptions } from '../sql/driver' */

/** @param {unknown} given A `stream` that is no function is one socket, which the app has. */
function isPool(given) {
  const config = corePoolOf(given)?.config.connectionConfig;
  return config !== undefined && typeof config.stream !== 'object';
}

/** @implements {Driver} */
class MysqlDriver extends SqlDriver {
  kind = 'mysql';

  /**
   * @param {object} given
   * @param {SqlOptions} options
   */
  constructor(given, options) {
    checkClient(
      'MysqlAdapter',
      given,
      'a pool from createPool of mysql2 or mysql2/promise',
      isPool,
    );
    const theirs = corePoolOf(given);
    const pool = ownPoolOf(theirs, connectorOf(theirs), options.maxConnections);
    const table = new MysqlTable(pool, options.table);
    super(table, options, pool);
    /** @type {Transactions} */
    this.transactions = {
      method: 'saveIn',
      join: (tx) => new JoinedTransaction(tx, table),
      isTooLarge: (call) => table.joinedSql.completeMarked(call).length > table.server.maxBytes,
      fateOf: (owner, saves) => fateOf(table, owner, saves),
    };
  }
}

module.exports = { MysqlDriver };
