'use strict';

const { failure } = require('../base/errors');
const { ignore } = require('../base/events');
const { detached } = require('../base/tracing');

/** @import { Clock, Timer } from '../base/clock' */
/** @import { Driver, Owner, Release } from '../drivers/contract' */

/**
 * A reservation that no handler has, and that may be in the store.
 * @typedef {object} Debt
 * @property {string} key
 * @property {string} token
 * @property {string | undefined} restoring
 * @property {number} dueAt
 * @property {number} expiresAt When the store would drop the reservation by itself.
 * @property {number} [missedAt] When the store first said that it does not hold it.
 * @property {boolean} hasLanded Whether the store has said that it does.
 * @property {boolean} isSending
 */

const MAX_KEYS = 100_000;
/** From this many on, a key is reserved only if its own part of the store answers. */
const MANY_KEYS = 10_000;
/** About as long as TCP goes on sending what a closed connection had yet to deliver. */
const LONGEST_WATCH_MS = 15 * 60_000;
const MAX_WATCHED_KEYS = 5000;
const DEBTS_PER_ROUND = 512;
const PAUSE_MS = 250;
/** Unanswered releases stay in the client's queue, so the pause grows with their number. */
const FAILURES_PER_STEP = 120;

/** Releases reservations that no handler ever had, such as those whose replies were lost. */
class GiveBacks {
  /** @type {Map<string, Debt[]>} By row key, the longest waiting first. */
  #debts = new Map();
  /** Rounds since the store last answered. */
  #silentRounds = 0;
  /** Keys whose part of the store has yet to answer `beforeReserve`. */
  #asking = 0;
  #isStopped = false;
  /** @type {Timer | undefined} */
  #timer;
  #nextRoundAt = Infinity;
  #clock;
  #driver;
  #settings;
  #onReply;

  /**
   * @param {Driver} driver
   * @param {{ leaseMs: number, timeoutMs: number, clock: Clock }} settings
   * @param {() => void} onReply
   */
  constructor(driver, settings, onReply) {
    this.#clock = settings.clock;
    this.#driver = driver;
    this.#settings = settings;
    this.#onReply = onReply;
  }

  /** Whether the store has answered for every debt at least once. */
  get isIdle() {
    for (const debts of this.#debts.values()) if (debts.some((it) => !it.missedAt)) return false;
    return true;
  }

  /** Throws if no more keys can be remembered. Dropping one would leave it stuck. */
  checkRoom() {
    if (this.#debts.size + this.#asking < MAX_KEYS) return;
    throw failure('too many reservations are waiting to be given back', 'BACKLOG');
  }

  /**
   * @param {Release} owner
   * @param {number} ttlMs
   * @param {boolean} hasLanded
   */
  add(owner, ttlMs, hasLanded) {
    this.cancel(owner);
    const { key, token, restoring } = owner;
    const expiresAt = this.#clock.now() + this.#settings.leaseMs + ttlMs;
    const debt = {
      key,
      token,
      restoring,
      dueAt: 0,
      expiresAt,
      missedAt: undefined,
      hasLanded,
      isSending: false,
    };
    this.#debts.set(key, [...(this.#debts.get(key) ?? []), debt]);
    if (hasLanded) this.#silentRounds = 0;
    this.#schedule(this.#silentRounds === 0 ? 0 : this.#pauseMs());
  }

  /** @param {Owner} owner */
  cancel({ key, token }) {
    const debt = this.#debts.get(key)?.find((it) => it.token === token);
    if (debt) this.#remove(debt);
  }

  /**
   * Gives a promise if the store must first answer for this key, as when the key has debts.
   * @param {string} key
   */
  beforeReserve(key) {
    if (this.#debts.size === 0) return undefined;
    const debts = this.#debts.get(key);
    if (debts) return Promise.all(debts.map(detached((debt) => this.#release(debt))));
    return this.#debts.size < MANY_KEYS ? undefined : this.#ask(key);
  }

  /**
   * A release that can match nothing. The keys of a dead shard fail here and leave no debt, so they
   * cannot use up the room that the other shards' keys need.
   * @param {string} key
   */
  async #ask(key) {
    this.#asking++;
    try {
      await this.#driver.release({
        key,
        token: this.#clock.newToken(),
        timeoutMs: this.#settings.timeoutMs,
      });
    } finally {
      this.#asking--;
    }
  }

  hurry() {
    for (const debts of this.#debts.values()) for (const debt of debts) debt.dueAt = 0;
    this.#silentRounds = 0;
    if (this.#debts.size > 0) this.#schedule(0);
  }

  /** From now on a debt gets one attempt, since the client may be about to close. */
  stop() {
    this.#isStopped = true;
    this.#debts.clear();
  }

  #pauseMs() {
    return PAUSE_MS * Math.max(1, Math.ceil(this.#silentRounds / FAILURES_PER_STEP));
  }

  /** @param {number} ms */
  #schedule(ms) {
    const at = this.#clock.now() + ms;
    if (at >= this.#nextRoundAt) return;
    this.#nextRoundAt = at;
    this.#clock.clearTimeout(this.#timer);
    this.#timer = this.#clock.setTimeout(this.#round, ms).unref();
  }

  /** While the store is silent a round is one release, which finds out when it is back. */
  #round = detached(() => {
    this.#nextRoundAt = Infinity;
    const limit = this.#silentRounds === 0 ? DEBTS_PER_ROUND : 1;
    const due = this.#takeDue(limit);
    if (due.length > 0) this.#silentRounds++;
    const releases = due.map((debt) => this.#releaseInBackground(debt));
    // There may be more, which need not wait once the store has shown that it answers.
    if (due.length === limit) Promise.any(releases).then(() => this.#schedule(0), ignore);
    else for (const release of releases) release.catch(ignore);
    if (this.#debts.size > 0) this.#schedule(this.#pauseMs());
  });

  /** @param {number} limit */
  #takeDue(limit) {
    const now = this.#clock.now();
    const due = [];
    for (const debts of this.#debts.values()) {
      for (const debt of debts) {
        if (now >= debt.expiresAt) this.#remove(debt);
        else if (now >= debt.dueAt && !debt.isSending) due.push(debt);
        if (due.length === limit) return due;
      }
    }
    return due;
  }

  /** @param {Debt} debt */
  async #releaseInBackground(debt) {
    debt.isSending = true;
    try {
      await this.#clock.withDeadline(this.#release(debt), this.#settings.timeoutMs, true);
    } catch (error) {
      if (this.#isStopped) this.#remove(debt);
      else this.#postpone(debt);
      throw error;
    } finally {
      debt.isSending = false;
    }
  }

  /** @param {Debt} debt */
  async #release(debt) {
    const { key, token, restoring } = debt;
    const { timeoutMs } = this.#settings;
    const wasFreed = await this.#driver.release({ key, token, restoring, timeoutMs });
    this.#silentRounds = 0;
    this.#onReply();
    if (wasFreed || debt.hasLanded || this.#isStopped) return this.#remove(debt);
    // The reserve may still be on its way, so a miss is checked again, at pauses that double.
    const now = this.#clock.now();
    const watchedMs = now - (debt.missedAt ??= now);
    const watchMs = this.#debts.size > MAX_WATCHED_KEYS ? timeoutMs : LONGEST_WATCH_MS;
    if (watchedMs >= Math.max(watchMs, timeoutMs)) this.#remove(debt);
    else debt.dueAt = now + Math.max(PAUSE_MS, watchedMs);
  }

  /**
   * Moves its key to the back, so that a row that always fails holds up no other.
   * @param {Debt} debt
   */
  #postpone({ key }) {
    const debts = this.#debts.get(key);
    if (debts && this.#debts.delete(key)) this.#debts.set(key, debts);
  }

  /** @param {Debt} debt */
  #remove(debt) {
    const others = this.#debts.get(debt.key)?.filter((it) => it !== debt) ?? [];
    if (others.length > 0) this.#debts.set(debt.key, others);
    else this.#debts.delete(debt.key);
  }
}

module.exports = { GiveBacks };
