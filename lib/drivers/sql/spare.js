'use strict';

const { performance } = require('node:perf_hooks');
const { ignore } = require('../../base/events');
const { clearInterval, setInterval } = require('../../base/timers');

/** @import { PoolView } from './shared-pool' */

const IDLE_MS = 1000;
const CHECK_MS = 50;
/**
 * After a refusal, and after an attempt that has not ended: one may hang for as long as the network
 * is away, so a new one does not wait for it.
 */
const ATTEMPT_PAUSE_MS = 1000;

/**
 * One connection beyond the size of a pool that the app has used up, so that leases are still
 * renewed. The pool itself makes it: it then has the password and the `connect` hooks that set a
 * role or `search_path`, and `pool.end()` waits for it.
 */
class Spare {
  /** @type {any} */
  #client;
  #isBusy = false;
  #lastUsedAt = 0;
  #nextAttemptAt = 0;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  /** Until then, the server is taken to be at its connection limit. */
  #refusedUntil = 0;
  #isBorrowing = false;
  #pool;
  #onChange;

  /**
   * @param {PoolView} pool
   * @param {() => void} onChange
   */
  constructor(pool, onChange) {
    this.#pool = pool;
    this.#onChange = onChange;
  }

  get isFree() {
    return this.#client !== undefined && !this.#isBusy;
  }

  async open() {
    const pool = this.#pool;
    if (this.#client || pool.idle > 0 || performance.now() < this.#nextAttemptAt) return;
    const pauseEndsAt = (this.#nextAttemptAt = performance.now() + ATTEMPT_PAUSE_MS);
    try {
      this.#adopt(await pool.connectBeyond());
      this.#nextAttemptAt = 0;
    } catch (error) {
      // An outage is no reason to queue or to pause. It may end at once, with a lease to renew.
      if (pool.isRefusal(error)) this.#refusedUntil = performance.now() + ATTEMPT_PAUSE_MS;
      else if (this.#nextAttemptAt === pauseEndsAt) this.#nextAttemptAt = 0;
    }
    this.#onChange();
  }

  /**
   * At the server's connection limit, the pool's queue is the only way in. One place in it is
   * enough, and statements that wait outside can still take a connection that comes sooner.
   */
  async borrowIfRefused() {
    if (this.#client || this.#isBorrowing || performance.now() >= this.#refusedUntil) return;
    this.#isBorrowing = true;
    try {
      this.#adopt(await this.#pool.connect());
    } catch {
      this.#refusedUntil = 0;
    }
    this.#isBorrowing = false;
    this.#onChange();
    this.#closeIfUnneeded();
  }

  /** @param {any} client */
  #adopt(client) {
    const pool = this.#pool;
    if (this.#client) return pool.release(client.on('error', ignore), pool.total > pool.size);
    this.#client = client.on('error', this.#onBroken);
    this.#lastUsedAt = performance.now();
    this.#timer = setInterval(this.#closeIfUnneeded, CHECK_MS).unref();
  }

  /** Gives the connection, and the function to call when done with it. */
  take() {
    const client = this.#client;
    this.#isBusy = true;
    /** @param {boolean} isBroken */
    const release = (isBroken) => {
      if (client !== this.#client) return;
      this.#isBusy = false;
      this.#lastUsedAt = performance.now();
      if (isBroken) this.#close(true);
      else this.#closeIfUnneeded();
    };
    return { client, release };
  }

  #onBroken = () => this.#close(true);

  #closeIfUnneeded = () => {
    if (!this.isFree) return;
    const pool = this.#pool;
    // Once another connection has gone, this one fills a place that the app may be waiting for.
    if (pool.total <= pool.size) this.#close(false);
    else if (pool.isEnding || performance.now() - this.#lastUsedAt >= IDLE_MS) this.#close(true);
  };

  /** @param {boolean} isDestroyed Otherwise the pool keeps it. */
  #close(isDestroyed) {
    const client = this.#client;
    this.#client = undefined;
    this.#isBusy = false;
    clearInterval(this.#timer);
    client.off('error', this.#onBroken);
    this.#pool.release(client, isDestroyed);
  }
}

module.exports = { Spare };
