'use strict';

const { backoff } = require('../base/backoff');
const { shortLived } = require('../base/short-lived');

/** @import { Clock } from '../base/clock' */
/** @import { Finding } from '../../native/binding' */
/** @import { Names, Request } from './engine' */
/** @import { Reservation } from './reserver' */
/** @typedef {Reservation | Finding} Found */

const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 250;

/** One duplicate, which sleeps between its looks at the key. */
class Waiter {
  /** Whether the key may have changed since its last look began. */
  isWoken = false;
  /** @type {Waiter | undefined} */
  previous;
  /** @type {Waiter | undefined} */
  next;
  /** @type {(() => void) | undefined} */
  #interrupt;

  /** @param {Clock} clock */
  constructor(clock) {
    this.clock = clock;
  }

  wake() {
    this.isWoken = true;
    this.interrupt();
  }

  interrupt = () => this.#interrupt?.();

  /**
   * Resolves with true if it slept for all of `ms`.
   * @param {number} ms
   * @returns {Promise<boolean>}
   */
  sleep(ms) {
    return new Promise((resolve) => {
      const timer = this.clock.setTimeout(() => resolve(true), Math.ceil(ms));
      this.#interrupt = shortLived(() => {
        this.clock.clearTimeout(timer);
        resolve(false);
      });
    });
  }
}

/**
 * The duplicates that wait for one key of one store. Only one of them can have the key next, so
 * only the first polls and is woken. The rest look when there is an answer, or at their deadline.
 */
class Line {
  /** @type {Waiter | undefined} A linked list: a Set takes ever longer to find its first member. */
  first;
  /** @type {Waiter | undefined} */
  #last;
  hasWokenAll = false;

  /** @param {Waiter} waiter */
  join(waiter) {
    waiter.previous = this.#last;
    if (this.#last) this.#last.next = waiter;
    this.first ??= waiter;
    this.#last = waiter;
  }

  /**
   * @param {Waiter} waiter
   * @param {Found | undefined} found Undefined if its look failed.
   */
  leave(waiter, found) {
    const { previous, next } = waiter;
    const wasFirst = !previous;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.#last = previous;
    const isTaken = found?.verdict === 'reserved' || found?.verdict === 'in_flight';
    if (!isTaken && (found || wasFirst) && !this.hasWokenAll) {
      this.hasWokenAll = true;
      for (let other = this.first; other; other = other.next) other.wake();
    } else if (wasFirst) {
      if (waiter.isWoken && found?.verdict === 'in_flight') this.first?.wake();
      else this.first?.interrupt();
    }
  }
}

/**
 * By scope and key, and then by store. A run wakes the lines of every store, since two may share
 * their records. A needless wake costs one look.
 * @type {Map<string, Map<object, Line>>}
 */
const lines = new Map();

const nameOf = (/** @type {Names} */ { scope, key, name = '' }) => `${scope}\0${key}\0${name}`;

/** @param {Names} request Of a key that has changed. */
function wakeDuplicates(request) {
  if (lines.size > 0) lines.get(nameOf(request))?.forEach((line) => line.first?.wake());
}

/**
 * Resolves when it is time for `waiter` to look again.
 * @param {Line} line
 * @param {Waiter} waiter
 * @param {{ pauseMs: number, giveUpAt: number, signal?: AbortSignal }} wait
 */
async function nextTurn(line, waiter, { pauseMs, giveUpAt, signal }) {
  while (!waiter.isWoken && !signal?.aborted) {
    const leftMs = giveUpAt - waiter.clock.now();
    if (await waiter.sleep(line.first === waiter ? Math.min(pauseMs, leftMs) : leftMs)) return;
  }
}

/**
 * Looks at a key until it is no longer in flight, `waitMs` has passed, or the caller has left.
 * @param {Clock} clock
 * @param {object} store
 * @param {Request} request
 * @param {() => Found | Promise<Found>} look
 */
async function waitInLine(clock, store, request, look) {
  const { signal } = request;
  const name = nameOf(request);
  const ofKey = lines.get(name) ?? new Map();
  const line = ofKey.get(store) ?? new Line();
  const waiter = new Waiter(clock);
  // It joins before it looks, so that a wake during the look is not missed.
  line.join(waiter);
  lines.set(name, ofKey.set(store, line));
  signal?.addEventListener('abort', waiter.interrupt);
  const giveUpAt = clock.now() + request.waitMs;
  /** @type {Found | undefined} */
  let found;
  try {
    for (let looks = 0; ; looks++) {
      const pauseMs = backoff(FIRST_PAUSE_MS, looks, LONGEST_PAUSE_MS);
      waiter.isWoken = false;
      found = undefined;
      found = await look();
      if (found.verdict !== 'in_flight' || clock.now() >= giveUpAt) return found;
      line.hasWokenAll = false;
      await nextTurn(line, waiter, { pauseMs, giveUpAt, signal });
      if (signal?.aborted) return found;
    }
  } finally {
    signal?.removeEventListener('abort', waiter.interrupt);
    line.leave(waiter, found);
    if (!line.first) ofKey.delete(store);
    if (ofKey.size === 0) lines.delete(name);
  }
}

module.exports = { waitInLine, wakeDuplicates };
