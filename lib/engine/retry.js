'use strict';

const { backoff } = require('../base/backoff');
const { timedOut } = require('../base/clock');
const { reasonOf } = require('../base/errors');
const { ignore } = require('../base/events');
const { LONGEST_TIMER_MS } = require('../base/options');

/** @import { Deadline, Timer } from '../base/clock' */
/** @import { RetryQueue } from './retry-queue' */

/**
 * A write that must reach the store.
 * @typedef {object} Write
 * @property {'save' | 'release' | 'give-back' | 'refused'} kind The last is an answer that the store
 *   has turned down, and whose key is saved without it.
 * @property {string} key
 * @property {string} token
 * @property {number} lifetimeMs How long it is worth sending.
 * @property {(timeoutMs: number) => Promise<boolean | number>} attempt Gives whether the token owned
 *   its key, or the milliseconds after which to send it once more.
 * @property {(error: Error, isFirst: boolean) => void} [onFailure]
 * @property {(isOwner: boolean | undefined) => void} [onEnd] Undefined if the store never answered.
 */

/** @typedef {boolean | Error} Written Whether the token owned its key, or why that is not known yet. */

/** A caller waits for this many attempts. Later ones are in the background. */
const AWAITED_ATTEMPTS = 3;
const FIRST_PAUSE_MS = 5;
const LONGEST_PAUSE_MS = 1000;
const MOST_DOUBLINGS = 4;

/** The attempts at one write. */
class Retry {
  /** Its place in the queue's `Bag`. */
  index = -1;
  /** Whether the store has yet to answer it. */
  isUnanswered = true;
  #attempts = 0;
  /** Attempts that ran out of time. The next one gets longer, in case the store is only slow. */
  #timeouts = 0;
  /** Attempts that the driver still holds. They must not pile up in a silent client. */
  #held = 0;
  /** @type {number | undefined} Set while an attempt is under way. */
  #sentAt;
  #hasEnded = false;
  /** @type {Deadline | undefined} That of the caller, and after that, of each attempt. */
  #deadline;
  /** @type {Timer | undefined} */
  #pause;
  /** @type {Timer | undefined} */
  #keepAlive;
  /** @type {Array<(error?: Error) => void> | undefined} */
  #afterAttempt;
  #startedAt;
  #queue;

  /**
   * @param {RetryQueue} queue
   * @param {Write} write
   * @param {(written: Written) => void} [caller] Unset once it has had its outcome.
   */
  constructor(queue, write, caller) {
    this.#queue = queue;
    this.#startedAt = queue.clock.now();
    this.write = write;
    this.caller = caller;
  }

  send() {
    const { clock, timeoutMs: shortestMs } = this.#queue;
    const doublings = Math.max(this.#held++, Math.min(this.#timeouts, MOST_DOUBLINGS));
    // The queue spaces out give-backs, and each of them should be quick once the store is back.
    const timeoutMs = this.write.kind === 'give-back' ? shortestMs : backoff(shortestMs, doublings);
    const attempt = ++this.#attempts;
    this.#sentAt = clock.now();
    this.#stopTimers();
    this.#deadline ??= clock.setDeadline(() => this.#onDeadline(), timeoutMs, !this.caller);
    // An attempt that timed out can still succeed.
    this.write.attempt(timeoutMs).then(
      (reply) => {
        this.#held--;
        if (!this.#hasEnded) this.#onReply(reply);
      },
      (error) => {
        this.#held--;
        if (attempt === this.#attempts && this.#sentAt !== undefined) this.#onFailure(error);
      },
    );
  }

  /**
   * Skips the pause, and resolves when that attempt ends: with its error, if it fails.
   * @returns {Promise<Error | undefined>}
   */
  hurry() {
    const { clock, timeoutMs } = this.#queue;
    if (this.#hasEnded) return Promise.resolve(undefined);
    if (clock.now() - (this.#sentAt ?? -Infinity) >= timeoutMs) this.#queue.sendNow(this);
    return new Promise((resolve) => (this.#afterAttempt ??= []).push(resolve));
  }

  /** @param {boolean | number} reply */
  #onReply(reply) {
    this.isUnanswered = false;
    this.#queue.noteReply(this);
    if (typeof reply === 'boolean') this.end(reply);
    else this.#sendAfter(reply);
  }

  #onDeadline() {
    const error = timedOut();
    this.#deadline = undefined;
    if (this.#sentAt !== undefined) this.#onFailure(error);
    this.#answerCaller(error);
  }

  /** @param {unknown} cause */
  #onFailure(cause) {
    const error = cause instanceof Error ? cause : Object.assign(new Error(), cause);
    const { clock, leaseMs, isClosed } = this.#queue;
    if (reasonOf(error) === 'TIMEOUT') this.#timeouts++;
    this.write.onFailure?.(error, this.#attempts === 1);
    const { kind, lifetimeMs } = this.write;
    const isLast = clock.now() - this.#startedAt >= lifetimeMs || (isClosed && this.isOptional);
    if (isLast || this.#attempts >= AWAITED_ATTEMPTS) this.#answerCaller(error);
    if (isLast) return this.end(undefined, error);
    this.#queue.noteFailure(this);
    // If a script ended now, its work would run again. After a lease that can happen anyway.
    if (kind !== 'save') this.letProcessEnd();
    else if (!isClosed) {
      this.#keepAlive ??= clock.setTimeout(ignore, Math.min(leaseMs, LONGEST_TIMER_MS));
    }
    // A store that refuses an answer would otherwise be sent all of it every second.
    const longestMs = kind === 'refused' ? leaseMs / 2 : LONGEST_PAUSE_MS;
    this.#sendAfter(backoff(FIRST_PAUSE_MS, this.#attempts - 1, longestMs), error);
  }

  /** Whether closing its store should wait for it. */
  get isAwaited() {
    if (this.#hasEnded) return false;
    if (this.write.kind !== 'refused') return this.isUnanswered;
    return this.caller !== undefined || this.#sentAt !== undefined;
  }

  /** Whether no handler can run twice for the lack of it, so that it ends with its store. */
  get isOptional() {
    return this.write.kind === 'give-back' || this.write.kind === 'refused';
  }

  /** @type {(ms: number, error?: Error) => void} */
  #sendAfter(ms, error) {
    this.#endAttempt(error);
    this.#pause = this.#queue.clock.setTimeout(() => this.#queue.sendInTurn(this), ms).unref();
  }

  /** @param {Written} written */
  #answerCaller(written) {
    this.caller?.(written);
    this.caller = undefined;
  }

  /** @type {(isOwner: boolean | undefined, error?: Error) => void} */
  end(isOwner, error) {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    this.#queue.noteEnd(this);
    this.letProcessEnd();
    this.write.onEnd?.(isOwner);
    this.#answerCaller(isOwner === true);
    this.#endAttempt(error);
  }

  letProcessEnd() {
    this.#queue.clock.clearTimeout(this.#keepAlive);
  }

  /** @param {Error} [error] */
  #endAttempt(error) {
    this.#sentAt = undefined;
    this.#stopTimers();
    for (const resolve of this.#afterAttempt?.splice(0) ?? []) resolve(error);
  }

  #stopTimers() {
    this.#queue.clock.clearTimeout(this.#pause);
    if (this.caller) return;
    this.#deadline?.cancel();
    this.#deadline = undefined;
  }
}

module.exports = { AWAITED_ATTEMPTS, Retry };
