'use strict';

const { performance } = require('node:perf_hooks');
const { backoff, overdueAfter } = require('../../base/backoff');
const { ignore } = require('../../base/events');
const { clearTimeout, setTimeout } = require('../../base/timers');
const { noEffect } = require('../contract');
const { Spare } = require('./spare');

/**
 * A client library's pool.
 * @typedef {object} PoolView
 * @property {number} size
 * @property {number} total
 * @property {number} idle
 * @property {number} waiting
 * @property {boolean} isEnding
 * @property {(listener: () => void) => void} onChange It may be called before the room is made.
 * @property {(timeoutMs?: number) => Promise<any>} connect By the pool's own queue.
 * @property {() => Promise<any>} connectBeyond Opens one more than its size allows.
 * @property {(client: any, isBroken: boolean) => void} release
 * @property {(error: unknown) => boolean} isRefusal Whether the server is up, and turned a
 *   connection away.
 */

/** @typedef {{ client: any, release: (isBroken: boolean) => void }} Checkout */

const STARVED_AFTER_MS = 50;
const PING_PAUSE_MS = 1000;
const MOST_DOUBLINGS = 4;

/**
 * Finds connections for oncekey's statements in a pool that the app uses too.
 *
 * They wait here and not in the pool's queue, where they would stand behind the app's, could not be
 * withdrawn, and would connect with no time limit. If the pool has no room for long they use a
 * `Spare`. Each has a time limit, which closes a connection that has gone silent.
 */
class SharedPool {
  /** @type {Array<() => void>} */
  #waiting = [];
  /** @type {NodeJS.Timeout | undefined} */
  #starvedTimer;
  /** Each round of timeouts doubles the time limit, or a slow server would finish nothing. */
  #doublings = 0;
  #nextPingAt = 0;
  #pool;
  #spare;
  #ping;
  #mayServe;

  /**
   * @param {PoolView} pool
   * @param {(limitMs: number) => Promise<unknown>} ping Checks a connection out, and tries it.
   * @param {() => boolean} [mayServe] Asked when there is room. After a false, call `serve`.
   */
  constructor(pool, ping, mayServe = () => true) {
    this.#pool = pool;
    this.#ping = ping;
    this.#mayServe = mayServe;
    this.#spare = new Spare(pool, this.serve);
    pool.onChange(this.#serveSoon);
  }

  /** @param {() => void} send Called when it can check out once without waiting for a connection. */
  whenReady = (send) => {
    this.#waiting.push(send);
    this.serve();
  };

  /** Whether the pool would hand over an idle connection, or open one within this call. */
  #hasRoom() {
    const { waiting, idle, total, size } = this.#pool;
    return idle > 0 ? waiting < idle : total < size;
  }

  #canSend() {
    return this.#hasRoom() || this.#spare.isFree || this.#pool.isEnding;
  }

  #serveSoon = () => {
    if (this.#waiting.length > 0) queueMicrotask(this.serve);
  };

  serve = () => {
    while (this.#waiting.length > 0 && this.#canSend() && this.#mayServe())
      this.#waiting.shift()?.();
    if (this.#waiting.length > 0) {
      this.#spare.borrowIfRefused();
      this.#starvedTimer ??= setTimeout(this.#onStarved, STARVED_AFTER_MS).unref();
    } else {
      clearTimeout(this.#starvedTimer);
      this.#starvedTimer = undefined;
    }
  };

  #onStarved = () => {
    this.#starvedTimer = undefined;
    if (!this.#hasRoom()) this.#spare.open();
    this.serve();
  };

  get needsSpare() {
    return this.#spare.isFree && !this.#hasRoom();
  }

  /**
   * @param {number} timeoutMs
   * @returns {Promise<Checkout>}
   */
  async checkOut(timeoutMs) {
    if (this.needsSpare) return this.#spare.take();
    const pool = this.#pool;
    const client = await pool.connect(timeoutMs).catch((error) => Promise.reject(noEffect(error)));
    // The pool does not listen while a connection is out, and its query fails by itself.
    client.on('error', ignore);
    return { client, release: (isBroken) => pool.release(client.off('error', ignore), isBroken) };
  }

  /**
   * @template T
   * @param {number} timeoutMs How long the caller waits.
   * @param {(limitMs: number) => Promise<T>} run It must give up after `limitMs`.
   * @param {(error: unknown) => boolean} isTimeout
   */
  async limit(timeoutMs, run, isTimeout) {
    const doublings = this.#doublings;
    const limitMs = Math.ceil(backoff(timeoutMs, doublings));
    const startedAt = performance.now();
    const timer = setTimeout(this.#pingIdle, overdueAfter(timeoutMs), limitMs).unref();
    try {
      const result = await run(limitMs);
      if (performance.now() - startedAt < timeoutMs) this.#doublings = 0;
      return result;
    } catch (error) {
      if (isTimeout(error))
        this.#doublings = Math.max(this.#doublings, Math.min(doublings + 1, MOST_DOUBLINGS));
      throw error;
    } finally {
      clearTimeout(timer);
      this.#serveSoon();
    }
  }

  get isSlow() {
    return this.#doublings > 0;
  }

  /**
   * When one connection is silent, the idle ones may be dead too. This takes each out of the pool
   * until it answers, so that they are found at once and not one failed call at a time.
   * @param {number} limitMs
   */
  #pingIdle = (limitMs) => {
    const { idle, waiting } = this.#pool;
    if (performance.now() < this.#nextPingAt) return;
    this.#nextPingAt = performance.now() + Math.min(limitMs, PING_PAUSE_MS);
    for (let left = idle - waiting; left > 0; left--) this.#ping(limitMs).catch(ignore);
  };
}

module.exports = { SharedPool };
