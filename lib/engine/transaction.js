'use strict';

const { Answer: Grade, Answerer, Handler: Ending, Transaction } = require('../base/native');
const { backoff } = require('../base/backoff');
const { inFlight, misuse } = require('../base/errors');
const { ignore } = require('../base/events');
const { shortLived } = require('../base/short-lived');
const { endedByHandler } = require('./commit-errors');
const { Context } = require('./context');

/** @import { IdempotencyStore } from '../../index' */
/** @import { Session, Sessions } from '../drivers/contract' */
/** @import { Engine } from './engine' */
/** @import { Answer } from './records' */
/** @import { Run } from './run' */
/** @typedef {Parameters<IdempotencyStore['transaction']>[1]} Handler */

const LONGEST_LOOK_PAUSE_MS = 1000;

class TransactionContext extends Context {
  /** @override */
  get step() {
    const advice = 'transaction() has no steps. Use execute(), and saveIn() inside a step';
    return () => Promise.reject(misuse(advice));
  }
}

/**
 * `store.transaction`: begins a transaction for the handler, saves in it as `saveIn` does, and
 * commits. The key was reserved outside it, so a duplicate is refused at once and holds no connection.
 */
class TransactionalRun {
  #engine;
  #sessions;
  #run;

  /**
   * @param {Engine} engine
   * @param {Sessions} sessions
   * @param {Run} run
   */
  constructor(engine, sessions, run) {
    this.#engine = engine;
    this.#sessions = sessions;
    this.#run = run;
  }

  /**
   * Resolves with the handler's value once it has committed.
   * @param {Handler} handler
   * @param {(value: unknown) => Answer} answerOf
   */
  async execute(handler, answerOf) {
    const run = this.#run;
    for (let confirming; (confirming = run.start());) await confirming;
    const session = await this.#open();
    run.lease.onLost = shortLived(() => void this.#cutOffOnceReplaced(session));
    if (run.lease.loss) run.lease.onLost();
    let value;
    try {
      value = await handler(session.tx, new TransactionContext(run));
      if (session.refusal) throw session.refusal;
    } catch (error) {
      if (session.wasCutOff) throw inFlight(this.#engine.backend.leaseMs);
      // If it ran COMMIT itself its writes may stand, so the key must not be freed.
      if (await session.wasEndedByHandler()) run.useCommit().noteNoTransaction(endedByHandler);
      await session.rollBack();
      await run.fail(error);
      // An ORM may have wrapped the refusal, which is what says how to put it right.
      throw session.refusal ?? error;
    }
    if (session.wasCutOff) throw inFlight(this.#engine.backend.leaseMs);
    const answer = answerOf(value);
    await this.#commit(session, value, answer);
    if (answer.error) throw this.#engine.report(run.request, answer.error);
    return value;
  }

  async #open() {
    const run = this.#run;
    const { leaseMs, timeoutMs } = this.#engine.backend;
    const session = await this.#sessions
      .open({ timeoutMs, patienceMs: Math.max(timeoutMs, leaseMs) })
      .catch(async (error) => {
        await run.withdraw();
        throw this.#engine.refuse(run.request, error);
      });
    if (run.lease.leftMs > 0) return session;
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
    const { backend, clock, records } = this.#engine;
    const owner = records.ownerOf(this.#run.reservation);
    const pauseMs = Math.min(backend.leaseMs / 3, LONGEST_LOOK_PAUSE_MS);
    for (let unanswered = 0; session.isInHandler; await clock.sleep(pauseMs, true)) {
      const timeoutMs = backoff(backend.timeoutMs, unanswered++);
      const look = this.#sessions.isOwner({ ...owner, timeoutMs });
      look.catch(ignore).then(() => unanswered--);
      const isOwner = await clock.withDeadline(look, timeoutMs, true).catch(() => true);
      if (isOwner || !session.isInHandler) continue;
      session.cutOff();
      this.#run.end(true);
    }
  }

  /**
   * @param {Session} session
   * @param {unknown} value
   * @param {Answer} answer
   */
  async #commit(session, value, answer) {
    const run = this.#run;
    const commit = run.useCommit();
    const save = commit.prepare(value, answer);
    run.endHandler();
    let failure;
    try {
      await commit.write(session.endHandler(), save, endedByHandler);
      await session.commit();
      commit.confirm(save);
    } catch (error) {
      failure = error;
      commit.noteRollback();
      await session.rollBack();
    }
    // A rejection is the handler's failure. An outage is like a crash: the next run is told of it.
    const isRejection = failure !== undefined && this.#sessions.isRejection(failure);
    run.note(isRejection ? Ending.Threw : Ending.Succeeded);
    const conclusion = await run.settle(Answerer.Handler, Grade.None);
    if (conclusion?.save) return;
    if (conclusion?.transaction !== Transaction.RolledBack) throw conclusion?.error;
    throw isRejection ? failure : this.#engine.report(run.request, failure);
  }
}

module.exports = { TransactionalRun };
