'use strict';

const { probePause } = require('../base/backoff');
const { timedOut } = require('../base/clock');

/** @import { Clock } from '../base/clock' */

const MAX_UNANSWERED = 1000;

/**
 * A circuit breaker. Each reserve or read that a store leaves unanswered stays in its client's memory, and
 * a reserve must be given back later. So once many have gone unanswered for a whole deadline, new ones are
 * refused at once, but for one now and then. The first reply ends that.
 */
class Breaker {
  #unanswered = 0;
  #silentSince = 0;
  #probes = 0;
  #nextProbeAt = 0;
  /** @type {unknown} */
  #lastFailure;
  #timeoutMs;
  #clock;

  /** @param {{ timeoutMs: number, clock: Clock }} settings */
  constructor({ timeoutMs, clock }) {
    this.#clock = clock;
    this.#timeoutMs = timeoutMs;
  }

  /** Throws if a call is not to be sent. */
  admit() {
    if (this.#unanswered === 0) this.#silentSince = this.#clock.now();
    else if (this.#unanswered >= MAX_UNANSWERED) this.#admitProbe(this.#clock.now());
    this.#unanswered++;
  }

  /** @param {number} now */
  #admitProbe(now) {
    if (now - this.#silentSince < this.#timeoutMs) return;
    if (now < this.#nextProbeAt) throw (this.#lastFailure ??= timedOut());
    this.#nextProbeAt = now + probePause(++this.#probes);
  }

  noteReply() {
    this.#unanswered = 0;
    this.#probes = 0;
    this.#lastFailure = undefined;
  }

  /**
   * @param {unknown} error
   * @param {boolean} leftNothing True if the call has ended and left no reservation to release. Any
   *   other counts as unanswered until its give-back gets a reply.
   */
  noteFailure(error, leftNothing) {
    if (leftNothing && this.#unanswered > 0) this.#unanswered--;
    // Its stack keeps a request in memory.
    this.#lastFailure = this.#unanswered > 0 ? error : undefined;
  }
}

module.exports = { Breaker };
