'use strict';

const { performance } = require('node:perf_hooks');
const { setTimeout: sleep } = require('node:timers/promises');
const native = require('../../base/native');
const { failure, translated } = require('../../base/errors');
const { createFormat } = require('../../base/format');
const { checkOptions, withMethods } = require('../../base/options');
const { UNSUPPORTED, resealNow } = require('../../engine/reseal');
const { vaultSecret } = require('../../api/vault');
const { attachedDriver, pagesByKey } = require('../contract');
const { recordStore } = require('../../api/record-store');
const { TABLE_RULES, describeTable } = require('./table');

/** @import { DbStore, DbStoreOptions, ResealResult, SqliteLikeDatabase } from '../../../index' */
/** @import { Driver, Op } from '../contract' */

/** How long a call keeps trying a locked database. `node:sqlite` does not wait by default. */
const BUSY_MS = 5000;
const SQLITE_BUSY = 5;

/** @param {any} error */
const isBusy = (error) =>
  String(error?.code).startsWith('SQLITE_BUSY') || (error?.errcode & 0xff) === SQLITE_BUSY;

const busyPauseMs = () => 1 + Math.random() * 4;

/**
 * For the calls that have to be synchronous.
 * @template T
 * @param {() => T} call
 */
function blockWhileBusy(call) {
  for (const giveUpAt = performance.now() + BUSY_MS; ;) {
    try {
      return call();
    } catch (error) {
      if (!isBusy(error) || performance.now() >= giveUpAt) throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, busyPauseMs());
    }
  }
}

/**
 * Lends the user's handle to the core, which has the statements.
 * @implements {Driver}
 */
class HandleDriver {
  // Small, because these statements run on the event loop.
  sweepBatch = 100;
  /** @type {Map<string, ReturnType<SqliteLikeDatabase['prepare']>>} */
  #statements = new Map();
  /** @type {unknown} */
  #handleError;
  #db;
  #table;

  /** @param {DbStoreOptions} options */
  constructor(options) {
    const { layout, table } = describeTable(options);
    this.layout = { ...layout, secret: layout.secret ?? vaultSecret() };
    this.expectsSecret = options.seal !== false;
    this.onEvent = options.onEvent;
    this.#db = options.db;
    this.#table = native.createTable(table);
    blockWhileBusy(() => this.#inCore(() => native.tablePrepare(this.#table, this.#execute)));
  }

  /**
   * @param {string} method
   * @param {string} sql
   * @param {string} params
   */
  #execute = (method, sql, params) => {
    try {
      const statement = this.#statements.get(sql) ?? this.#db.prepare(sql);
      this.#statements.set(sql, statement);
      if (method === 'run') return String(statement.run(...JSON.parse(params)).changes);
      const cell = (/** @type {unknown} */ it) => (typeof it === 'bigint' ? Number(it) : it);
      const rows = statement.all(...JSON.parse(params));
      return JSON.stringify(rows.map((row) => Object.values(row).map(cell)));
    } catch (error) {
      this.#handleError = error;
      return null;
    }
  };

  /**
   * @template T
   * @param {() => T} call
   */
  #inCore(call) {
    this.#handleError = undefined;
    try {
      return call();
    } catch (error) {
      throw this.#handleError ?? error;
    }
  }

  /** @param {Op} op */
  #apply(op) {
    const json = JSON.stringify(op);
    return JSON.parse(this.#inCore(() => native.tableApply(this.#table, this.#execute, json)));
  }

  /**
   * @param {Op} op
   * @param {boolean} [isTimed]
   */
  async run(op, isTimed) {
    const pause = () => sleep(busyPauseMs(), undefined, { ref: !isTimed });
    for (const giveUpAt = performance.now() + BUSY_MS; ; await pause()) {
      try {
        // Someone else's ROLLBACK would take this write with it.
        const { inTransaction, isTransaction } = Object(this.#db);
        if (inTransaction === true || isTransaction === true) {
          throw failure('a transaction is open on the db handle', 'SQLITE_BUSY');
        }
        return this.#apply(op);
      } catch (error) {
        if (!isBusy(error) || performance.now() >= giveUpAt) throw error;
      }
    }
  }

  /** @param {Op} op */
  runNow = (op) => blockWhileBusy(() => this.#apply(op));

  pages() {
    return pagesByKey(this);
  }
}

/**
 * @param {DbStoreOptions} options
 * @returns {DbStore}
 */
function dbStore(options) {
  checkOptions('dbStore', options, { ...TABLE_RULES, db: withMethods('prepare') }, ['db']);
  const driver = translated(() => new HandleDriver(options));
  return recordStore(driver, driver.runNow);
}

/**
 * @param {unknown} store
 * @returns {ResealResult}
 */
function resealMigrate(store) {
  const driver = attachedDriver(Object(store));
  if (!(driver instanceof HandleDriver)) return { ...UNSUPPORTED };
  return translated(() => resealNow(driver.layout, createFormat(driver.layout), driver.runNow));
}

module.exports = { dbStore, resealMigrate };
