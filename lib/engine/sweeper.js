'use strict';

const { detached } = require('../base/tracing');

/** @import { Clock, Timer } from '../base/clock' */
/** @import { Driver } from '../drivers/contract' */

const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 60_000;

/**
 * Deletes expired records, one bounded step at a time, and counts them.
 * @param {Driver} driver
 * @param {Clock} clock
 * @param {number} [timeoutMs] For each step. Without it there is no deadline.
 * @param {boolean} [isBackground]
 */
async function sweep(driver, clock, timeoutMs, isBackground) {
  if (!driver.sweep) return (await driver.cleanup?.()) ?? 0;
  for (let total = 0; ; await clock.nextTurn()) {
    const step = driver.sweep({ timeoutMs });
    const swept = await (timeoutMs ? clock.withDeadline(step, timeoutMs, isBackground) : step);
    total += swept.removed;
    if (!swept.hasMore) return total;
  }
}

/** Sweeps now and then, for as long as something that this process saved is yet to expire. */
class Sweeper {
  /** @type {Timer | undefined} */
  #timer;
  #isSweeping = false;
  #isStopped = false;
  #lastStartedAt = -Infinity;
  #lastExpiry = 0;
  #pauseMs = LONGEST_PAUSE_MS;
  #clock;
  #sweep;

  /**
   * @param {Clock} clock
   * @param {() => Promise<unknown>} sweep
   */
  constructor(clock, sweep) {
    this.#clock = clock;
    this.#sweep = detached(sweep);
  }

  /** @param {number} ttlMs Of a record that is being saved. */
  expect(ttlMs) {
    this.#lastExpiry = Math.max(this.#lastExpiry, this.#clock.now() + ttlMs + SHORTEST_PAUSE_MS);
    this.#pauseMs = Math.min(this.#pauseMs, Math.max(ttlMs, SHORTEST_PAUSE_MS));
    this.#timer ??= this.#clock.setTimeout(this.#run, this.#pauseMs).unref();
  }

  /** For a store that is full, which cannot wait for the next round. */
  sweepSoon() {
    if (this.#clock.now() - this.#lastStartedAt >= SHORTEST_PAUSE_MS) this.#run();
  }

  #run = async () => {
    if (this.#isStopped || this.#isSweeping) return;
    this.#isSweeping = true;
    this.#lastStartedAt = this.#clock.now();
    // A failure ends the round, since the client may be closed. The next save starts another.
    await this.#sweep().catch(() => (this.#lastExpiry = 0));
    this.#isSweeping = false;
    this.#clock.clearTimeout(this.#timer);
    const goesOn = this.#lastStartedAt < this.#lastExpiry;
    this.#timer = goesOn ? this.#clock.setTimeout(this.#run, this.#pauseMs).unref() : undefined;
  };

  stop() {
    this.#clock.clearTimeout(this.#timer);
    this.#isStopped = true;
  }
}

module.exports = { Sweeper, sweep };
