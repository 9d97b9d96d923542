'use strict';

const { detached } = require('../base/tracing');

/** @import { Timer } from '../base/clock' */
/** @import { Backend } from './backend' */

const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 60_000;

/**
 * Deletes expired records, one bounded step at a time, and counts them.
 * @param {Pick<Backend, 'driver' | 'clock'> & { timeoutMs?: number }} backend
 * @param {boolean} [isBackground]
 */
async function sweep({ driver, clock, timeoutMs }, isBackground) {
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
  #lastStartedAt = -Infinity;
  #lastExpiry = 0;
  #pauseMs = LONGEST_PAUSE_MS;
  #isStopped;
  #backend;

  /** @param {Backend} backend */
  constructor(backend) {
    this.#backend = backend;
    this.#isStopped = !backend.driver.needsSweeping;
  }

  /** @param {number} ttlMs Of a record that is being saved. */
  expect(ttlMs) {
    if (this.#isStopped) return;
    const { clock } = this.#backend;
    this.#lastExpiry = Math.max(this.#lastExpiry, clock.now() + ttlMs + SHORTEST_PAUSE_MS);
    this.#pauseMs = Math.min(this.#pauseMs, Math.max(ttlMs, SHORTEST_PAUSE_MS));
    this.#timer ??= clock.setTimeout(this.#run, this.#pauseMs).unref();
  }

  /** @param {unknown} error Of a reserve or a write. A full store cannot wait for the next round. */
  sweepIfFull(error) {
    const { clock, driver } = this.#backend;
    const isDue = clock.now() - this.#lastStartedAt >= SHORTEST_PAUSE_MS;
    if (isDue && driver.isFull?.(error)) this.#run();
  }

  #run = detached(async () => {
    if (this.#isStopped || this.#isSweeping) return;
    const { clock } = this.#backend;
    this.#isSweeping = true;
    this.#lastStartedAt = clock.now();
    // A failure ends the round, since the client may be closed. The next save starts another.
    await sweep(this.#backend, true).catch(() => (this.#lastExpiry = 0));
    this.#isSweeping = false;
    clock.clearTimeout(this.#timer);
    const goesOn = this.#lastStartedAt < this.#lastExpiry;
    this.#timer = goesOn ? clock.setTimeout(this.#run, this.#pauseMs).unref() : undefined;
  });

  stop() {
    this.#backend.clock.clearTimeout(this.#timer);
    this.#isStopped = true;
  }
}

module.exports = { Sweeper, sweep };
