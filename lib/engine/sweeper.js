'use strict';

const { performance } = require('node:perf_hooks');
const { clearTimeout, setTimeout } = require('node:timers');
const { setImmediate: nextTurn } = require('node:timers/promises');

/** @import { Driver, Op } from '../drivers/contract' */

const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 60_000;

/**
 * Deletes expired records, one bounded batch at a time, and counts them.
 * @param {Driver} driver
 * @param {(op: Op) => Promise<number>} [run]
 */
async function sweep(driver, run = (op) => driver.run(op)) {
  const limit = driver.sweepBatch;
  if (!limit) return (await driver.cleanup?.()) ?? 0;
  for (let total = 0; ; await nextTurn()) {
    const removed = await run({ op: 'sweep', limit });
    total += removed;
    if (removed < limit) return total;
  }
}

/** Sweeps now and then, for as long as something that this process saved is yet to expire. */
class Sweeper {
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  #isStopped = false;
  #lastExpiry = 0;
  #pauseMs = LONGEST_PAUSE_MS;
  #sweep;

  /** @param {() => Promise<unknown>} sweep */
  constructor(sweep) {
    this.#sweep = sweep;
  }

  /** @param {number} ttlMs Of a record that is being saved. */
  expect(ttlMs) {
    this.#lastExpiry = Math.max(this.#lastExpiry, performance.now() + ttlMs + SHORTEST_PAUSE_MS);
    this.#pauseMs = Math.min(this.#pauseMs, Math.max(ttlMs, SHORTEST_PAUSE_MS));
    this.#timer ??= setTimeout(this.#run, this.#pauseMs).unref();
  }

  #run = async () => {
    if (this.#isStopped) return;
    const startedAt = performance.now();
    // A failure ends the round, since the client may be closed. The next save starts another.
    await this.#sweep().catch(() => (this.#lastExpiry = 0));
    this.#timer = undefined;
    if (startedAt < this.#lastExpiry) this.#timer = setTimeout(this.#run, this.#pauseMs).unref();
  };

  stop() {
    clearTimeout(this.#timer);
    this.#isStopped = true;
  }
}

module.exports = { Sweeper, sweep };
