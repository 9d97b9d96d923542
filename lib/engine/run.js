'use strict';

const native = require('../base/native');
const { IdempotencyInFlightError, inFlight } = require('../base/errors');
const { ignore, warnOnce } = require('../base/events');
const { redirectOf } = require('../base/thrown');
const { Commit } = require('./commit');
const { errorAfter, handlersSaveInStep } = require('./commit-errors');
const { Lease } = require('./lease');
const { Placeholder } = require('./placeholder');
const { UNAVAILABLE } = require('./records');
const { Steps } = require('./steps');
const { wakeDuplicates } = require('./waiting');

const { Answer: Grade, Answerer, Choice, Handler, Settlement, Transaction } = native;

/** @import * as Core from '../../native/binding' */
/** @import { Conclusion, Saver } from './commit' */
/** @import { Engine } from './engine' */
/** @import { Journal } from './journal' */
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
  /** That of the response which the client was sent, if it is known. */
  sentStatus = 0;

  /**
   * `committing` waits to learn how a transaction ended, `draining` for steps that outlast the
   * handler, and `writing` is a save or release.
   * @type {'reserved' | 'running' | 'committing' | 'draining' | 'writing' | 'ended'}
   */
  #state = 'reserved';
  /** @type {Core.Choice} */
  #choice = Choice.None;
  /** @type {Core.Handler} */
  #handler = Handler.NeverStarted;
  #isSettled = false;
  #isOutOfTime = false;
  #hasSaved = false;
  /** @type {Placeholder | undefined} */
  #placeholder = undefined;
  /** @type {Commit | undefined} Set once the run has to do with a transaction. */
  #commit = undefined;
  /** @type {Steps | undefined} */
  #steps = undefined;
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
    if (reservation.inherited) this.#steps = new Steps(engine, this);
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

  get runningSteps() {
    return this.#steps?.running ?? 0;
  }

  get isInStep() {
    return this.runningSteps > 0;
  }

  /** A step that outlasts its handler may still need those that nest in it. */
  get takesSteps() {
    if (this.#state === 'draining') return this.isInStep;
    return this.#state === 'running' && !this.#isSettled && !this.#placeholder;
  }

  /** Whether this run has saved its key, in a transaction or not. */
  async hasAnswer() {
    if (this.#hasSaved || this.#placeholder) return true;
    return Boolean(this.#commit?.hasSaves && (await this.#commit.hasCommitted()));
  }

  /** @type {Steps['step']} */
  step(name, work, options) {
    return (this.#steps ??= new Steps(this.#engine, this)).step(name, work, options);
  }

  /** @type {Saver['saveOf']} */
  saveOf(answer, token) {
    if (this.isInStep) throw handlersSaveInStep();
    return Object.assign(this.#engine.writer.prepare(this.reservation, answer), { token });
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
    const settlement = this.#settlementOf(answerer, grade, answer, Transaction.None);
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
    const settlement = this.#settlementOf(answerer, grade, answer, conclusion.transaction);
    const writing = this.#carryOut(settlement, answer, false);
    // If the store is slow or the row is locked, the caller has waited long enough.
    if (!conclusion.isOverdue) await writing;
    return conclusion;
  }

  /** @type {(by: Core.Answerer, grade: Core.Answer, answer: Answer, tx: Core.Transaction) => Core.Settlement} */
  #settlementOf(answerer, grade, { body }, transaction) {
    const [choice, handler, isLost] = [this.#choice, this.#handler, body === undefined];
    return this.#steps?.holdKey
      ? native.settleWithSteps(choice, handler, answerer, grade, transaction, isLost)
      : native.settle(choice, handler, answerer, grade, transaction);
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
    if (this.#placeholder) {
      const replacing = settlement === Settlement.Save && this.#placeholder.replaceWith(answer);
      return replacing ? replacing.then(() => this.end(false)) : this.end(false);
    }
    switch (settlement) {
      case Settlement.Save:
      case Settlement.SaveUnavailable:
        this.#reportIfFailure(answer);
        return this.save(settlement === Settlement.Save ? answer : UNAVAILABLE);
      case Settlement.Free:
        return this.release();
      case Settlement.Interrupt:
        return this.#afterSteps(() => this.#part(true));
      case Settlement.AbandonNow:
        if (this.#steps?.holdKey) return this.#afterSteps(() => this.#part(false));
        return this.lease.expire().then(() => this.end(false));
      case Settlement.Abandon:
        return this.#afterSteps(() => this.end(false));
      default:
        return this.end(settlement === Settlement.Fenced);
    }
  }

  /**
   * A retry must not start a step that is still running here. The caller does not wait for that.
   * @param {() => unknown} action
   */
  #afterSteps(action) {
    if (!this.#steps?.running) return action();
    this.#moveTo('draining');
    return void (this.#steps.onIdle = action);
  }

  /** @param {boolean} isInterrupted Or else abandoned. Either way the lease ends, and the steps stay. */
  #part(isInterrupted) {
    const own = { isInterrupted, status: isInterrupted ? this.sentStatus : 0 };
    const parting = (isInterrupted && this.request.resuming) || own;
    const journal = /** @type {Journal} */ (this.reservation.journal);
    if (journal.owesResults) this.#renewUntil(Infinity);
    else this.lease.stop();
    return journal.part(parting, this.#startWrite('release'));
  }

  /** @param {Answer} answer One that is about to be kept. */
  #reportIfFailure({ status }) {
    const least = this.#handler === Handler.Succeeded ? 400 : 500;
    const hasFailed = status >= least || (status === 0 && this.#handler === Handler.Threw);
    if (hasFailed) this.request.events.emit('idempotency.kept_failure', this.request);
  }

  #savePlaceholder() {
    if (this.#placeholder) return;
    this.#reportIfFailure(UNAVAILABLE);
    // The lease must outlast the write. After it, a handler that goes on is past its time.
    this.#renewUntil(Infinity);
    const hasEnded = this.#handler !== Handler.Running;
    if (hasEnded) this.#moveTo('writing');
    this.#placeholder = new Placeholder(this.#engine, this, (isFenced) => {
      this.lease.stop();
      if (hasEnded) return this.end(isFenced);
      if (this.#state === 'running') this.lease.lose(isFenced ? 'FENCED' : 'LAPSED');
      wakeDuplicates(this.request);
    });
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
    const canBeFenced = this.#isAtWork;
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

  get #isAtWork() {
    return this.#state === 'running' || this.#state === 'draining';
  }

  /** @param {'committing' | 'draining' | 'writing' | 'ended'} state */
  #moveTo(state) {
    const wasBusy = this.#isAtWork || this.#state === 'committing';
    if (!wasBusy && state === 'draining') this.#engine.onHandlerStart();
    this.#state = state;
    if (wasBusy && (state === 'writing' || state === 'ended')) this.#engine.onHandlerEnd();
  }

  /** The lease cannot be renewed again. A save in a transaction protects the key by itself. */
  onLeaseEnding() {
    this.#isOutOfTime = true;
    if (!this.#commit?.hasSaves) this.settle(Answerer.Nobody);
  }

  onLeaseLapsed() {
    // Its lease was meant to end. It can still save a late answer, until someone takes over.
    if (this.lease.isPaused && !this.isInStep) return this.end(false);
    if (this.#state !== 'committing') this.#loseUnlessCommitted('LAPSED');
  }

  onRenewalRefused() {
    // A save under way may be what ended the reservation. Its own reply will tell.
    if (this.#isAtWork && !this.#placeholder) this.#loseUnlessCommitted('FENCED');
  }

  /**
   * A handler may go on after its transaction has committed, and then needs no lease.
   * @param {Loss} reason
   */
  #loseUnlessCommitted(reason) {
    if (!this.#commit?.hasSaves || this.lease.loss === reason) return this.lease.lose(reason);
    this.#commit.hasCommitted().then((hasCommitted) => {
      if (hasCommitted) this.lease.stop();
      else if (this.#isAtWork) this.lease.lose(reason);
    });
  }
}

module.exports = { Run };
