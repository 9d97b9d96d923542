'use strict';

const path = require('node:path');
const native = require('../../base/native');
const { translated } = require('../../base/errors');
const { Batcher } = require('../batcher');
const { fromCore } = require('../core-reply');
const { TableDriver } = require('./table');

/** @import { SqliteAdapterOptions } from '../../../index' */
/** @import { Call } from '../batcher' */

const SWEEP_ROWS = 500;

/** A file on the bundled SQLite, which the core serves from a thread of its own. */
class SqliteDriver extends TableDriver {
  /** @type {ReturnType<typeof native.openSqlite> | undefined} */
  #worker;
  #open;
  #batcher = new Batcher({ send: (calls, largest) => this.#sendBatch(calls, largest) });

  /** @param {SqliteAdapterOptions} options */
  constructor(options) {
    super(options, SWEEP_ROWS, true);
    const file = path.resolve(options.path);
    const synchronous = JSON.stringify(options.synchronous ?? 'full');
    this.#open = () => native.openSqlite(file, synchronous, this.tableOptions);
    this.#worker = translated(this.#open);
  }

  /** @type {TableDriver['send']} */
  send(op, args) {
    return this.#batcher.add(op, args);
  }

  /**
   * @param {Call[]} calls
   * @param {number | undefined} largest
   */
  async #sendBatch(calls, largest) {
    // A handler that outlives close() must still be able to save.
    this.#worker ??= this.#open();
    const batch = JSON.stringify({ ops: calls.map(({ op, args }) => ({ op, args })), largest });
    const replies = fromCore(JSON.parse(await native.sqliteApply(this.#worker, batch)));
    if (replies instanceof Error) throw replies;
    return replies.map(fromCore);
  }

  async close() {
    this.#batcher.flush();
    const worker = this.#worker;
    this.#worker = undefined;
    if (worker) await native.closeSqlite(worker);
  }
}

module.exports = { SqliteDriver };
