'use strict';

const { performance } = require('node:perf_hooks');
const native = require('../../base/native');
const { failure } = require('../../base/errors');
const { noEffect, problem } = require('../contract');
const { DEFAULT_PATIENCE_MS, retryWhileLocked } = require('../retry');
const { TableDriver } = require('./table');
const { HandleTransactions } = require('./transactions');

/** @import { DbStoreOptions, Secret, SqliteLikeDatabase } from '../../../index' */
/** @import { Op } from '../contract' */

/** Few, because these statements run on the event loop. */
const SWEEP_ROWS = 100;
const SQLITE_BUSY = 5;

/** `node:sqlite` does not wait for a lock by default. Longer pauses would starve on a busy file. */
const BUSY_POLICY = {
  isLocked: (/** @type {any} */ error) =>
    String(error?.code).startsWith('SQLITE_BUSY') || (error?.errcode & 0xff) === SQLITE_BUSY,
  longestPauseMs: 5,
};

/**
 * For the calls that have to be synchronous.
 * @template T
 * @param {() => T} call
 */
function blockWhileBusy(call) {
  for (const giveUpAt = performance.now() + DEFAULT_PATIENCE_MS; ;) {
    try {
      return call();
    } catch (error) {
      if (!BUSY_POLICY.isLocked(error) || performance.now() >= giveUpAt) throw error;
      const pauseMs = 1 + Math.random() * (BUSY_POLICY.longestPauseMs - 1);
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, pauseMs);
    }
  }
}

/** Lends the user's SQLite handle to the core, which has the statements. */
class HandleDriver extends TableDriver {
  /** @type {Map<string, ReturnType<SqliteLikeDatabase['prepare']>>} */
  #statements = new Map();
  /** @type {unknown} */
  #handleError;
  #db;
  #table;

  /**
   * @param {DbStoreOptions} options
   * @param {Secret | undefined} secret
   */
  constructor(options, secret) {
    super(options, SWEEP_ROWS, false);
    this.layout.secret = secret;
    this.#db = options.db;
    this.#table = native.createTable(this.tableOptions);
    blockWhileBusy(() => this.#inCore(() => native.tablePrepare(this.#table, this.#execute)));
    this.transactions = new HandleTransactions({
      db: options.db,
      isInTransaction: () => this.#isInTransaction(),
      apply: (op, args) => this.#apply(op, args),
      // Prepared anew each time, since a pragma takes effect as it is prepared.
      select: (sql) => this.#db.prepare(sql).all(),
      run: (sql) => void this.#db.prepare(sql).run(),
    });
  }

  /** @param {string} sql */
  #statement(sql) {
    const statement = this.#statements.get(sql) ?? this.#db.prepare(sql);
    this.#statements.set(sql, statement);
    return statement;
  }

  /**
   * @param {string} method
   * @param {string} sql
   * @param {string} params
   */
  #execute = (method, sql, params) => {
    try {
      const statement = this.#statement(sql);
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

  /**
   * @param {Op} op
   * @param {object} args
   */
  #apply(op, args) {
    const json = JSON.stringify({ op, args });
    return JSON.parse(this.#inCore(() => native.tableApply(this.#table, this.#execute, json)));
  }

  /** Not every handle says so (`node:sqlite` before 22.16), but SQLite refuses a nested BEGIN. */
  #isInTransaction() {
    const flag = Reflect.get(this.#db, 'inTransaction') ?? Reflect.get(this.#db, 'isTransaction');
    if (typeof flag === 'boolean') return flag;
    try {
      this.#statement('BEGIN').run();
    } catch (error) {
      return /within a transaction/.test(String(error));
    }
    this.#statement('COMMIT').run();
    return false;
  }

  /** @type {TableDriver['send']} */
  send(op, args) {
    const attempt = async () => {
      // Someone else's ROLLBACK would take this write with it.
      if (this.#isInTransaction()) {
        throw noEffect(failure('a transaction is open on the db handle', 'SQLITE_BUSY'));
      }
      return this.#apply(op, args);
    };
    return retryWhileLocked(attempt, BUSY_POLICY, args.timeoutMs);
  }

  async check() {
    const off = this.#db.prepare('SELECT 1 FROM pragma_synchronous WHERE synchronous = 0').all();
    const message = 'PRAGMA synchronous is OFF, so a power cut can lose keys or damage the file';
    return off.length > 0 ? [problem('warning', 'SYNCHRONOUS_COMMIT_OFF', message)] : [];
  }

  /**
   * @param {Op} op
   * @param {object} args
   */
  sendNow = (op, args) => blockWhileBusy(() => this.#apply(op, args));
}

module.exports = { HandleDriver };
