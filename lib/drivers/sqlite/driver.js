'use strict';

const path = require('node:path');
const native = require('../../base/native');
const { translated } = require('../../base/errors');
const { checkOptions, is, oneOf, rule } = require('../../base/options');
const { Batcher } = require('../batcher');
const { BuiltInAdapter, driverOf } = require('../../api/built-in-adapter');
const { fromCore, pagesByKey } = require('../contract');
const { TABLE_RULES, describeTable } = require('./table');

/** @import { SqliteAdapterOptions } from '../../../index' */
/** @import { Driver, Op } from '../contract' */

const FILE = rule(
  'the path of a file (for memory, use MemoryAdapter)',
  (value) => is.text.accepts(value) && value !== ':memory:',
);

/** @implements {Driver} */
class SqliteDriver {
  sweepBatch = 500;
  /** @type {ReturnType<typeof native.openSqlite> | undefined} */
  #worker;
  #open;
  #batcher = new Batcher((ops) => this.#send(ops));

  /** @param {SqliteAdapterOptions} options */
  constructor(options) {
    const { layout, table } = describeTable(options);
    const file = path.resolve(options.path);
    const synchronous = JSON.stringify(options.synchronous ?? 'full');
    this.layout = layout;
    this.expectsSecret = options.seal !== false;
    this.onEvent = options.onEvent;
    this.#open = () => native.openSqlite(file, synchronous, table);
    this.#worker = translated(this.#open);
  }

  /** @param {Op} op */
  run(op) {
    return this.#batcher.add(op);
  }

  pages() {
    return pagesByKey(this);
  }

  /** @param {Op[]} ops */
  async #send(ops) {
    // A handler that outlives close() must still be able to save.
    this.#worker ??= this.#open();
    const json = await native.sqliteApply(this.#worker, JSON.stringify(ops));
    const replies = fromCore(JSON.parse(json));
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

class SqliteAdapter extends BuiltInAdapter {
  /** @param {SqliteAdapterOptions} options */
  constructor(options) {
    const rules = { ...TABLE_RULES, path: FILE, synchronous: oneOf('full', 'normal') };
    checkOptions('SqliteAdapter', options, rules, ['path']);
    super(new SqliteDriver(options));
  }

  async close() {
    await driverOf(this).close?.();
  }
}

module.exports = { SqliteAdapter };
