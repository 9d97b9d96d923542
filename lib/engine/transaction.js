'use strict';

const { setTimeout: sleep } = require('node:timers/promises');
const { doubled, withDeadline } = require('../base/deadline');
const { IdempotencyInFlightError, misuse } = require('../base/errors');
const { ignore } = require('../base/events');
const { UNAVAILABLE } = require('./records');

/** @import { IdempotencyStore } from '../../index' */
/** @import { Complete, Session, Transactions } from '../drivers/contract' */
/** @import { Engine } from './engine' */
/** @import { Answer } from './records' */
/** @import { Run } from './run' */
/** @typedef {Parameters<IdempotencyStore['transaction']>[1]} Handler */

const LONGEST_LOOK_PAUSE_MS = 1000;

/**
 * A run whose answer is saved inside the handler's transaction, and only if it still owns its key.
 * The key was reserved outside it, so a duplicate is refused at once and holds no connection.
 */
class TransactionalRun {
  #engine;
  #transactions;
  #run;

  /**
   * @param {Engine} engine
   * @param {Transactions} transactions
   * @param {Run} run
   */
  constructor(engine, transactions, run) {
    this.#engine = engine;
    this.#transactions = transactions;
    this.#run = run;
  }

  /**
   * Resolves with the handler's value once it has committed.
   * @param {Handler} handler
   * @param {(value: unknown) => Answer} answerOf
   */
  async execute(handler, answerOf) {
    const run = this.#run;
    await run.start();
    const session = await this.#open();
    run.onLeaseLost = () => void this.#cutOffOnceReplaced(session);
    if (run.hasLapsed) run.onLeaseLost();
    let value;
    try {
      value = await handler(session.tx, run.context);
    } catch (error) {
      if (session.wasCutOff) throw new IdempotencyInFlightError();
      // If it ran COMMIT itself its writes may stand, so the key must not be freed.
      if (await session.wasEndedByHandler()) run.choice = 'keep';
      await session.rollBack();
      await run.fail();
      throw error;
    }
    if (session.wasCutOff) throw new IdempotencyInFlightError();
    const answer = answerOf(value);
    await this.#commit(session, run.prepareCommit(answer));
    if (answer.error) throw this.#engine.report(run.request, answer.error);
    return value;
  }

  async #open() {
    const run = this.#run;
    const { leaseMs, timeoutMs } = this.#engine.records;
    const session = await this.#transactions
      .open({ timeoutMs, patienceMs: Math.max(timeoutMs, leaseMs) })
      .catch(async (error) => {
        await run.release();
        throw this.#engine.refuse(run.request, error);
      });
    if (run.leaseLeftMs > 0) return session;
    // It waited so long for its connection that another caller may have run.
    await run.confirmLease().catch(async (error) => {
      await session.rollBack();
      throw error;
    });
    return session;
  }

  /**
   * A late owner may commit until it is replaced. From then on its locks would only block the
   * retry, and its handler may never end.
   * @param {Session} session
   */
  async #cutOffOnceReplaced(session) {
    const { records } = this.#engine;
    const owner = records.ownerOf(this.#run.reservation);
    const pauseMs = Math.min(records.leaseMs / 3, LONGEST_LOOK_PAUSE_MS);
    for (let unanswered = 0; session.isInHandler; await sleep(pauseMs, null, { ref: false })) {
      const timeoutMs = doubled(records.timeoutMs, unanswered++);
      const look = this.#transactions.isOwner({ ...owner, timeoutMs });
      look.catch(ignore).then(() => unanswered--);
      const isOwner = await withDeadline(look, timeoutMs, true).catch(() => true);
      if (isOwner || !session.isInHandler) continue;
      session.cutOff();
      this.#run.end(true);
    }
  }

  /**
   * @param {Session} session
   * @param {Complete} save
   */
  async #commit(session, save) {
    const run = this.#run;
    let outcome;
    try {
      outcome = await session.commit(save);
    } catch (error) {
      const isRejection = this.#transactions.isRejection(error);
      if (await this.#hasCommitted(save, isRejection)) return;
      throw isRejection ? error : this.#engine.report(run.request, error);
    }
    if (outcome === 'ended_by_handler') {
      await run.save(UNAVAILABLE);
      throw misuse(
        'The handler ended the transaction itself. transaction() owns COMMIT and ROLLBACK',
      );
    }
    run.end(outcome === 'fenced');
    if (outcome === 'fenced') throw new IdempotencyInFlightError();
  }

  /**
   * Settles the key after a commit that failed or went unanswered. The write goes through only
   * once the row is unlocked, so it sees how the transaction ended, and changes nothing if that
   * committed.
   * @param {Complete} save
   * @param {boolean} isRejection
   */
  async #hasCommitted(save, isRejection) {
    const run = this.#run;
    // A rejection is the handler's failure. An outage is like a crash: the next run is told of it.
    await (isRejection || run.choice === 'keep' ? run.fail() : run.expire());
    const held = await this.#engine.records.read(run.request).catch(() => null);
    return held?.state === 'completed' && held.receipt === save.receipt;
  }
}

module.exports = { TransactionalRun };
