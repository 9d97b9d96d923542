'use strict';

const { timedOut } = require('../base/clock');
const { failure } = require('../base/errors');
const { hadNoEffect } = require('../drivers/contract');
const { Breaker } = require('./breaker');
const { GiveBacks } = require('./give-backs');
const { isInterrupted } = require('./journal');
const { metadataOf } = require('./records');

/** @import { Finding, Journal as Steps } from '../../native/binding' */
/** @import { Held, Reserve, Reserved } from '../drivers/contract' */
/** @import { Backend } from './backend' */
/** @import { Request } from './engine' */
/** @import { Journal } from './journal' */
/** @import { Records } from './records' */
/** @import { RetryQueue } from './retry-queue' */
/** @import { Sweeper } from './sweeper' */

/**
 * @typedef {object} Reservation
 * @property {'reserved'} verdict
 * @property {Request} request
 * @property {string} rowKey Empty on the memory store, which is called with the scope and key.
 * @property {string | number} token A number only on the memory store, where that is cheaper.
 * @property {boolean} recovered
 * @property {string | undefined} replaced The token of the owner that it took over from.
 * @property {number} startedAt As `Date.now()` gives it, or 0 if that is not known.
 * @property {number} leaseEndsAt On this process's monotonic clock. Never later than in the store.
 * @property {string | undefined} metadata Its JSON, from before the handler could change it.
 * @property {string | undefined} takeover The record with which it took the key over.
 * @property {Steps | undefined} inherited The steps in that.
 * @property {Journal | undefined} journal
 * @property {boolean} isUnsaved Whether its caller has gone on without its latest save.
 */

/**
 * One call of `reserve`. It outlives its deadline for as long as the driver holds it.
 * @typedef {object} Attempt
 * @property {Request} request
 * @property {string} key
 * @property {number} leaseMs
 * @property {number} startedAt
 * @property {string | undefined} metadata
 * @property {string | undefined} token Set while the store has a reserve that it has not answered.
 * @property {string | undefined} replacing The token of the owner that it takes over from.
 * @property {string | undefined} takeover The record that it puts in place of that owner's.
 * @property {Steps | undefined} steps Those in that record.
 * @property {boolean} callerGaveUp
 */

const TAKEOVER_ATTEMPTS = 4;

/** @type {() => Finding} */
const inFlight = () => ({ verdict: 'in_flight' });

/**
 * @param {Request} request
 * @param {string} rowKey
 * @param {string | number} token
 * @returns {Reservation}
 */
const reservationOf = (request, rowKey, token, startedAt = 0, leaseEndsAt = 0) => ({
  verdict: 'reserved',
  request,
  rowKey,
  token,
  recovered: false,
  replaced: undefined,
  startedAt,
  leaseEndsAt,
  metadata: undefined,
  takeover: undefined,
  inherited: undefined,
  journal: undefined,
  isUnsaved: false,
});

/** Reserves keys through a driver, and sees that one whose caller has left is freed again. */
class Reserver {
  /** Calls that the driver has not answered, those past their deadline included. */
  pending = 0;
  /** @type {Set<Attempt>} Those of them that are past it. */
  overdue = new Set();
  #retries;
  #sweeper;
  #breaker;
  #giveBacks;
  #owesWarning;

  /** @param {{ backend: Backend, records: Records, retries: RetryQueue, sweeper: Sweeper }} parts */
  constructor({ backend, records, retries, sweeper }) {
    this.backend = backend;
    this.records = records;
    this.#retries = retries;
    this.#sweeper = sweeper;
    this.#owesWarning = Boolean(backend.driver.expectsSecret);
    this.#breaker = new Breaker(backend);
    this.#giveBacks = new GiveBacks(backend, retries, () => this.#breaker.noteReply());
  }

  newToken() {
    return this.backend.clock.newToken();
  }

  /**
   * @param {Request} request
   * @returns {Reservation | Finding | Promise<Reservation | Finding>}
   */
  reserve(request, leaseMs = this.backend.leaseMs) {
    const { clock, timeoutMs } = this.backend;
    const key = request.resuming?.rowKey ?? this.records.rowKeyOf(request);
    this.#giveBacks.checkRoom();
    this.#breaker.admit();
    /** @type {Attempt} */
    const attempt = {
      request,
      key,
      leaseMs,
      startedAt: clock.date(),
      metadata: metadataOf(request),
      token: undefined,
      replacing: undefined,
      takeover: undefined,
      steps: undefined,
      callerGaveUp: false,
    };
    this.pending++;
    return new Promise((resolve, reject) => {
      const deadline = clock.setDeadline(() => {
        attempt.callerGaveUp = true;
        this.overdue.add(attempt);
        // It may have landed, and its reply may never come.
        this.#giveBackUnanswered(attempt);
        reject(timedOut());
      }, timeoutMs);
      this.#reserve(attempt).then(
        (found) => {
          this.#noteEnd(attempt);
          deadline.cancel();
          resolve(found);
        },
        (error) => {
          this.#noteEnd(attempt);
          deadline.cancel();
          reject(error);
        },
      );
    });
  }

  /** @param {Attempt} attempt */
  #noteEnd(attempt) {
    this.pending--;
    if (attempt.callerGaveUp) this.overdue.delete(attempt);
  }

  /**
   * A request may read before it reserves, so reads pass the breaker too.
   * @param {string} key
   */
  async read(key) {
    const { driver, timeoutMs } = this.backend;
    this.#breaker.admit();
    const reading = driver.read({ key, timeoutMs });
    reading.then(
      () => this.#breaker.noteReply(),
      (error) => this.#breaker.noteFailure(error, true),
    );
    return this.backend.inTime(reading);
  }

  /**
   * Frees, in the background, a key whose handler never started.
   * @param {Reservation} reservation
   */
  giveBack(reservation) {
    const call = { ...this.records.ownerOf(reservation), restoring: reservation.replaced };
    this.#giveBacks.add(call, reservation.request.ttlMs, true);
  }

  /**
   * @param {Attempt} attempt
   * @returns {Promise<Reservation | Finding>}
   */
  async #reserve(attempt) {
    const { request, key, leaseMs } = attempt;
    const { records } = this;
    const { clock, driver, timeoutMs } = this.backend;
    // This process's writes to the key must land first: an answer, so that the key is not taken
    // over, and a release, so that it is not taken for abandoned.
    const before = this.#retries.hurryKey(key) ?? this.#giveBacks.tryShard(key);
    if (before) await before.catch((error) => this.#fail(error, true));
    const own = records.reservation(request, key, attempt.startedAt, attempt.metadata);

    const refusal = request.resuming && this.#judge(attempt, request.resuming.held, own);
    if (refusal) return refusal;
    for (let tries = 0; tries < TAKEOVER_ATTEMPTS && !attempt.callerGaveUp; tries++) {
      const token = (attempt.token = this.newToken());
      const { replacing, takeover: record = own, steps } = attempt;
      const leaseEndsAt = clock.now() + leaseMs;
      let held;
      try {
        const call = { key, token, record, leaseMs, retainMs: request.ttlMs, replacing, timeoutMs };
        held = await (steps ? this.#takeOverSteps(call) : driver.reserve(call));
      } catch (error) {
        const leftNothing = hadNoEffect(error) || Boolean(driver.issuesTokens);
        if (leftNothing) this.#giveBacks.cancel({ key, token });
        else this.#giveBackUnanswered(attempt);
        return this.#fail(error, leftNothing);
      }
      this.#breaker.noteReply();
      attempt.token = undefined;
      if (held?.state === 'reserved') return this.#accept(attempt, held, token, leaseEndsAt);
      if (attempt.callerGaveUp) this.#giveBacks.cancel({ key, token });

      attempt.replacing = attempt.takeover = attempt.steps = undefined;
      const found = held ? this.#judge(attempt, held, own) : request.resuming && inFlight();
      if (found) return found;
    }
    return inFlight();
  }

  /**
   * Gives what the caller has found, or else readies the attempt to take the key over.
   * @param {Attempt} attempt
   * @param {Held} held
   * @param {string} own The record for a key that is new.
   */
  #judge(attempt, held, own) {
    const [{ request, key }, { records }] = [attempt, this];
    // A reservation that this process has yet to save or free is not abandoned.
    const owed = held.state === 'abandoned' && this.#retries.find({ key, token: held.token });
    if (owed) owed.hurry();
    const found = records.judge(request, key, held, held.state === 'abandoned' && !owed);
    if (found.verdict === 'in_flight') found.leaseLeftMs ??= owed ? 1 : held.remainingMs;
    if (held.state !== 'abandoned' || owed) return found;
    attempt.replacing = held.token;
    attempt.takeover = records.takeover(request, key, held.record) ?? own;
    const steps =
      this.backend.driver.saveSteps && records.journalIn(request, key, attempt.takeover);
    if (request.resuming || isInterrupted(held) || !steps?.isEmpty()) attempt.steps = steps;
    return undefined;
  }

  /**
   * Unlike `reserve`, this cannot bring back a key that was erased after it was read.
   * @param {Reserve} call
   * @returns {Promise<Reserved | undefined>} Undefined if the key has changed.
   */
  async #takeOverSteps({ token: nextToken, replacing: token = '', ...rest }) {
    const call = { ...rest, token, nextToken, ifAbandoned: true };
    const isTaken = await this.backend.driver.saveSteps?.(call);
    return isTaken ? { state: 'reserved', recovered: true } : undefined;
  }

  /**
   * @param {Attempt} attempt
   * @param {Reserved} reserved
   * @param {string} sentToken
   * @param {number} leaseEndsAt
   * @returns {Reservation | Finding}
   */
  #accept(attempt, reserved, sentToken, leaseEndsAt) {
    const { request, key, startedAt, replacing, callerGaveUp } = attempt;
    const { token = sentToken, recovered } = reserved;
    const reservation = reservationOf(request, key, token, startedAt, leaseEndsAt);
    reservation.recovered = recovered === true;
    reservation.replaced = replacing;
    reservation.metadata = attempt.metadata;
    reservation.takeover = attempt.takeover;
    reservation.inherited = attempt.steps;
    const mayBeTakeover = recovered !== false && !this.records.takesOver && !replacing;
    if (callerGaveUp || mayBeTakeover) {
      this.giveBack(reservation);
      if (callerGaveUp) return inFlight();
      throw failure("the adapter's reserve() did not say that the key is new", 'ADAPTER_REPLY');
    }
    if (this.#owesWarning && !this.records.hasSecret) {
      request.events.alert('idempotency.plaintext_fallback');
    }
    this.#owesWarning = false;
    return reservation;
  }

  /** @type {(error: unknown, leftNothing: boolean) => never} */
  #fail(error, leftNothing) {
    this.#breaker.noteFailure(error, leftNothing);
    this.#sweeper.sweepIfFull(error);
    throw error;
  }

  /** @param {Attempt} attempt */
  #giveBackUnanswered({ request, key, token, replacing }) {
    if (token === undefined || this.backend.driver.issuesTokens) return;
    this.#giveBacks.add({ key, token, restoring: replacing }, request.ttlMs, false);
  }
}

module.exports = { Reserver, reservationOf };
