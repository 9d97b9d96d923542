'use strict';

const { failure } = require('../base/errors');

/** @import { Owner, Release } from '../drivers/contract' */
/** @import { Backend } from './backend' */
/** @import { RetryQueue } from './retry-queue' */

const MOST_WAITING = 100_000;
/** From this many on, a key is reserved only if its own part of the store answers. */
const MANY_WAITING = 10_000;
/** About as long as TCP goes on sending what a closed connection had yet to deliver. */
const LONGEST_WATCH_MS = 15 * 60_000;
const MOST_WATCHED = 5000;
const FIRST_PAUSE_MS = 250;

/** Releases reservations that no handler ever had, such as those whose replies were lost. */
class GiveBacks {
  /** Keys whose part of the store has yet to answer `tryShard`. */
  #asking = 0;
  #backend;
  #queue;
  #onReply;

  /**
   * @param {Backend} backend
   * @param {RetryQueue} queue
   * @param {() => void} onReply
   */
  constructor(backend, queue, onReply) {
    this.#backend = backend;
    this.#queue = queue;
    this.#onReply = onReply;
  }

  /** Throws if no more can be remembered. Dropping one would leave its key stuck. */
  checkRoom() {
    if (this.#queue.size + this.#asking < MOST_WAITING) return;
    throw failure('too many reservations are waiting to be given back', 'BACKLOG');
  }

  /**
   * @param {Release} owner
   * @param {number} ttlMs
   * @param {boolean} hasLanded Whether the store has said that it holds the reservation.
   */
  add(owner, ttlMs, hasLanded) {
    const { clock, driver, leaseMs } = this.#backend;
    const queue = this.#queue;
    /** @type {number | undefined} */
    let firstMissAt;
    const attempt = async (/** @type {number} */ timeoutMs) => {
      const wasFreed = await driver.release({ ...owner, timeoutMs });
      this.#onReply();
      if (wasFreed || hasLanded || queue.isClosed) return Boolean(wasFreed);
      // The reserve may still be on its way, so a miss is checked again, at pauses that double.
      const watchedMs = clock.now() - (firstMissAt ??= clock.now());
      const watchMs = Math.max(timeoutMs, queue.size > MOST_WATCHED ? 0 : LONGEST_WATCH_MS);
      return watchedMs < Math.min(watchMs, lifetimeMs) && Math.max(FIRST_PAUSE_MS, watchedMs);
    };
    const lifetimeMs = leaseMs + ttlMs;
    this.cancel(owner);
    queue.sendLater({ ...owner, kind: 'give-back', lifetimeMs, attempt }, hasLanded);
  }

  /** @param {Owner} owner One whose reserve is known to have left nothing. */
  cancel(owner) {
    this.#queue.find(owner)?.end(false);
  }

  /**
   * While many wait, gives the promise of a release that can match nothing. The keys of a dead shard
   * fail there and leave nothing to give back, so they cannot use up the other shards' room.
   * @param {string} key
   */
  tryShard(key) {
    if (this.#queue.size < MANY_WAITING) return undefined;
    const { clock, driver, timeoutMs } = this.#backend;
    this.#asking++;
    const asking = driver.release({ key, token: clock.newToken(), timeoutMs });
    return asking.finally(() => this.#asking--);
  }
}

module.exports = { GiveBacks };
