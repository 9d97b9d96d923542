'use strict';

const { failure, misuse } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { LONGEST_TIMER_MS } = require('../../base/options');
const { withDeadline } = require('../../base/deadline');
const { BEGIN, READ_MARK } = require('./sql');

/** @import { Transaction } from '../../../index' */
/** @import { Complete, Session } from '../contract' */
/** @import { Pool } from './shared-pool' */

/** Lets all but one of a pool's connections be in a transaction, so that reserves have one. */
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
  #client;
  #saveSql;
  #timeoutMs;
  #semaphore;

  /**
   * @param {any} client
   * @param {string} saveSql
   * @param {number} timeoutMs
   * @param {Semaphore} semaphore
   */
  constructor(client, saveSql, timeoutMs, semaphore) {
    this.#client = client;
    this.#saveSql = saveSql;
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

  /** @type {Transaction} A late query would run in whichever transaction has the connection next. */
  tx = {
    query: (/** @type {unknown[]} */ ...args) => {
      if (!this.#isOpen) return Promise.reject(misuse('tx was used after its handler ended'));
      const query = this.#client.query(...args);
      // A cut-off can fail it before the handler awaits it.
      query?.catch?.(ignore);
      return query;
    },
  };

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
    this.#client.connection?.off('commandComplete', this.#noteCommit);
    this.#client.release(isBroken);
    this.#semaphore.give();
  }

  async begin() {
    try {
      await this.#query(BEGIN);
    } catch (error) {
      this.#giveBack(true);
      throw error;
    }
    // pg-native has no `connection`, so there only `oncekey.open` shows a COMMIT.
    this.#client.connection?.on('commandComplete', this.#noteCommit);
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
    await this.#query('ROLLBACK').then(
      () => this.#giveBack(false),
      () => this.#giveBack(true),
    );
  }

  /**
   * @param {Complete} save
   * @returns {Promise<'committed' | 'fenced' | 'ended_by_handler'>}
   */
  async commit({ key, token, receipt, record, ttlMs }) {
    this.#isOpen = false;
    const values = [key, token, receipt, record, ttlMs, String(Math.ceil(this.#timeoutMs))];
    let state;
    try {
      [state] = (await this.#query(this.#saveSql, values)).rows;
      if (state.saved === '1' && (await this.#query('COMMIT')).command !== 'COMMIT') {
        throw failure('Postgres rolled the transaction back', 'ROLLED_BACK');
      }
    } catch (error) {
      this.#giveBack(true);
      if (!state && this.#hasSeenCommit) return 'ended_by_handler';
      throw error;
    }
    if (state.saved === '1') {
      this.#giveBack(false);
      return 'committed';
    }
    await this.rollBack();
    return state.open === 'yes' ? 'fenced' : 'ended_by_handler';
  }
}

/**
 * Waits its turn, takes a connection and begins.
 * @param {Pool} pool
 * @param {string} saveSql
 * @param {{ timeoutMs: number, patienceMs: number }} wait
 */
async function openSession(pool, saveSql, { timeoutMs, patienceMs }) {
  const semaphore = semaphores.get(pool) ?? new Semaphore(pool.size);
  semaphores.set(pool, semaphore);
  await semaphore.take(patienceMs);
  const connecting = pool.connect(timeoutMs);
  const client = await withDeadline(connecting, timeoutMs).catch((error) => {
    connecting.then((late) => late.release(), ignore);
    semaphore.give();
    throw error;
  });
  const session = new PostgresSession(client, saveSql, timeoutMs, semaphore);
  await session.begin();
  return session;
}

module.exports = { openSession };
