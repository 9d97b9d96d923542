'use strict';

const native = require('../base/native');
const { IdempotencyInFlightError, inFlight } = require('../base/errors');
const { ignore, warnOnce } = require('../base/events');
const { redirectOf } = require('../base/thrown');
const { Commit, errorAfter } = require('./commit');
const { Lease } = require('./lease');
const { UNAVAILABLE } = require('./records');
const { wakeDuplicates } = require('./waiting');

const { Answer: Grade, Answerer, Choice, Handler, Settlement, Transaction } = native;

/** @import * as Core from '../../native/binding' */
/** @import { Conclusion } from './commit' */
/** @import { Engine } from './engine' */
/** @import { Loss } from './lease' */
/** @import { Answer } from './records' */
/** @import { Reservation } from './reserver' */

/** How long a response that has begun may hold its key in flight, whatever `maxRunMs` says. */
const LONGEST_RESPONSE_MS = 15 * 60_000;

const LATE_CHOICE =
  'keep(), release() or abandon() was called after its key was settled, and had no effect. Call ' +
  'it before the handler answers or returns. To let a finished key run again, use store.forget().';

/**
 * The owner of one reserved key, from the start of its handler until it is saved or freed. Its
 * callers report what they see, and the table in `src/run` says what becomes of the key.
 */
class Run {
  /** @type {'run'} */
  verdict = 'run';
  /** @type {((value: unknown, options: unknown) => Answer) | undefined} What `saveIn` stores. */
  answerOf = undefined;

  /**
   * `committing` waits to learn how a transaction ended, and `writing` is a save or release.
   * @type {'reserved' | 'running' | 'committing' | 'writing' | 'ended'}
   */
  #state = 'reserved';
  /** @type {Core.Choice} */
  #choice = Choice.None;
  /** @type {Core.Handler} */
  #handler = Handler.NeverStarted;
  #isSettled = false;
  #isOutOfTime = false;
  #hasSaved = false;
  /** @type {Promise<string | undefined> | undefined} The record that a later answer replaces. */
  #placeholder = undefined;
  /** @type {Commit | undefined} Set once the run has to do with a transaction. */
  #commit = undefined;
  #engine;

  /**
   * @param {Engine} engine
   * @param {Reservation} reservation
   */
  constructor(engine, reservation) {
    this.#engine = engine;
    this.reservation = reservation;
    /** @type {Lease} */
    this.lease = new Lease(engine, reservation, this);
  }

  get request() {
    return this.reservation.request;
  }

  /** Whether it took the key over from an owner that vanished. */
  get recovered() {
    return this.reservation.recovered;
  }

  get handler() {
    return this.#handler;
  }

  get isInHandler() {
    return this.#state === 'running';
  }

  /** Whether an answer was sent to the store outside any transaction. */
  get hasSaved() {
    return this.#hasSaved;
  }

  /** Makes the commit on first use, since most handlers have no transaction. */
  useCommit() {
    return (this.#commit ??= new Commit(this.#engine, this));
  }

  /**
   * Call it just before the handler, with no `await` between: other handlers may block the loop.
   * If the lease is stale, another caller may have the key by now. It then gives a promise, and must
   * be called again once that has resolved.
   * @returns {Promise<void> | undefined}
   */
  start() {
    this.#countAsRunning();
    if (!this.lease.isFresh) return this.confirmLease();
    this.lease.start();
    return void this.#announce();
  }

  /** From here on, `close()` waits for it. */
  #countAsRunning() {
    if (this.#state === 'reserved') this.#engine.onHandlerStart();
    this.#state = 'running';
    this.#handler = Handler.Running;
  }

  /**
   * As `start`, for a caller that is some promises away from its handler. It resolves in a turn of
   * its own, so that the handlers whose keys came in the same reply cannot get between.
   */
  async startAlone() {
    this.#countAsRunning();
    for (;;) {
      await this.#engine.clock.nextTurn();
      const confirming = this.start();
      if (!confirming) return;
      await confirming;
    }
  }

  /** As `start`, for a caller that takes the token and does the rest by hand. */
  async handOver() {
    if (!this.lease.isFresh) await this.confirmLease();
    this.#announce();
    this.request.trace?.end('run');
    return String(this.reservation.token);
  }

  #announce() {
    const { request } = this;
    if (this.recovered) request.events.emit('idempotency.takeover', request);
    request.events.emit('idempotency.run', request);
  }

  /** Starts the lease anew for a handler that has yet to run. If it rejects, the run has ended. */
  async confirmLease() {
    const { backend, reserver } = this.#engine;
    try {
      if (!(await this.lease.refresh())) throw inFlight(backend.leaseMs);
    } catch (error) {
      if (!(error instanceof IdempotencyInFlightError)) reserver.giveBack(this.reservation);
      const refusal = this.#engine.refuse(this.request, error);
      this.end(false);
      throw refusal;
    }
  }

  /** The work is done and its response has begun, so `maxRunMs` no longer ends the lease. */
  holdLeaseForResponse() {
    this.#renewUntil(this.#engine.clock.now() + LONGEST_RESPONSE_MS);
  }

  /** @param {number} time */
  #renewUntil(time) {
    if (this.#state !== 'ended') this.lease.renewUntil(time);
  }

  /** @param {Core.Choice} choice The handler's `keep()`, `release()` or `abandon()`. */
  choose(choice) {
    if (this.#isSettled) return warnOnce(this.#engine, 'IDEMPOTENCY_ALREADY_SETTLED', LATE_CHOICE);
    this.#choice = choice;
    if (this.#isOutOfTime) this.onLeaseEnding();
  }

  /** @param {Core.Handler} handler How far it has got. */
  note(handler) {
    this.#handler = handler;
  }

  /**
   * Asks the table what becomes of the key, and does that. It gives a promise if that is not done
   * yet, which has a conclusion if the handler used a transaction.
   * @param {Core.Answerer} answerer
   * @param {Core.Answer} grade What kind of answer there is to store.
   * @param {Answer} answer
   * @returns {Promise<Conclusion | undefined> | undefined}
   */
  settle(answerer, grade = Grade.None, answer = UNAVAILABLE) {
    if (this.#isSettled) return undefined;
    const hasEnded = this.#handler !== Handler.Running && this.#handler !== Handler.Unseen;
    if (this.#commit && hasEnded && answerer !== Answerer.Nobody) {
      return this.#settleAfter(this.#commit, answerer, grade, answer);
    }
    const settlement = native.settle(
      this.#choice,
      this.#handler,
      answerer,
      grade,
      Transaction.None,
    );
    const writing = this.#carryOut(settlement, answer, answerer !== Answerer.Handler);
    return writing instanceof Promise ? writing.then(ignore) : undefined;
  }

  /**
   * @param {Commit} commit
   * @param {Core.Answerer} answerer
   * @param {Core.Answer} grade
   * @param {Answer} answer
   */
  async #settleAfter(commit, answerer, grade, answer) {
    this.#isSettled = true;
    this.endHandler();
    const conclusion = await commit.conclude();
    const { transaction } = conclusion;
    const settlement = native.settle(this.#choice, this.#handler, answerer, grade, transaction);
    const writing = this.#carryOut(settlement, answer, false);
    // If the store is slow or the row is locked, the caller has waited long enough.
    if (!conclusion.isOverdue) await writing;
    return conclusion;
  }

  /**
   * @param {Core.Settlement} settlement
   * @param {Answer} answer
   * @param {boolean} mayYetAnswer
   */
  #carryOut(settlement, answer, mayYetAnswer) {
    if (settlement === Settlement.Wait || settlement === Settlement.WaitForLapse) {
      const mayPause = !this.#isOutOfTime && !this.#placeholder;
      if (mayPause) this.lease.isPaused = settlement === Settlement.WaitForLapse;
      return undefined;
    }
    if (settlement === Settlement.SaveUnavailable && mayYetAnswer) return this.#savePlaceholder();
    this.#isSettled = true;
    if (this.#placeholder) return this.#settlePlaceholder(settlement, answer);
    switch (settlement) {
      case Settlement.Save:
      case Settlement.SaveUnavailable:
        this.#reportIfFailure(answer);
        return this.save(settlement === Settlement.Save ? answer : UNAVAILABLE);
      case Settlement.Free:
        return this.release();
      case Settlement.AbandonNow:
        return this.lease.expire().then(() => this.end(false));
      default:
        return this.end(settlement === Settlement.Fenced);
    }
  }

  /** @param {Answer} answer One that is about to be kept. */
  #reportIfFailure({ status }) {
    const least = this.#handler === Handler.Succeeded ? 400 : 500;
    const hasFailed = status >= least || (status === 0 && this.#handler === Handler.Threw);
    if (hasFailed) this.request.events.emit('idempotency.kept_failure', this.request);
  }

  /** Saves the key as result-unavailable, for an answer to replace if one still comes. */
  #savePlaceholder() {
    if (this.#placeholder) return undefined;
    this.#reportIfFailure(UNAVAILABLE);
    const { writer } = this.#engine;
    const call = writer.prepare(this.reservation, UNAVAILABLE);
    // The lease must outlast the write. After it, a handler that goes on is past its time.
    this.#renewUntil(Infinity);
    const hasEnded = this.#handler !== Handler.Running;
    const onEnd = (/** @type {boolean} */ isFenced) => {
      this.lease.stop();
      if (hasEnded) return this.end(isFenced);
      if (this.#state === 'running') this.lease.lose(isFenced ? 'FENCED' : 'LAPSED');
      wakeDuplicates(this.request);
    };
    if (hasEnded) this.#moveTo('writing');
    this.#placeholder = new Promise((resolve) => {
      writer.savePrepared(this.reservation, call, (isFenced) => {
        onEnd(isFenced);
        resolve(isFenced ? undefined : call.record);
      });
    });
    return undefined;
  }

  /**
   * @param {Core.Settlement} settlement
   * @param {Answer} answer
   */
  async #settlePlaceholder(settlement, answer) {
    if (settlement === Settlement.Save) {
      const replacing = Promise.resolve(this.#placeholder).then((record) =>
        record ? this.replace(record, answer) : undefined,
      );
      await this.#engine.backend.inTime(replacing).catch(() => {
        this.request.events.alert('idempotency.save_failed', this.request, 'TIMEOUT');
      });
    }
    this.end(false);
  }

  /**
   * Puts `answer` in place of a record that this run has saved. It never rejects.
   * @param {string} record
   * @param {Answer} answer
   */
  async replace(record, answer) {
    this.#reportIfFailure(answer);
    const { writer } = this.#engine;
    await writer.replace(this.reservation, record, writer.prepare(this.reservation, answer));
    wakeDuplicates(this.request);
  }

  /**
   * Settles the key of a handler of `execute` that threw. Gives the error for its caller.
   * @param {unknown} thrown
   */
  async fail(thrown) {
    this.note(redirectOf(thrown) ? Handler.Succeeded : Handler.Threw);
    return errorAfter(thrown, await this.settle(Answerer.Handler));
  }

  /** Gives the key back, since its handler will not start. */
  withdraw() {
    this.note(Handler.NeverStarted);
    return this.settle(Answerer.Handler);
  }

  /**
   * The lease is held until the answer is stored, however long that takes.
   * @param {Answer} answer
   */
  save(answer) {
    this.#hasSaved = true;
    const written = this.#engine.writer.save(this.reservation, answer, this.#startWrite('save'));
    if (written instanceof Promise) this.#renewUntil(Infinity);
    return written;
  }

  release() {
    this.lease.stop();
    const restoring =
      this.#handler === Handler.NeverStarted ? this.reservation.replaced : undefined;
    return this.#engine.writer.release(this.reservation, this.#startWrite('release'), restoring);
  }

  /**
   * Gives the function to call once the store has said whether this run still owned its key.
   * @param {'save' | 'release'} operation
   */
  #startWrite(operation) {
    // After a commit in doubt, it may be this run's own transaction that ended the reservation.
    const canBeFenced = this.#state === 'running';
    this.#moveTo('writing');
    const { trace } = this.request;
    const sentAt = trace ? this.#engine.clock.now() : 0;
    return (/** @type {boolean} */ isFenced, /** @type {string | undefined} */ failure) => {
      trace?.noteStoreCall(operation, this.#engine.clock.now() - sentAt, failure);
      this.end(isFenced && canBeFenced);
    };
  }

  /** The handler has ended, and its transaction decides the rest. */
  endHandler() {
    if (this.#state === 'running') this.#moveTo('committing');
  }

  /**
   * Stops renewing. A key that was neither saved nor freed becomes abandoned.
   * @param {boolean} isFenced
   */
  end(isFenced) {
    this.lease.stop();
    this.#moveTo('ended');
    if (isFenced) this.lease.lose('FENCED');
    this.request.trace?.end('run');
    wakeDuplicates(this.request);
  }

  /** @param {'committing' | 'writing' | 'ended'} state */
  #moveTo(state) {
    const wasBusy = this.#state === 'running' || this.#state === 'committing';
    this.#state = state;
    if (wasBusy && state !== 'committing') this.#engine.onHandlerEnd();
  }

  /** The lease cannot be renewed again. A save in a transaction protects the key by itself. */
  onLeaseEnding() {
    this.#isOutOfTime = true;
    if (!this.#commit?.hasSaves) this.settle(Answerer.Nobody);
  }

  onLeaseLapsed() {
    // Its lease was meant to end. It can still save a late answer, until someone takes over.
    if (this.lease.isPaused) return this.end(false);
    if (this.#state !== 'committing') this.#loseUnlessCommitted('LAPSED');
  }

  onRenewalRefused() {
    // A save under way may be what ended the reservation. Its own reply will tell.
    if (this.#state === 'running' && !this.#placeholder) this.#loseUnlessCommitted('FENCED');
  }

  /**
   * A handler may go on after its transaction has committed, and then needs no lease.
   * @param {Loss} reason
   */
  #loseUnlessCommitted(reason) {
    if (!this.#commit?.hasSaves || this.lease.loss === reason) return this.lease.lose(reason);
    this.#commit.hasCommitted().then((hasCommitted) => {
      if (hasCommitted) this.lease.stop();
      else if (this.#state === 'running') this.lease.lose(reason);
    });
  }
}

module.exports = { Run };
