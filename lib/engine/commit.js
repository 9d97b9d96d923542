'use strict';

const { Transaction } = require('../base/native');
const { inFlight } = require('../base/errors');
const { ignore } = require('../base/events');
const { markOf } = require('../drivers/contract');
const errors = require('./commit-errors');
const { UNAVAILABLE } = require('./records');
const { SentSaves } = require('./sent-saves');

/** @import * as Core from '../../native/binding' */
/** @import { Joined, SaveOutcome, Saving, Transactions } from '../drivers/contract' */
/** @import { Engine } from './engine' */
/** @import { Lease } from './lease' */
/** @import { Answer } from './records' */
/** @import { Reservation } from './reserver' */
/** @import { Save } from './sent-saves' */

/**
 * A handler or a step, whose result a transaction saves.
 * @typedef {object} Saver
 * @property {Reservation} reservation
 * @property {Lease} lease
 * @property {boolean} isInHandler
 * @property {boolean} hasSaved Whether its result was sent to the store outside any transaction.
 * @property {((value: unknown, options: unknown) => Answer) | undefined} answerOf
 * @property {(answer: Answer, token: string) => Saving} saveOf
 */

/**
 * What became of a run's saves in transactions.
 * @typedef {object} Conclusion
 * @property {Core.Transaction} transaction
 * @property {Save} [save] The one that committed.
 * @property {Error & { code: string }} [error] For a caller whose handler claims success.
 * @property {boolean} [isMisuse] The handler's writes may stand, so its success may be sent.
 * @property {boolean} [outranksThrow] Whether the error is also for one whose handler threw.
 * @property {boolean} [isOverdue] Whether the caller has already waited for `storeTimeoutMs`.
 */

/** After a conflict, extend the lease by this multiple of the attempt's duration. */
const QUIET_ATTEMPTS = 4;
/** The share of `storeTimeoutMs` for which a failed transaction waits for that renewal. */
const RENEWAL_PATIENCE = 0.2;

/**
 * Makes the saves of one handler or step inside transactions.
 * A call that is refused stops its transaction from committing, unless the key has an answer that
 * those writes may belong to.
 */
class Commit {
  /** @type {Set<Promise<unknown>>} */
  #pending = new Set();
  /** @type {Joined[]} */
  #joined = [];
  /** @type {{ error: Error & { code: string }, hasWritten: boolean } | undefined} */
  #misuse;
  /** Whether a transaction was stopped from committing. */
  #hasDoomed = false;
  /** Whether that was because the run no longer has its reservation. */
  #isRefused = false;
  #attemptStartedAt;
  #clock;
  #engine;
  #saver;
  #sent;

  /**
   * @param {Engine} engine
   * @param {Saver} saver
   */
  constructor(engine, saver) {
    this.#clock = engine.clock;
    this.#engine = engine;
    this.#saver = saver;
    this.#sent = new SentSaves(engine, saver.reservation);
    this.#attemptStartedAt = saver.lease.startedAt;
  }

  get #transactions() {
    return /** @type {Transactions} */ (this.#engine.backend.driver.transactions);
  }

  get hasSaves() {
    return this.#sent.all.length > 0;
  }

  /**
   * @template T
   * @param {unknown} tx
   * @param {T} value
   * @param {unknown} options
   * @returns {Promise<T>}
   */
  saveIn(tx, value, options) {
    const saving = this.#saveIn(tx, value, options);
    // A handler that does not await it must not end the process. It hears of the failure at its end.
    /** @type {Promise<unknown>} */
    const settled = saving.catch(ignore).then(() => this.#pending.delete(settled));
    this.#pending.add(settled);
    return saving;
  }

  /** @type {Commit['saveIn']} */
  async #saveIn(tx, value, options) {
    const joined = this.#join('saveIn', tx);
    if (!this.#saver.isInHandler) {
      if (!this.#saver.hasSaved && !(await joined.isOutsideTransaction())) await joined.doom();
      throw errors.tooLate('saveIn');
    }
    let save;
    try {
      save = this.#prepareChecked(value, options);
    } catch (error) {
      if (await joined.isOutsideTransaction()) throw this.noteNoTransaction();
      await this.#doom(joined);
      throw error;
    }
    try {
      await this.write(joined, save, errors.noTransaction);
    } catch (error) {
      throw this.#sent.all.includes(save) ? await this.#afterFailedStatement(joined, error) : error;
    }
    return value;
  }

  /**
   * @template T
   * @param {unknown} db
   * @param {T} value
   * @param {unknown} options
   */
  saveInSync(db, value, options) {
    const joined = this.#join('saveInSync', db);
    if (!this.#saver.isInHandler) {
      if (!this.#saver.hasSaved && !joined.isOutsideTransaction()) joined.doom();
      // No end of the handler is left to do it.
      this.#clock.setImmediate(() => joined.leave?.());
      throw errors.tooLate('saveInSync');
    }
    if (joined.isOutsideTransaction()) throw this.noteNoTransaction();
    let save;
    try {
      save = this.#prepareChecked(value, options, this.#tokenSeenBy(joined));
    } catch (error) {
      this.#doom(joined);
      throw error;
    }
    const outcome = /** @type {SaveOutcome} */ (this.#send(joined, save));
    if (outcome === 'saved') return (this.#sent.all.push(save), value);
    if (outcome === 'repeated') throw errors.repeated('saveInSync');
    joined.doom();
    throw this.#noteRefusal();
  }

  /**
   * There is no time to wait and learn which of the run's writes has landed, so the transaction is
   * asked. A save of its own is not built on, since its work would then be done twice.
   * @param {Joined} joined
   */
  #tokenSeenBy(joined) {
    const { reservation } = this.#saver;
    const { key } = this.#engine.records.ownerOf(reservation);
    const path = reservation.journal?.pathTo(joined.tokenOf?.(key)) ?? [];
    return this.#sent.all.some((save) => path.includes(markOf(save))) ? undefined : path.at(-1);
  }

  /** @type {(joined: Joined, save: Save) => SaveOutcome | Promise<SaveOutcome>} */
  #send(joined, save) {
    return this.#sent.findCommittedStep() ? 'fenced' : joined.save(save, this.#sent.all);
  }

  /**
   * @param {Transactions['method']} method
   * @param {unknown} tx
   */
  #join(method, tx) {
    const { transactions } = this.#engine.backend.driver;
    if (transactions && !this.#saver.answerOf) throw errors.insideStoreTransaction(method);
    try {
      if (!transactions) throw errors.noTransactions(method);
      if (method !== transactions.method) throw errors.wrongMethod(method, transactions.method);
      const joined = transactions.join(tx);
      this.#joined.push(joined);
      return joined;
    } catch (error) {
      // There is no telling whether the handler's writes will be rolled back.
      this.#misuse ??= { error: /** @type {any} */ (error), hasWritten: false };
      throw error;
    }
  }

  /**
   * @param {any} value
   * @param {unknown} options
   * @param {string} [token]
   */
  #prepareChecked(value, options, token) {
    const { method } = this.#transactions;
    if (typeof value?.then === 'function') throw errors.notAwaited(method);
    if (typeof value === 'function' || typeof value === 'symbol') throw errors.notJson(method);
    const answer = /** @type {NonNullable<Saver['answerOf']>} */ (this.#saver.answerOf)(
      value,
      options,
    );
    const save = this.prepare(value, answer, token);
    if (answer.error) throw errors.notJson(method, answer.error.cause);
    return save;
  }

  /**
   * @param {unknown} value
   * @param {Answer} answer
   * @returns {Save}
   */
  prepare(value, answer, token = String(this.#saver.reservation.token)) {
    const callOf = (/** @type {Answer} */ it) => this.#saver.saveOf(it, token);
    let call = callOf(answer);
    // Otherwise no attempt at this transaction could ever commit.
    if (this.#transactions.isTooLarge?.(call)) call = callOf(UNAVAILABLE);
    return Object.assign(call, { value, answer, sentAt: this.#clock.now() });
  }

  /**
   * Resolves if the transaction now holds the save. If the statement fails, it rejects with the
   * client's own error, and the save counts as one that may commit.
   * @param {Joined} joined
   * @param {Save} save
   * @param {(method: string) => Error & { code: string }} noTransaction
   * @returns {Promise<void>}
   */
  async write(joined, save, noTransaction) {
    this.#sent.all.push(save);
    const outcome = await this.#send(joined, save);
    if (outcome === 'saved') return;
    this.#sent.all.splice(this.#sent.all.indexOf(save), 1);
    if (outcome === 'no_transaction') throw this.noteNoTransaction(noTransaction);
    if (outcome === 'repeated') throw errors.repeated('saveIn');
    if (outcome === 'fenced' && (await this.#wasOvertakenByStep(save))) {
      return this.write(
        joined,
        Object.assign(save, this.prepare(save.value, save.answer)),
        noTransaction,
      );
    }
    await this.#doom(joined);
    if (outcome === 'locked')
      throw this.#engine.report(this.#saver.reservation.request, errors.locked());
    // After a lapse, a takeover that never started may have held the key and given it back.
    const hasLapsed = this.#saver.lease.loss || this.#saver.lease.leftMs === 0;
    if (hasLapsed || !(await this.#isStillOwner())) throw this.#noteRefusal();
    // The transaction cannot see a reservation that the store has.
    throw errors.cannotSeeRecord();
  }

  /** @param {Save} save One that found another token on the key. */
  async #wasOvertakenByStep({ token, timeoutMs }) {
    const asking = this.#saver.reservation.journal?.hasMovedOn(token, timeoutMs);
    return (
      asking &&
      (await this.#engine.backend.inTime(asking).catch(ignore)) &&
      !this.#sent.findCommittedStep()
    );
  }

  /**
   * A handler that caught the error could otherwise commit its writes with no record.
   * @param {Joined} joined
   */
  #doom(joined) {
    this.#hasDoomed = true;
    return joined.doom();
  }

  async #isStillOwner() {
    return (await this.#sent.look(this.#engine.backend.timeoutMs).catch(ignore)) === 'unsaved';
  }

  /**
   * @param {Joined} joined
   * @param {unknown} error The client's own, which its retry loop must be able to recognise.
   */
  async #afterFailedStatement(joined, error) {
    if (await joined.isOutsideTransaction()) return this.noteNoTransaction();
    // Under REPEATABLE READ a renewal is a conflict, so the next attempt gets a time without one.
    const now = this.#clock.now();
    const quietMs = QUIET_ATTEMPTS * (now - this.#attemptStartedAt);
    // An adapter that queries through the client's pool may need this transaction's connection.
    const patienceMs = Math.ceil(this.#engine.backend.timeoutMs * RENEWAL_PATIENCE);
    const isOwner = await this.#clock
      .withDeadline(this.#saver.lease.renewAhead(quietMs), patienceMs)
      .catch(ignore);
    this.#attemptStartedAt = this.#clock.now();
    if (isOwner) return error;
    await joined.doom();
    return isOwner === false ? this.#noteRefusal() : error;
  }

  #noteRefusal() {
    this.#isRefused = true;
    return inFlight(this.#engine.backend.leaseMs);
  }

  /** The handler's writes were made outside any transaction, and so they stand. */
  noteNoTransaction(makeError = errors.noTransaction) {
    const error = makeError(this.#transactions.method);
    this.#misuse = { error, hasWritten: true };
    return error;
  }

  /** @param {Save} save One whose COMMIT the database has acknowledged. */
  confirm(save) {
    this.#sent.committed = save;
  }

  /** The store's own transaction has failed, perhaps before a save was sent. */
  noteRollback() {
    this.#hasDoomed = true;
  }

  /** Whether a save is known to have committed. It asks the store once, and never rejects. */
  async hasCommitted() {
    await this.#sent.look(this.#engine.backend.timeoutMs, true).catch(ignore);
    return this.#sent.committed !== undefined;
  }

  /** Waits up to `storeTimeoutMs` for the transaction to end. It rejects if it cannot tell. */
  async #untilKnown() {
    const { timeoutMs } = this.#engine.backend;
    const giveUpAt = this.#clock.now() + timeoutMs;
    if (this.#pending.size > 0) {
      await this.#clock.withDeadline(Promise.all(this.#pending), timeoutMs).catch(() => {
        throw errors.stillOpen();
      });
    }
    for (const joined of this.#joined) joined.leave?.();
    return this.hasSaves ? this.#sent.untilEnded(giveUpAt) : 'unsaved';
  }

  /**
   * Call it when the handler has ended.
   * @returns {Promise<Conclusion>}
   */
  async conclude() {
    const inDoubt = () =>
      this.#misuse?.hasWritten ? Transaction.Autocommitted : Transaction.Unknown;
    try {
      const fate = await this.#untilKnown();
      if (fate === 'gone' && this.#mayHaveVanished()) throw errors.vanished();
      // A takeover leaves no sign of whether a step had committed.
      if (fate === 'gone' && 'nextToken' in this.#sent.all[0]) this.#isRefused = true;
    } catch (cause) {
      const error = this.#engine.report(this.#saver.reservation.request, cause);
      return { transaction: inDoubt(), error, outranksThrow: true, isOverdue: true };
    }
    if (this.#sent.committed)
      return { transaction: Transaction.Committed, save: this.#sent.committed };
    if (this.#misuse) return { transaction: inDoubt(), error: this.#misuse.error, isMisuse: true };
    if (this.#isRefused) {
      const error = inFlight(this.#engine.backend.leaseMs);
      return { transaction: Transaction.Fenced, error, outranksThrow: true };
    }
    if (!this.hasSaves && !this.#hasDoomed) return { transaction: Transaction.None };
    return { transaction: Transaction.RolledBack, error: errors.notCommitted() };
  }

  /** Whether a save may have committed and then left the store, as opposed to being replaced. */
  #mayHaveVanished() {
    if (this.#isRefused) return false;
    const [[{ sentAt }], { ttlMs }] = [this.#sent.all, this.#saver.reservation.request];
    return this.#saver.lease.leftMs > 0 || this.#clock.now() - sentAt >= ttlMs;
  }
}

module.exports = { Commit };
