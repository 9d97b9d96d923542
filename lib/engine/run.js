'use strict';

const { performance } = require('node:perf_hooks');
const { IdempotencyInFlightError, failure, inFlight } = require('../base/errors');
const { ignore } = require('../base/events');
const { Commit } = require('./commit');
const { Context, RequestContext } = require('./context');
const { Lease } = require('./lease');
const { UNAVAILABLE } = require('./records');
const { wakeDuplicates } = require('./waiting');

/** @import { Engine } from './engine' */
/** @import { Answer, Reservation, Written } from './records' */

/** The owner of one reserved key, from the start of its handler until it is saved or freed. */
class Run {
  /** @type {'run'} */
  verdict = 'run';
  /** @type {'keep' | 'release' | 'abandon' | undefined} What the handler asked for last. */
  choice = undefined;
  /** @type {(() => void) | undefined} */
  onLeaseLost = undefined;
  /** @type {((value: unknown, options: unknown) => Answer) | undefined} What `saveIn` stores. */
  answerOf = undefined;
  /** @type {Commit | undefined} Set once the run has to do with a transaction. */
  commit = undefined;
  /** Whether an answer was sent to the store outside any transaction. */
  hasAnswer = false;
  startedAt = 0;

  /**
   * `committing` waits to learn how a transaction ended, and `writing` is a save or release.
   * @type {'reserved' | 'running' | 'committing' | 'writing' | 'ended'}
   */
  #state = 'reserved';
  /** @type {'LAPSED' | 'FENCED' | undefined} Lapsed is out of time. Fenced is taken over. */
  #loss = undefined;
  /** @type {Lease | undefined} Only a run that has a handler renews its lease. */
  #lease = undefined;
  /** @type {AbortController | undefined} */
  #controller = undefined;
  #engine;

  /**
   * @param {Engine} engine
   * @param {Reservation} reservation
   */
  constructor(engine, reservation) {
    this.#engine = engine;
    this.reservation = reservation;
  }

  get request() {
    return this.reservation.request;
  }

  /** Whether it took the key over from an owner that vanished. */
  get recovered() {
    return this.reservation.recovered;
  }

  /** What the handler is given. */
  get context() {
    return this.request.wantsResponse ? new RequestContext(this) : new Context(this);
  }

  get isInHandler() {
    return this.#state === 'running';
  }

  /** Makes `commit` on first use, since most handlers have no transaction. */
  useCommit() {
    return (this.commit ??= new Commit(this.#engine, this));
  }

  get leaseLeftMs() {
    return Math.max(0, this.reservation.leaseEndsAt - performance.now());
  }

  get hasLapsed() {
    return this.#loss !== undefined;
  }

  /** A lapse counts only if someone took over, or the handler watched its signal. */
  get isLeaseLost() {
    return this.#loss === 'FENCED' || (this.hasLapsed && this.#controller !== undefined);
  }

  /** Made on first use, since most handlers never ask. */
  get signal() {
    this.#controller ??= new AbortController();
    // The renewal timer may not have had its turn, as after a pause of the whole process.
    if (this.#lease?.isHeld && this.leaseLeftMs === 0) this.onLeaseLapsed();
    if (this.hasLapsed) this.#abort();
    return this.#controller.signal;
  }

  /**
   * Call it just before the handler. If the reservation was slow to arrive, another caller may
   * have the key by now: it then gives a promise, and the handler may run only if that resolves.
   * @returns {Promise<void> | undefined}
   */
  start() {
    this.#state = 'running';
    this.#engine.onHandlerStart();
    if (this.#isLeaseFresh()) return void this.#beginRenewing();
    return this.confirmLease().then(() => this.#beginRenewing());
  }

  /** As `start`, for a caller that takes the token and does the rest by hand. */
  async handOver() {
    if (!this.#isLeaseFresh()) await this.confirmLease();
    this.#announce();
    this.request.trace?.end('run');
    return String(this.reservation.token);
  }

  #isLeaseFresh() {
    const { driver, leaseMs } = this.#engine.records;
    return this.leaseLeftMs > (driver.lacks?.renew ? 0 : leaseMs / 2);
  }

  #beginRenewing() {
    const { leases, maxRunMs, records } = this.#engine;
    this.startedAt = this.reservation.leaseEndsAt - records.leaseMs;
    this.#lease = new Lease(this, this.startedAt + maxRunMs);
    leases.hold(this.#lease);
    this.#announce();
  }

  #announce() {
    const { request } = this;
    if (this.recovered) request.events.emit('idempotency.takeover', request);
    request.events.emit('idempotency.run', request);
  }

  /** Starts the lease anew for a handler that has yet to run. If it rejects, the run has ended. */
  async confirmLease() {
    const { records } = this.#engine;
    try {
      if (!(await records.refresh(this.reservation))) throw inFlight(records.leaseMs);
    } catch (error) {
      if (!(error instanceof IdempotencyInFlightError)) records.giveBack(this.reservation);
      const refusal = this.#engine.refuse(this.request, error);
      this.end(false);
      throw refusal;
    }
  }

  /** False on an adapter that has no `renew`. */
  get canRenew() {
    return !this.#engine.records.driver.lacks?.renew;
  }

  /** Renews past `maxRunMs`, until the run ends. */
  holdLease() {
    if (this.#lease === undefined || this.#state === 'ended') return;
    this.#lease.renewsUntil = Infinity;
    this.#engine.leases.hold(this.#lease);
  }

  /**
   * Renews now, by so much that no renewal is due for `quietMs`. False if the key is not this run's.
   * @param {number} quietMs
   */
  renewAhead(quietMs) {
    return this.#engine.leases.renewAhead(/** @type {Lease} */ (this.#lease), quietMs);
  }

  /** Says that the work may or may not have happened. It takes effect if the run then fails. */
  abandon() {
    this.choice = 'abandon';
  }

  /**
   * Saves the answer, frees the key or leaves it abandoned, as the handler chose.
   * @param {Answer} answer
   * @param {boolean} isSuccess
   * @param {boolean} isKeptByDefault Applies if the handler made no choice.
   * @returns {Written | Promise<Written> | undefined}
   */
  settle(answer, isSuccess, isKeptByDefault) {
    const { choice } = this;
    if (choice === 'abandon' && !isSuccess) return void this.end(false);
    const isKept = choice === 'keep' || (choice !== 'release' && isKeptByDefault);
    return isKept ? this.save(answer) : this.release();
  }

  /** Settles the key of a handler that threw. */
  fail() {
    return this.settle(UNAVAILABLE, false, false);
  }

  /**
   * The same, for a handler that may have used a transaction. Gives the error for its caller.
   * @param {unknown} thrown
   */
  async failWith(thrown) {
    const conclusion = await this.commit?.conclude(false);
    if (!conclusion) await this.fail();
    if (conclusion?.kind !== 'failed') return thrown;
    const { error } = conclusion;
    if (Object(thrown).code === error.code) return thrown;
    return Object.defineProperty(error, 'cause', { value: thrown, configurable: true });
  }

  /**
   * The lease is held until the answer is stored, however long that takes.
   * @param {Answer} answer
   */
  save(answer) {
    this.hasAnswer = true;
    const written = this.#engine.records.save(this.reservation, answer, this.#startWrite('save'));
    if (written instanceof Promise) this.holdLease();
    return written;
  }

  release() {
    this.#stopRenewing();
    return this.#engine.records.release(this.reservation, this.#startWrite('release'));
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
    const sentAt = trace ? performance.now() : 0;
    return (/** @type {boolean} */ isRefused) => {
      trace?.noteStoreCall(operation, performance.now() - sentAt);
      this.end(isRefused && canBeFenced);
    };
  }

  /** The handler has ended, and its transaction decides the rest. */
  endHandler() {
    if (this.#state === 'running') this.#moveTo('committing');
  }

  /** Ends the lease now, so that a retry is told of this run without having to wait. */
  async expire() {
    this.#stopRenewing();
    await this.#lease?.renewal;
    await this.#engine.records.renew(this.reservation, 0).catch(ignore);
    this.end(false);
  }

  /**
   * Stops renewing. A key that was neither saved nor freed becomes abandoned.
   * @param {boolean} isFenced
   */
  end(isFenced) {
    this.#stopRenewing();
    this.#moveTo('ended');
    if (isFenced) this.#loseLease('FENCED');
    this.request.trace?.end('run');
    wakeDuplicates(this.request);
  }

  /** @param {'committing' | 'writing' | 'ended'} state */
  #moveTo(state) {
    const wasBusy = this.#state === 'running' || this.#state === 'committing';
    this.#state = state;
    if (wasBusy && state !== 'committing') this.#engine.onHandlerEnd();
  }

  #stopRenewing() {
    if (this.#lease !== undefined) this.#engine.leases.drop(this.#lease);
  }

  onLeaseLapsed() {
    if (this.#state !== 'committing') this.#loseUnlessCommitted('LAPSED');
  }

  onRenewalRefused() {
    // A save under way may be what ended the reservation. Its own reply will tell.
    if (this.#state === 'running') this.#loseUnlessCommitted('FENCED');
  }

  /**
   * A handler may go on after its transaction has committed, and then needs no lease.
   * @param {'LAPSED' | 'FENCED'} reason
   */
  #loseUnlessCommitted(reason) {
    if (!this.commit?.hasSaves || this.#loss === reason) return this.#loseLease(reason);
    this.commit.hasCommitted().then((hasCommitted) => {
      if (hasCommitted) this.#stopRenewing();
      else if (this.#state === 'running') this.#loseLease(reason);
    });
  }

  /** @param {'LAPSED' | 'FENCED'} reason */
  #loseLease(reason) {
    const isNews = !this.hasLapsed;
    if (this.#loss !== 'FENCED') this.#loss = reason;
    if (!isNews) return;
    this.request.events.alert('idempotency.lease_lost', this.request, reason);
    this.onLeaseLost?.();
    this.#abort();
  }

  #abort() {
    const message = 'The lease on this idempotency key was lost';
    this.#controller?.abort(failure(message, 'IDEMPOTENCY_LEASE_LOST'));
  }
}

module.exports = { Run };
