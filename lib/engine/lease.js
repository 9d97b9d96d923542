'use strict';

const { doubled } = require('../base/deadline');
const { reasonOf } = require('../base/errors');
const { ignore } = require('../base/events');
const { detached } = require('../base/tracing');

/** @import { Timer } from '../base/clock' */
/** @import { Records } from './records' */
/** @import { Run } from './run' */

const TICKS_PER_LEASE = 8;
const LONGEST_TICK_MS = 1000;
/** A lease is renewed a third of the way through, which leaves time to try again. */
const LEFT_AT_RENEWAL = 2 / 3;

/** The state of renewing one run's reservation. */
class Lease {
  /** Its index among the held leases, or -1. */
  index = -1;
  /** Renewals sent since the last one that the store answered or refused. */
  unanswered = 0;
  nextRenewalAt = 0;
  /** Whether it is being left to run out. */
  isPaused = false;
  /** @type {Promise<void> | undefined} The latest renewal. It never rejects. */
  renewal = undefined;

  /**
   * @param {Run} run
   * @param {number} startedAt
   * @param {number} maxRunMs
   */
  constructor(run, startedAt, maxRunMs) {
    this.run = run;
    this.startedAt = startedAt;
    this.renewsUntil = startedAt + maxRunMs;
  }

  get isHeld() {
    return this.index >= 0;
  }
}

/** Renews the leases of running handlers from one timer, and tells a run when its lease expires. */
class Leases {
  /** @type {Lease[]} An array, since adding to a Set would cost a tenth of a call to memory. */
  #held = [];
  /** @type {Timer | undefined} */
  #timer;
  #tickMs;
  #records;

  /** @param {Records} records */
  constructor(records) {
    this.#records = records;
    this.#tickMs = Math.min(records.leaseMs / TICKS_PER_LEASE, LONGEST_TICK_MS);
  }

  /** @param {Lease} lease */
  hold(lease) {
    if (lease.isHeld) return;
    lease.index = this.#held.push(lease) - 1;
    this.#tickLater();
  }

  #tickLater() {
    this.#timer ??= this.#records.clock.setTimeout(this.#tick, this.#tickMs).unref();
  }

  /** @param {Lease} lease */
  drop(lease) {
    if (!lease.isHeld) return;
    const last = /** @type {Lease} */ (this.#held.pop());
    if (last !== lease) {
      this.#held[lease.index] = last;
      last.index = lease.index;
    }
    lease.index = -1;
  }

  /**
   * How long a duplicate should stay away, in seconds. By the age of the attempt, a client's pauses
   * double. An owner that has missed a renewal may be dead, and its key is free when the lease ends.
   * @param {number} ageMs
   * @param {number} leaseLeftMs
   */
  retryAfter(ageMs, leaseLeftMs) {
    const left = Math.ceil(leaseLeftMs / 1000);
    const isOverdue = leaseLeftMs < this.#records.leaseMs * LEFT_AT_RENEWAL - 1.5 * this.#tickMs;
    return Math.max(1, isOverdue ? left : Math.min(Math.floor(ageMs / 1000), left));
  }

  /** The timer would otherwise keep a closed store in memory until its next tick. */
  stopIfIdle() {
    if (this.#held.length > 0) return;
    this.#records.clock.clearTimeout(this.#timer);
    this.#timer = undefined;
  }

  #tick = detached(() => {
    this.#timer = undefined;
    if (this.#held.length > 0) this.#tickLater();
    const now = this.#records.clock.now();
    for (const lease of [...this.#held]) if (lease.isHeld) this.#tend(lease, now);
  });

  /**
   * @param {Lease} lease
   * @param {number} now
   */
  #tend(lease, now) {
    const { leaseMs } = this.#records;
    const { leaseEndsAt } = lease.run.reservation;
    // Two ticks ahead, so that kept work is saved before a retry can take its key over.
    const isNearItsEnd = leaseEndsAt - now <= 2 * this.#tickMs;
    if (isNearItsEnd && !this.#canExtend(lease, now)) lease.run.onLeaseEnding();
    if (!lease.isHeld) return;
    const canExtend = this.#canExtend(lease, now);
    const endsAt = Math.min(now + leaseMs, lease.renewsUntil);
    if (now >= leaseEndsAt) {
      // If it can be, it is still renewed: until someone takes over, that keeps duplicates out.
      if (!canExtend) this.drop(lease);
      lease.run.onLeaseLapsed();
    }
    const isDue = leaseEndsAt - now <= leaseMs * LEFT_AT_RENEWAL && now >= lease.nextRenewalAt;
    if (canExtend && isDue && lease.isHeld) lease.renewal = this.#extend(lease, now, endsAt);
  }

  /**
   * @param {Lease} lease
   * @param {number} now
   */
  #canExtend({ isPaused, renewsUntil, run }, now) {
    const { driver, leaseMs } = this.#records;
    if (driver.lacks?.renew || isPaused) return false;
    return Math.min(now + leaseMs, renewsUntil) >= Math.max(now, run.reservation.leaseEndsAt) + 1;
  }

  /**
   * @param {Lease} lease
   * @param {number} quietMs
   */
  renewAhead(lease, quietMs) {
    const renewing = this.#renewAhead(lease, quietMs);
    lease.renewal = renewing.then(ignore, ignore);
    return renewing;
  }

  /** @type {(lease: Lease, quietMs: number) => Promise<boolean>} */
  async #renewAhead(lease, quietMs) {
    const { reservation } = lease.run;
    // One that is under way would otherwise land later, and shorten the lease again.
    lease.nextRenewalAt = Infinity;
    await lease.renewal;
    lease.nextRenewalAt = Infinity;
    const now = this.#records.clock.now();
    const wanted = Math.min(now + this.#records.leaseMs + quietMs, lease.renewsUntil);
    const endsAt = Math.max(wanted, reservation.leaseEndsAt);
    try {
      const isOwner = await this.#records.renew(reservation, Math.ceil(Math.max(0, endsAt - now)));
      if (isOwner) reservation.leaseEndsAt = endsAt;
      return isOwner;
    } finally {
      lease.nextRenewalAt = 0;
    }
  }

  /**
   * A renewal may be stuck on a dead connection, so an overdue one is followed by another. The
   * gaps double, or they would pile up in the client of a store that is away.
   * @param {Lease} lease
   * @param {number} now
   * @param {number} endsAt
   */
  async #extend(lease, now, endsAt) {
    const records = this.#records;
    const { run } = lease;
    const { reservation, request } = run;
    const timeoutMs = doubled(records.timeoutMs, lease.unanswered);
    lease.nextRenewalAt = now + Math.min(doubled(records.leaseMs / 4, lease.unanswered), timeoutMs);
    lease.unanswered++;
    try {
      if (await records.renew(reservation, Math.ceil(endsAt - now), timeoutMs, true)) {
        reservation.leaseEndsAt = Math.max(reservation.leaseEndsAt, endsAt);
      } else if (lease.isHeld) {
        this.drop(lease);
        run.onRenewalRefused();
      }
    } catch (error) {
      if (lease.isHeld) request.events.emit('idempotency.store_failure', request, reasonOf(error));
      if (reasonOf(error) === 'TIMEOUT') return;
    }
    lease.unanswered = 0;
    lease.nextRenewalAt = 0;
  }
}

module.exports = { Lease, Leases };
