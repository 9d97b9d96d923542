'use strict';

const { MessageDriver } = require('../contract');
const { keysInOrder, pagesOf } = require('../listing');

/** @import { SqliteTableOptions } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Driver, Listing, Timed } from '../contract' */

/** Looking at a row is this much quicker than deleting it. */
const LOOKS_PER_DELETE = 2;

/**
 * What both SQLite forms share. The statements are in `src/store/sqlite/table.rs`.
 * @implements {Driver}
 */
class TableDriver extends MessageDriver {
  needsSweeping = true;
  kind = 'sqlite';
  #sweepRows;

  /**
   * @param {SqliteTableOptions} options
   * @param {number} sweepRows
   * @param {boolean} isBatched
   */
  constructor(options, sweepRows, isBatched) {
    super();
    const { tableName = 'blamejs_idempotency_keys', init = true, hashKeys = true } = options;
    const { secret, seal, aad, fingerprintSeal, requireSealed } = options;
    /** @type {Layout} */
    this.layout = {
      // SQLite takes names in any letter case, so a seal must too.
      table: tableName.toLowerCase(),
      naming: hashKeys ? 'hashed' : 'bare',
      secret,
      seal,
      aad,
      fingerprintSeal,
      requireSealed,
    };
    this.tableOptions = JSON.stringify({ name: tableName, init, hashKeys });
    this.expectsSecret = seal !== false;
    this.onEvent = options.onEvent;
    this.#sweepRows = sweepRows;
    const keys = keysInOrder(
      (call) => this.send('scan', call),
      () => sweepRows * LOOKS_PER_DELETE,
    );
    /** @type {Listing} */
    this.listing = {
      pages: pagesOf(keys, (call) => this.read(call), isBatched),
      replace: (call) => this.send('replace', call),
    };
  }

  /** @param {Timed} call */
  sweep({ timeoutMs }) {
    const call = { limit: this.#sweepRows, timeoutMs };
    return this.send('sweep', call);
  }

  /** @param {any} error */
  isFull(error) {
    return /^SQLITE_(FULL|IOERR)/.test(error?.code) || /disk is full/.test(error?.message);
  }
}

module.exports = { TableDriver };
