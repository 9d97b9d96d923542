'use strict';

const { backoff } = require('../base/backoff');
const { timedOut } = require('../base/clock');
const { failure, reasonOf } = require('../base/errors');
const { ignore } = require('../base/events');
const { asOwner } = require('./journal');

/** @import { Engine } from './engine' */
/** @import { Reservation } from './reserver' */
/** @import { Run } from './run' */
/** @typedef {'LAPSED' | 'FENCED'} Loss Lapsed is out of time. Fenced is taken over. */

const TRIES_BESIDE_STEPS = 4;

/** One run's hold on its key: renewing it, and telling the handler when it is lost. */
class Lease {
  /** Its place in the `Bag` of held leases. */
  index = -1;
  /** When the handler started, on this process's monotonic clock. */
  startedAt = 0;
  /** Whether it is being left to run out. */
  isPaused = false;
  /** @type {Loss | undefined} */
  loss = undefined;
  /** @type {(() => void) | undefined} */
  onLost = undefined;
  #renewsUntil = 0;
  /** Renewals sent since the last one that the store answered or refused. */
  #unanswered = 0;
  #nextRenewalAt = 0;
  /** @type {Promise<void> | undefined} The latest renewal. It never rejects. */
  #renewal = undefined;
  /** @type {Promise<unknown> | undefined} The end of every renewal so far, however overdue. */
  #renewals = undefined;
  /** @type {{ count: number, longestMs: number } | undefined} The refreshes under way. */
  #refreshes = undefined;
  /** @type {AbortController | undefined} */
  #controller = undefined;
  #engine;
  #reservation;
  #run;

  /**
   * @param {Engine} engine
   * @param {Reservation} reservation
   * @param {Run} run
   */
  constructor(engine, reservation, run) {
    this.#engine = engine;
    this.#reservation = reservation;
    this.#run = run;
  }

  get isHeld() {
    return this.index >= 0;
  }

  get leftMs() {
    return Math.max(0, this.#reservation.leaseEndsAt - this.#engine.clock.now());
  }

  /** Whether enough of it is left to start a handler on. */
  get isFresh() {
    const { driver, leaseMs } = this.#engine.backend;
    return this.leftMs > (driver.lacks?.renew ? 0 : leaseMs / 2);
  }

  /** A lapse counts only if someone took over, or the handler watched its signal. */
  get isLost() {
    return this.loss === 'FENCED' || (this.loss !== undefined && this.#controller !== undefined);
  }

  /** Made on first use, since most handlers never ask. */
  get signal() {
    this.#controller ??= new AbortController();
    // The timer may not have had its turn, as after a pause of the whole process.
    if (this.isHeld && this.#hasRunOut(this.#engine.clock.now())) this.#run.onLeaseLapsed();
    if (this.loss) this.#abort();
    return this.#controller.signal;
  }

  /** Renews it from now on, for up to `maxRunMs`. */
  start() {
    this.startedAt = this.#reservation.leaseEndsAt - this.#engine.backend.leaseMs;
    this.#renewsUntil = this.startedAt + this.#engine.maxRunMs;
    this.#engine.leases.hold(this);
  }

  /** @param {number} time It has no effect on a lease that was never started. */
  renewUntil(time) {
    if (this.#renewsUntil === 0) return;
    this.#renewsUntil = Math.max(this.#renewsUntil, time);
    this.isPaused = false;
    this.#engine.leases.hold(this);
  }

  stop() {
    this.#engine.leases.drop(this);
  }

  /** Ends it now, so that a retry is told of this run without having to wait. */
  async expire() {
    this.stop();
    await this.#renewal;
    await this.renew(0).catch(ignore);
  }

  /**
   * Gives whether the key is still this run's.
   * @param {number} leaseMs 0 ends the lease.
   */
  renew(leaseMs, timeoutMs = this.#engine.backend.timeoutMs, isBackground = false) {
    const { backend, clock, records } = this.#engine;
    const reservation = this.#reservation;
    const send = () =>
      !reservation.journal?.hasParted &&
      backend.driver.renew({
        ...records.ownerOf(reservation),
        // It must not shorten what a step's write has got, or a refresh is about to.
        leaseMs:
          leaseMs && Math.ceil(Math.max(leaseMs, this.leftMs, this.#refreshes?.longestMs ?? 0)),
        timeoutMs,
      });
    const renewing = asOwner(reservation, timeoutMs, send);
    this.#renewals = Promise.allSettled([this.#renewals, renewing]).then(ignore);
    return clock.withDeadline(renewing, timeoutMs, isBackground);
  }

  /** Starts it anew, so that it is live when this resolves. False if the key is another's by now. */
  async refresh() {
    // The reply to a renewal can be late too, so each further one asks for that much longer. The
    // write of another step could cut that short unseen, so beside one it only tries a few times.
    for (let [tries, delayMs] = [0, 0]; this.#isAlone || tries < TRIES_BESIDE_STEPS; tries++) {
      const late = await this.#refreshOnce(this.#isAlone ? Math.ceil(delayMs) : 0);
      if (late === undefined) return false;
      if (this.leftMs > this.#engine.backend.leaseMs / 2) return true;
      delayMs = late;
    }
    throw timedOut();
  }

  /**
   * Gives how long the store took, or nothing if the key is another's.
   * @param {number} extraMs
   */
  async #refreshOnce(extraMs) {
    const [{ backend, clock }, reservation] = [this.#engine, this.#reservation];
    const leaseMs = backend.leaseMs + extraMs;
    // A shorter renewal would undo this one, if it landed later. So none is sent from now on, and
    // those that are on their way are waited for.
    const refreshes = (this.#refreshes ??= { count: 0, longestMs: 0 });
    refreshes.count++;
    refreshes.longestMs = Math.max(refreshes.longestMs, leaseMs);
    try {
      const [askedAt, { fixesEndAtSend }] = [clock.now(), backend.driver];
      const isLonger = extraMs > 0 || this.#renewsUntil < askedAt + backend.leaseMs;
      if ((isLonger || fixesEndAtSend) && this.#renewals) await backend.inTime(this.#renewals);
      // Where the end is fixed, a renewal sent during that wait has the earliest that may stand.
      const [sentAt, { token }] = [fixesEndAtSend ? askedAt : clock.now(), reservation];
      const renewing = backend.driver.lacks?.renew
        ? this.#reserveAgain(leaseMs)
        : this.renew(leaseMs);
      if (!(await renewing)) return undefined;
      const isWhole = !reservation.journal || (this.#isAlone && reservation.token === token);
      reservation.leaseEndsAt = sentAt + (isWhole ? leaseMs : backend.leaseMs);
      return clock.now() - sentAt;
    } finally {
      if (--refreshes.count === 0) this.#refreshes = undefined;
    }
  }

  get #isAlone() {
    return this.#run.runningSteps <= 1;
  }

  /** @param {number} leaseMs */
  async #reserveAgain(leaseMs) {
    const [{ reserver }, reservation] = [this.#engine, this.#reservation];
    reserver.giveBack(reservation);
    const found = await reserver.reserve(reservation.request, leaseMs);
    if (found.verdict !== 'reserved') return false;
    reservation.token = found.token;
    reservation.recovered ||= found.recovered;
    return true;
  }

  /**
   * Renews now, by so much that no renewal is due for `quietMs`. False if the key is not this run's.
   * @param {number} quietMs
   */
  renewAhead(quietMs) {
    const renewing = this.#renewAhead(quietMs).finally(() => (this.#nextRenewalAt = 0));
    this.#renewal = renewing.then(ignore, ignore);
    return renewing;
  }

  /** @param {number} quietMs */
  async #renewAhead(quietMs) {
    // One that is under way would otherwise land later, and shorten the lease again.
    this.#nextRenewalAt = Infinity;
    await this.#renewal;
    this.#nextRenewalAt = Infinity;
    const now = this.#engine.clock.now();
    const wanted = Math.min(now + this.#engine.backend.leaseMs + quietMs, this.#renewsUntil);
    const endsAt = Math.max(wanted, this.#reservation.leaseEndsAt);
    const isOwner = await this.renew(Math.ceil(Math.max(1, endsAt - now)));
    if (isOwner) this.#reservation.leaseEndsAt = endsAt;
    return isOwner;
  }

  /** @param {number} now That of a tick of the store's timer. */
  tend(now) {
    const { leases } = this.#engine;
    const leftMs = this.#reservation.leaseEndsAt - now;
    // Two ticks ahead, so that kept work is saved before a retry can take its key over.
    if (leftMs <= 2 * leases.tickMs && !this.#canExtend(now)) this.#run.onLeaseEnding();
    if (!this.isHeld) return;
    const canExtend = this.#canExtend(now);
    if (this.#hasRunOut(now)) {
      // If it can be, it is still renewed: until someone takes over, that keeps duplicates out.
      if (!canExtend) this.stop();
      this.#run.onLeaseLapsed();
    }
    const isDue = leftMs <= leases.leftAtRenewalMs && now >= this.#nextRenewalAt;
    if (canExtend && isDue && this.isHeld) this.#renewal = this.#extend(now);
  }

  /** @param {number} now A store in this process has it renewed before anyone can find it lapsed. */
  #hasRunOut(now) {
    if (now < this.#reservation.leaseEndsAt) return false;
    return !this.#engine.backend.driver.renewers || !this.#canExtend(now);
  }

  /** @param {number} now */
  #canExtend(now) {
    if (this.#engine.backend.driver.lacks?.renew) return false;
    if (this.isPaused && !this.#run.isInStep) return false;
    return this.#nextEnd(now) >= Math.max(now, this.#reservation.leaseEndsAt) + 1;
  }

  /** @param {number} now */
  #nextEnd(now) {
    return Math.min(now + this.#engine.backend.leaseMs, this.#renewsUntil);
  }

  /**
   * A renewal may be stuck on a dead connection, so an overdue one is followed by another. The
   * gaps double, or they would pile up in the client of a store that is away.
   * @param {number} now
   */
  async #extend(now) {
    const { backend } = this.#engine;
    const [reservation, endsAt] = [this.#reservation, this.#nextEnd(now)];
    const timeoutMs = backoff(backend.timeoutMs, this.#unanswered);
    // A store in this process has renewed it by the time that the call returns.
    if (!backend.driver.renewers) {
      this.#nextRenewalAt = now + backoff(backend.leaseMs / 4, this.#unanswered++, timeoutMs);
    }
    try {
      if (await this.renew(Math.ceil(endsAt - now), timeoutMs, true)) {
        reservation.leaseEndsAt = Math.max(reservation.leaseEndsAt, endsAt);
      } else if (this.isHeld) {
        this.stop();
        this.#run.onRenewalRefused();
      }
    } catch (error) {
      const { request } = reservation;
      if (this.isHeld) request.events.emit('idempotency.store_failure', request, reasonOf(error));
      if (reasonOf(error) === 'TIMEOUT') return;
    }
    this.#unanswered = 0;
    this.#nextRenewalAt = 0;
  }

  /** @param {Loss} loss */
  lose(loss) {
    const isNews = this.loss === undefined;
    if (this.loss !== 'FENCED') this.loss = loss;
    if (!isNews) return;
    const { request } = this.#reservation;
    request.events.alert('idempotency.lease_lost', request, loss);
    this.onLost?.();
    this.#abort();
  }

  #abort() {
    const message = 'The lease on this idempotency key was lost';
    this.#controller?.abort(failure(message, 'IDEMPOTENCY_LEASE_LOST'));
  }
}

module.exports = { Lease };
