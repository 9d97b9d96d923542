'use strict';

const { failure, misuse } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { LONGEST_TIMER_MS } = require('../../base/options');
const { withDeadline } = require('../../base/deadline');
const { BEGIN, READ_MARK } = require('./sql');

/** @import { Transaction } from '../../../index' */
/** @import { Complete } from '../contract' */
/** @import { PostgresDriver } from './driver' */

/** Lets all but one of a pool's connections be in a transaction. That one renews their leases. */
class Places {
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

/** @type {WeakMap<object, Places>} */
const placesOfPool = new WeakMap();

/** One open transaction, on a connection borrowed from the user's pool. */
class Session {
  #isOpen = true;
  #hasConnection = true;
  #hasSeenCommit = false;
  wasCutOff = false;
  #client;
  #sql;
  #timeoutMs;
  #places;

  /**
   * @param {any} client
   * @param {PostgresDriver} driver
   * @param {number} timeoutMs
   * @param {Places} places
   */
  constructor(client, driver, timeoutMs, places) {
    this.#client = client;
    this.#sql = driver.sql;
    this.#timeoutMs = timeoutMs;
    this.#places = places;
    // The pool does not listen while a connection is out.
    client.on('error', this.#onBroken);
  }

  /** The mark cannot be read once the connection breaks or a later transaction fails. */
  #noteCommit = (/** @type {{ text: string }} */ { text }) => {
    this.#hasSeenCommit ||= text === 'COMMIT';
  };

  /** At once, since the handler may never end. */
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
    this.#places.give();
  }

  async begin() {
    try {
      await this.#query(BEGIN);
    } catch (error) {
      this.#giveBack(true);
      throw error;
    }
    // pg-native has no `connection`, so there only the mark tells.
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
      [state] = (await this.#query(this.#sql.completeInTransaction, values)).rows;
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
 * @param {PostgresDriver} driver
 * @param {number} timeoutMs
 * @param {number} leaseMs
 */
async function borrow(driver, timeoutMs, leaseMs) {
  const pool = /** @type {any} */ (driver.pool);
  const places = placesOfPool.get(pool) ?? new Places(pool.options.max);
  placesOfPool.set(pool, places);
  await places.take(Math.max(timeoutMs, leaseMs));
  const connecting = Promise.resolve().then(() => pool.connect());
  const client = await withDeadline(connecting, timeoutMs).catch((error) => {
    connecting.then((late) => late.release(), ignore);
    places.give();
    throw error;
  });
  const session = new Session(client, driver, timeoutMs, places);
  await session.begin();
  return session;
}

module.exports = { Session, borrow };
