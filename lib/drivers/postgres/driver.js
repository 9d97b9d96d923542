'use strict';

const { warn } = require('../../base/events');
const { surviveErrorEvents } = require('../client-errors');
const { SqlDriver } = require('../sql/driver');
const { sharedPoolOf } = require('./pool');
const { PostgresTable } = require('./table');
const { PostgresTransactions } = require('./transactions');

/** @import { PostgresLikeClient } from '../../../index' */
/** @import { Driver } from '../contract' */

/** @param {object} client */
function warnOfLoneClient(client) {
  if (!('connectionParameters' in client)) return;
  const message =
    'PostgresAdapter was given one pg Client, so its records join any transaction that is open ' +
    'on it, and a ROLLBACK lets their keys run again. Give it a Pool, or a Client of its own.';
  warn('IDEMPOTENCY_SHARED_CONNECTION', message);
}

/** @implements {Driver} */
class PostgresDriver extends SqlDriver {
  kind = 'postgres';
  mayHoldLegacyRecords = true;

  /**
   * @param {PostgresLikeClient} client
   * @param {{ table: string, hashKeys: boolean }} options
   */
  constructor(client, options) {
    const pool = sharedPoolOf(client);
    const table = new PostgresTable(client, pool, options.table);
    super(table, options);
    this.transactions = new PostgresTransactions(table, pool);
    warnOfLoneClient(client);
    surviveErrorEvents(client);
  }
}

module.exports = { PostgresDriver };
