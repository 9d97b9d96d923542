'use strict';

const { Bag } = require('../base/bag');
const { detached } = require('../base/tracing');

/** @import { Timer } from '../base/clock' */
/** @import { Backend } from './backend' */
/** @import { Lease } from './lease' */

const TICKS_PER_LEASE = 8;
const LONGEST_TICK_MS = 1000;
/** A lease is renewed a third of the way through, which leaves time to try again. */
const LEFT_AT_RENEWAL = 2 / 3;

/** The one timer that tends the leases of a store's running handlers. */
class Leases {
  /** @type {Bag<Lease>} */
  #held = new Bag();
  /** @type {Timer | undefined} */
  #timer;
  #nextTickAt = 0;
  #backend;

  /** @param {Backend} backend */
  constructor(backend) {
    this.#backend = backend;
    this.tickMs = Math.min(backend.leaseMs / TICKS_PER_LEASE, LONGEST_TICK_MS);
    this.leftAtRenewalMs = backend.leaseMs * LEFT_AT_RENEWAL;
  }

  /** @param {Lease} lease */
  hold(lease) {
    this.#held.add(lease);
    if (!this.#timer) this.#startTimer();
  }

  /** @param {Lease} lease */
  drop(lease) {
    this.#held.delete(lease);
  }

  /**
   * How long a duplicate should stay away, in seconds. By the age of the attempt, a client's pauses
   * double. An owner that has missed a renewal may be dead, and its key is free when the lease ends.
   * @param {number} ageMs
   * @param {number} leaseLeftMs
   */
  retryAfter(ageMs, leaseLeftMs) {
    const left = Math.ceil(leaseLeftMs / 1000);
    const isOverdue = leaseLeftMs < this.leftAtRenewalMs - 1.5 * this.tickMs;
    return Math.max(1, isOverdue ? left : Math.min(Math.floor(ageMs / 1000), left));
  }

  /** The timer would otherwise keep a closed store in memory until its next tick. */
  stopIfIdle() {
    if (this.#held.members.length === 0) this.#stopTimer();
  }

  #startTimer() {
    const { clock, driver } = this.#backend;
    this.#nextTickAt = clock.now() + this.tickMs;
    this.#timer = clock.setTimeout(this.#tick, this.tickMs).unref();
    driver.renewers?.add(this.#tickIfOverdue);
  }

  #stopTimer() {
    this.#backend.clock.clearTimeout(this.#timer);
    this.#timer = undefined;
    this.#backend.driver.renewers?.delete(this.#tickIfOverdue);
  }

  #tickIfOverdue = (/** @type {number} */ now) => {
    if (now > this.#nextTickAt) this.#tick();
  };

  #tick = detached(() => {
    this.#stopTimer();
    if (this.#held.members.length === 0) return;
    this.#startTimer();
    this.#backend.driver.keepConnected?.();
    const now = this.#backend.clock.now();
    for (const lease of [...this.#held.members]) if (lease.isHeld) lease.tend(now);
  });
}

module.exports = { Leases };
