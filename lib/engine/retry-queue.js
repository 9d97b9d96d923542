'use strict';

const { probePause } = require('../base/backoff');
const { Bag } = require('../base/bag');
const { detached } = require('../base/tracing');
const { Retry } = require('./retry');

/** @import { Timer } from '../base/clock' */
/** @import { Owner } from '../drivers/contract' */
/** @import { Backend } from './backend' */
/** @import { Write, Written } from './retry' */
/** @typedef {{ retries: Set<Retry>, hurrying?: Promise<void> }} Backlog */

const GIVE_BACKS_PER_ROUND = 512;

const nameOf = (/** @type {Owner} */ { key, token }) => `${token}\n${key}`;

/** Every write that a store has yet to take: saves, releases, give-backs and refused answers. */
class RetryQueue {
  isClosed = false;
  /** @type {Bag<Retry>} */
  #all = new Bag();
  /** @type {Map<string, Retry>} All but those on their first attempt, by token and row key. */
  #byOwner = new Map();
  /** @type {Map<string, Backlog>} Those that must land before their key is reserved, by row key. */
  #backlogs = new Map();
  /** @type {Set<Retry>} Give-backs whose pause is over. An outage can leave very many. */
  #due = new Set();
  /** Rounds of give-backs since the store last answered one. */
  #silentRounds = 0;
  /** @type {Timer | undefined} */
  #nextRound;

  /** @param {Backend} backend */
  constructor({ clock, leaseMs, timeoutMs }) {
    this.clock = clock;
    this.leaseMs = leaseMs;
    this.timeoutMs = timeoutMs;
  }

  /** How many writes have outlasted their first attempt. */
  get size() {
    return this.#byOwner.size;
  }

  get unsaved() {
    return this.#all.members.filter(({ write }) => write.kind === 'save').length;
  }

  /** What closing should wait for. */
  get awaited() {
    return this.#all.members.filter((retry) => retry.isAwaited);
  }

  get isIdle() {
    return !this.#all.members.some((retry) => retry.isAwaited);
  }

  /**
   * Resolves when the store has answered, or the caller has waited long enough.
   * @param {Write} write
   * @returns {Promise<Written>}
   */
  send(write) {
    return new Promise((resolve) => {
      const retry = new Retry(this, write, resolve);
      this.#all.add(retry);
      retry.send();
    });
  }

  /**
   * For a write that nobody waits for.
   * @param {Write} write
   * @param {boolean} isStoreUp Whether it has just answered.
   */
  sendLater(write, isStoreUp) {
    const retry = new Retry(this, write);
    this.#all.add(retry);
    this.noteFailure(retry);
    if (isStoreUp) this.#resumeRounds();
    this.sendInTurn(retry);
  }

  /** @param {Owner} owner */
  find(owner) {
    return this.#byOwner.size > 0 ? this.#byOwner.get(nameOf(owner)) : undefined;
  }

  /**
   * Gives a promise if the key has failed writes, which resolves once they have been tried again.
   * It rejects if a give-back fails, since another reserve would only leave one more.
   * @param {string} key
   */
  hurryKey(key) {
    const backlog = this.#backlogs.size > 0 ? this.#backlogs.get(key) : undefined;
    if (!backlog) return undefined;
    backlog.hurrying ??= hurryAll(backlog.retries).finally(() => (backlog.hurrying = undefined));
    return backlog.hurrying;
  }

  /** Sends whatever waits for its next attempt. */
  hurry() {
    this.#resumeRounds();
    for (const retry of this.#byOwner.values()) {
      if (retry.write.kind === 'give-back') this.sendInTurn(retry);
      else retry.hurry();
    }
  }

  /** Saves and releases go on, but keep no process alive. The rest get no further attempt. */
  close() {
    this.isClosed = true;
    for (const retry of [...this.#all.members]) {
      if (retry.isOptional && !retry.caller) retry.end(undefined);
      else retry.letProcessEnd();
    }
  }

  // The rest is for `Retry`.

  sendNow = detached((/** @type {Retry} */ retry) => {
    this.#due.delete(retry);
    retry.send();
  });

  /** @param {Retry} retry */
  sendInTurn(retry) {
    if (retry.write.kind !== 'give-back') return this.sendNow(retry);
    this.#due.add(retry);
    this.#scheduleRound();
  }

  #scheduleRound() {
    if (this.#due.size === 0) return;
    this.#nextRound ??= this.clock.setTimeout(this.#round, probePause(this.#silentRounds)).unref();
  }

  /** While the store is silent a round is one give-back, which finds out when it is back. */
  #round = () => {
    this.#nextRound = undefined;
    let left = this.#silentRounds === 0 ? GIVE_BACKS_PER_ROUND : 1;
    if (this.#due.size > 0) this.#silentRounds++;
    for (const retry of this.#due) {
      if (left-- === 0) break;
      this.sendNow(retry);
    }
    this.#scheduleRound();
  };

  #resumeRounds() {
    if (this.#silentRounds === 0) return;
    this.#silentRounds = 0;
    this.clock.clearTimeout(this.#nextRound);
    this.#nextRound = undefined;
    this.#scheduleRound();
  }

  /** @param {Retry} retry */
  noteFailure(retry) {
    const { write, isUnanswered } = retry;
    this.#byOwner.set(nameOf(write), retry);
    if (write.kind === 'refused' || !isUnanswered) return this.#leaveBacklog(retry);
    const backlog = this.#backlogs.get(write.key) ?? { retries: new Set() };
    backlog.retries.add(retry);
    this.#backlogs.set(write.key, backlog);
  }

  /** @param {Retry} retry */
  noteReply(retry) {
    this.#leaveBacklog(retry);
    if (retry.write.kind === 'give-back') this.#resumeRounds();
  }

  /** @param {Retry} retry */
  noteEnd(retry) {
    this.#all.delete(retry);
    if (this.#byOwner.size === 0) return;
    if (this.find(retry.write) === retry) this.#byOwner.delete(nameOf(retry.write));
    this.#leaveBacklog(retry);
    this.#due.delete(retry);
  }

  /** @param {Retry} retry */
  #leaveBacklog(retry) {
    const { key } = retry.write;
    const retries = this.#backlogs.size > 0 ? this.#backlogs.get(key)?.retries : undefined;
    if (retries?.delete(retry) && retries.size === 0) this.#backlogs.delete(key);
  }
}

/**
 * The first goes alone, so that while the store is away a request costs one attempt.
 * @param {Set<Retry>} retries
 */
async function hurryAll(retries) {
  const hurry = async (/** @type {Retry} */ retry) => {
    const error = await retry.hurry();
    if (error && retry.write.kind === 'give-back') throw error;
  };
  const [first] = retries;
  await hurry(first);
  await Promise.all([...retries].filter((retry) => retry !== first).map(hurry));
}

module.exports = { RetryQueue };
