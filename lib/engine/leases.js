'use strict';

const { performance } = require('node:perf_hooks');
const { clearInterval, setInterval } = require('node:timers');
const { reasonOf } = require('../base/errors');

/** @import { Claim } from './claim' */

/** Renews the leases of running handlers, all from one timer, and tells a handler that lost its. */
class Leases {
  /** @type {Claim[]} */
  #held = [];
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  #leaseMs;
  #renew;

  /**
   * @param {number} leaseMs
   * @param {((claim: Claim, leaseMs: number) => Promise<boolean>) | undefined} renew
   */
  constructor(leaseMs, renew) {
    this.#leaseMs = leaseMs;
    this.#renew = renew;
  }

  /** @param {Claim} claim */
  hold(claim) {
    if (claim.slot >= 0) return;
    claim.slot = this.#held.push(claim) - 1;
    this.#timer ??= setInterval(this.#tick, Math.min(this.#leaseMs / 8, 1000)).unref();
  }

  /** @param {Claim} claim */
  drop(claim) {
    if (claim.slot < 0) return;
    const last = /** @type {Claim} */ (this.#held.pop());
    if (last !== claim) {
      this.#held[claim.slot] = last;
      last.slot = claim.slot;
    }
    claim.slot = -1;
  }

  #tick = () => {
    if (this.#held.length === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
    const now = performance.now();
    for (const claim of [...this.#held]) this.#tend(claim, now);
  };

  /**
   * @param {Claim} claim
   * @param {number} now
   */
  #tend(claim, now) {
    if (claim.slot < 0) return;
    const endsAt = Math.min(now + this.#leaseMs, claim.renewsUntil);
    const canExtend = this.#renew !== undefined && endsAt >= Math.max(now, claim.leaseEndsAt) + 1;
    if (now >= claim.leaseEndsAt) {
      // Renewal goes on: until someone takes over, it still keeps duplicates out.
      if (!canExtend) this.drop(claim);
      claim.loseLease('LAPSED');
    }
    // A third of the way through, which leaves time to try again.
    const isDue = claim.leaseEndsAt - now <= (this.#leaseMs * 2) / 3;
    if (canExtend && isDue && !claim.isRenewing) this.#extend(claim, now, endsAt);
  }

  /**
   * @param {Claim} claim
   * @param {number} now
   * @param {number} endsAt
   */
  async #extend(claim, now, endsAt) {
    claim.isRenewing = true;
    try {
      if (await this.#renew?.(claim, Math.ceil(endsAt - now))) {
        claim.leaseEndsAt = endsAt;
        claim.unansweredRenewals = 0;
      } else if (claim.slot >= 0) {
        this.drop(claim);
        // A save under way may have ended the reservation. Its own reply will tell.
        if (claim.renewsUntil !== Infinity) claim.loseLease('FENCED');
      }
    } catch (error) {
      if (reasonOf(error) === 'TIMEOUT') claim.unansweredRenewals++;
      claim.events.emit('idempotency.store_failure', claim, reasonOf(error));
    }
    claim.isRenewing = false;
  }
}

module.exports = { Leases };
