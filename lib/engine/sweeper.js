'use strict';

const { performance } = require('node:perf_hooks');
const { withDeadline } = require('../base/deadline');
const { clearTimeout, nextTurn, setTimeout } = require('../base/timers');
const { detached } = require('../base/tracing');

/** @import { Driver } from '../drivers/contract' */

const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 60_000;

/**
 * Deletes expired records, one bounded step at a time, and counts them.
 * @param {Driver} driver
 * @param {number} [timeoutMs] For each step. Without it there is no deadline.
 * @param {boolean} [isBackground]
 */
async function sweep(driver, timeoutMs, isBackground) {
  if (!driver.sweep) return (await driver.cleanup?.()) ?? 0;
  for (let total = 0; ; await nextTurn()) {
    const step = driver.sweep({ timeoutMs });
    const swept = await (timeoutMs ? withDeadline(step, timeoutMs, isBackground) : step);
    total += swept.removed;
    if (!swept.hasMore) return total;
  }
}

/** Sweeps now and then, for as long as something that this process saved is yet to expire. */
class Sweeper {
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  #isSweeping = false;
  #isStopped = false;
  #lastStartedAt = -Infinity;
  #lastExpiry = 0;
  #pauseMs = LONGEST_PAUSE_MS;
  #sweep;

  /** @param {() => Promise<unknown>} sweep */
  constructor(sweep) {
    this.#sweep = detached(sweep);
  }

  /** @param {number} ttlMs Of a record that is being saved. */
  expect(ttlMs) {
    this.#lastExpiry = Math.max(this.#lastExpiry, performance.now() + ttlMs + SHORTEST_PAUSE_MS);
    this.#pauseMs = Math.min(this.#pauseMs, Math.max(ttlMs, SHORTEST_PAUSE_MS));
    this.#timer ??= setTimeout(this.#run, this.#pauseMs).unref();
  }

  /** For a store that is full, which cannot wait for the next round. */
  sweepSoon() {
    if (performance.now() - this.#lastStartedAt >= SHORTEST_PAUSE_MS) this.#run();
  }

  #run = async () => {
    if (this.#isStopped || this.#isSweeping) return;
    this.#isSweeping = true;
    this.#lastStartedAt = performance.now();
    // A failure ends the round, since the client may be closed. The next save starts another.
    await this.#sweep().catch(() => (this.#lastExpiry = 0));
    this.#isSweeping = false;
    clearTimeout(this.#timer);
    const goesOn = this.#lastStartedAt < this.#lastExpiry;
    this.#timer = goesOn ? setTimeout(this.#run, this.#pauseMs).unref() : undefined;
  };

  stop() {
    clearTimeout(this.#timer);
    this.#isStopped = true;
  }
}

module.exports = { Sweeper, sweep };
