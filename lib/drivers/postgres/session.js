'use strict';

const { failure, misuse } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { LONGEST_TIMER_MS } = require('../../base/options');
const { withDeadline } = require('../../base/clock');
const { isStatementError } = require('./errors');
const { JoinedTransaction } = require('./joined');
const { BEGIN, READ_MARK } = require('./sql');

/** @import { Transaction } from '../../../index' */
/** @import { Complete, Session, Saving } from '../contract' */
/** @import { Query } from './joined' */
/** @import { Statements } from './sql' */

const COMMENTS = /--.*|\/\*[^]*?\*\//g;
const LONE_END =
  /^(commit|end|rollback|abort)(\s+(work|transaction))?(\s+and(\s+no)?\s+chain)?[\s;]*$/i;
/** Longer text is no lone COMMIT, even with a tracer's comment, and is not searched. */
const LONGEST_LONE_END = 1000;
const MAY_COMMIT = /(^|;)\s*(commit|end)\b/i;
const PG_DEFAULT_MAX = 10;
const ALREADY_IN_TRANSACTION = '25001';
const IN_FAILED_TRANSACTION = '25P02';

/**
 * @param {any} query
 * @param {boolean} showsCommits False if a COMMIT within a script would go unseen, as on pg-native.
 */
function endsTransaction(query, showsCommits) {
  const text = query?.text ?? query;
  if (typeof text !== 'string' || (showsCommits && text.length > LONGEST_LONE_END)) return false;
  const bare = text.replace(COMMENTS, ' ').trim();
  return LONE_END.test(bare) || (!showsCommits && MAY_COMMIT.test(bare));
}

/** It was marked at BEGIN, so a transaction without the mark is one that the handler began. */
class OwnTransaction extends JoinedTransaction {
  #hasSeenCommit;

  /**
   * @param {Query} query
   * @param {Statements} sql
   * @param {() => boolean} hasSeenCommit
   */
  constructor(query, sql, hasSeenCommit) {
    super(query, sql);
    this.#hasSeenCommit = hasSeenCommit;
  }

  /**
   * @override
   * @param {Saving} call
   */
  save(call) {
    return super
      .save(call)
      .catch((error) => (this.#hasSeenCommit() ? 'no_transaction' : Promise.reject(error)));
  }

  /**
   * @override
   * @param {Complete} call
   */
  async write({ key, token, receipt, record, ttlMs, timeoutMs = 0 }) {
    const values = [receipt, record, String(ttlMs), key, token, String(Math.ceil(timeoutMs))];
    return (await this.query(this.sql.saveInOwn, values)).length > 0;
  }

  /** @override */
  async mark() {}

  /**
   * Its ROLLBACK follows at once.
   * @override
   */
  async doom() {}
}

/** Lets all but one of a pool's connections be in a transaction, so that the app has one. */
class Semaphore {
  /** @type {Array<() => void>} */
  #queue = [];

  /** @param {number} poolSize */
  constructor(poolSize) {
    this.free = Math.max(1, poolSize - 1);
  }

  /** @param {number} patienceMs Bounded, since nested transactions could wait for each other. */
  async take(patienceMs) {
    if (this.free > 0) return void this.free--;
    const turn = new Promise((resolve) => this.#queue.push(() => resolve(true)));
    await withDeadline(turn, Math.min(patienceMs, LONGEST_TIMER_MS)).catch(() => {
      turn.then(() => this.give());
      throw failure('no connection of the pool came free', 'POOL_BUSY');
    });
  }

  give() {
    const next = this.#queue.shift();
    if (next) next();
    else this.free++;
  }
}

/** @type {WeakMap<object, Semaphore>} */
const semaphores = new WeakMap();

/**
 * One open transaction, on a connection borrowed from the user's pool.
 * @implements {Session}
 */
class PostgresSession {
  #isOpen = true;
  #hasConnection = true;
  #hasSeenCommit = false;
  wasCutOff = false;
  /** @type {Error | undefined} */
  refusal;
  #client;
  #sql;
  #timeoutMs;
  #semaphore;

  /**
   * @param {any} client
   * @param {Statements} sql
   * @param {number} timeoutMs
   * @param {Semaphore} semaphore
   */
  constructor(client, sql, timeoutMs, semaphore) {
    this.#client = client;
    this.#sql = sql;
    this.#timeoutMs = timeoutMs;
    this.#semaphore = semaphore;
    // The pool does not listen while a connection is out.
    client.on('error', this.#onBroken);
  }

  /** `oncekey.open` cannot be read once the connection breaks or a later transaction fails. */
  #noteCommit = (/** @type {{ text: string }} */ { text }) => {
    this.#hasSeenCommit ||= text === 'COMMIT';
  };

  /** Frees the connection at once, since the handler may never end. */
  #onBroken = () => this.#giveBack(true);

  get isInHandler() {
    return this.#isOpen && this.#hasConnection;
  }

  /** @type {Transaction} */
  tx = {
    query: (/** @type {any[]} */ ...args) => {
      const refusal = this.#refusalOf(args[0]);
      if (refusal) {
        const callback = args.at(-1);
        if (typeof callback === 'function') return process.nextTick(callback, refusal);
        const rejected = Promise.reject(refusal);
        if (refusal === this.refusal) rejected.catch(ignore);
        return rejected;
      }
      const query = this.#client.query(...args);
      // A cut-off can fail it before the handler awaits it.
      query?.catch?.(ignore);
      return query;
    },
  };

  /** @param {unknown} query */
  #refusalOf(query) {
    // It would run in whichever transaction has the connection next.
    if (!this.#isOpen) return misuse('tx was used after its handler ended');
    if (!endsTransaction(query, Boolean(this.#client.connection?.on))) return undefined;
    return (this.refusal ??= misuse(
      'transaction() owns COMMIT and ROLLBACK, and has rolled back. To let an ORM run its own ' +
        'transaction, use execute() and end that transaction with "await saveIn(tx, value)"',
    ));
  }

  /**
   * @param {string} text
   * @param {unknown[]} [values]
   * @returns {Promise<any>}
   */
  #query(text, values) {
    return withDeadline(this.#client.query(text, values), this.#timeoutMs);
  }

  /** @param {boolean} isBroken If so the connection is closed, which rolls back. */
  #giveBack(isBroken) {
    if (!this.#hasConnection) return;
    this.#hasConnection = false;
    if (!isBroken) this.#client.off('error', this.#onBroken);
    this.#client.connection?.off?.('commandComplete', this.#noteCommit);
    this.#client.release(isBroken);
    this.#semaphore.give();
  }

  /** Returns false if the app had left a transaction open, which our COMMIT must not take with it. */
  async begin() {
    let isFresh = true;
    const onNotice = (/** @type {any} */ { code }) => (isFresh &&= code !== ALREADY_IN_TRANSACTION);
    this.#client.on('notice', onNotice);
    try {
      await this.#query(BEGIN);
    } catch (/** @type {any} */ error) {
      isFresh = false;
      if (error?.code !== IN_FAILED_TRANSACTION) throw error;
    } finally {
      this.#client.off('notice', onNotice);
      if (isFresh) this.#client.connection?.on?.('commandComplete', this.#noteCommit);
      else this.#giveBack(true);
    }
    return isFresh;
  }

  /** Whether the handler ran COMMIT or ROLLBACK. A failed or lost transaction answers no query. */
  async wasEndedByHandler() {
    this.#isOpen = false;
    const result = await this.#query(READ_MARK).catch(ignore);
    return this.#hasSeenCommit || (Boolean(result) && result.rows[0].open !== 'yes');
  }

  /** Rolls back under a running handler. A ROLLBACK would queue behind its query. */
  cutOff() {
    this.wasCutOff = true;
    this.#giveBack(true);
  }

  async rollBack() {
    this.#isOpen = false;
    if (!this.#hasConnection) return;
    await this.#query('ROLLBACK').then(
      () => this.#giveBack(false),
      () => this.#giveBack(true),
    );
  }

  endHandler() {
    this.#isOpen = false;
    /** @type {Query} */
    const query = async (text, values) =>
      (await this.#queryOrClose(text, values)).rows.map(Object.values);
    return new OwnTransaction(query, this.#sql, () => this.#hasSeenCommit);
  }

  /**
   * A ROLLBACK would queue behind a statement that has not been answered.
   * @param {string} text
   * @param {unknown[]} [values]
   */
  #queryOrClose(text, values) {
    return this.#query(text, values).catch((error) => {
      if (!isStatementError(error)) this.#giveBack(true);
      throw error;
    });
  }

  async commit() {
    const { command } = await this.#queryOrClose('COMMIT');
    this.#giveBack(false);
    if (command !== 'COMMIT') throw failure('Postgres rolled the transaction back', 'ROLLED_BACK');
  }
}

/**
 * Waits its turn, takes a connection and begins.
 * @param {any} pool
 * @param {Statements} sql
 * @param {{ timeoutMs: number, patienceMs: number }} wait
 * @returns {Promise<Session>}
 */
async function openSession(pool, sql, { timeoutMs, patienceMs }) {
  const semaphore = semaphores.get(pool) ?? new Semaphore(pool.options?.max ?? PG_DEFAULT_MAX);
  semaphores.set(pool, semaphore);
  await semaphore.take(patienceMs);
  /** @type {Promise<any>} */
  const connecting = Promise.resolve().then(() => pool.connect());
  const client = await withDeadline(connecting, timeoutMs).catch((error) => {
    connecting.then((late) => late.release(), ignore);
    semaphore.give();
    throw error;
  });
  const session = new PostgresSession(client, sql, timeoutMs, semaphore);
  return (await session.begin()) ? session : openSession(pool, sql, { timeoutMs, patienceMs });
}

module.exports = { openSession };
