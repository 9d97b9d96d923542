'use strict';

const { misuse } = require('../../base/errors');
const { warn } = require('../../base/events');
const { checkClient, surviveErrorEvents } = require('../client-errors');
const { SqlDriver } = require('../sql/driver');
const { connectionsOf } = require('./connections');
const { PostgresTable } = require('./table');
const { PostgresTransactions } = require('./transactions');

/** @import { PostgresLikeClient } from '../../../index' */
/** @import { Driver } from '../contract' */
/** @import { SqlOptions } from '../sql/driver' */

const LONE_CLIENT =
  'PostgresAdapter was given one pg Client, so every key waits while a transaction is open on it, ' +
  'and a lease can run out meanwhile. Give it a Pool.';

/** @implements {Driver} */
class PostgresDriver extends SqlDriver {
  kind = 'postgres';
  mayHoldLegacyRecords = true;

  /**
   * @param {PostgresLikeClient} client
   * @param {SqlOptions} options
   */
  constructor(client, options) {
    const expected = "a pg Pool, a pg Client, or an object with pg's query(text, values)";
    checkClient(
      'PostgresAdapter',
      client,
      expected,
      (it) => typeof it.query === 'function' && !it.escapeId && !it.getConnection,
    );
    const connections = connectionsOf(client, options.maxConnections);
    if (options.maxConnections && !connections.pool) {
      throw misuse('PostgresAdapter: option "maxConnections" needs a pg Pool');
    }
    const table = new PostgresTable(connections, options.table);
    super(table, options, connections.pool);
    this.transactions = new PostgresTransactions(table, client);
    if ('escapeLiteral' in client) warn('IDEMPOTENCY_SHARED_CONNECTION', LONE_CLIENT);
    surviveErrorEvents(client);
  }
}

module.exports = { PostgresDriver };
