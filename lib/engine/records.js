'use strict';

const native = require('../base/native');
const { resultUnavailable } = require('../base/errors');
const { ignore } = require('../base/events');
const { Sealer, createFormat, underEitherKey } = require('../base/format');
const { noteOf } = require('./note');
const { reseal } = require('./reseal');
const { Reserver } = require('./reserver');
const { Sweeper, sweep } = require('./sweeper');
const { Writes } = require('./writes');

/** @import { Clock } from '../base/clock' */
/** @import { Finding } from '../../native/binding' */
/** @import { Format, Layout } from '../base/format' */
/** @import { Complete, Driver, Listing } from '../drivers/contract' */
/** @import { Names, Request } from './engine' */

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
 */

/**
 * Whether the token owned its key, or the error if the write goes on in the background.
 * @typedef {boolean | Error} Written
 */

/**
 * A value's JSON with its metadata, a response's bytes with its headers, or no body if the answer
 * is lost. An `error` says why a value is lost. One that `awaitsAnswer` is about to be replaced.
 * @typedef {{ body?: string | Uint8Array, head?: string, status: number, error?: Error,
 *   awaitsAnswer?: boolean }} Answer
 */

/**
 * @typedef {{ clock: Clock, layout: Layout, leaseMs: number, timeoutMs: number, takesOver: boolean }}
 *   Settings
 */

/** @type {Answer} The work ran, and its answer is lost. */
const UNAVAILABLE = { body: undefined, head: undefined, status: 0 };

// The bits of a request's mode, as `src/node/arguments.rs` reads them.
const WANTS_RESPONSE = 1;
const TAKES_OVER = 2;

const HASH_LENGTH = 128;

/** Joins the core, which knows what records mean, to a driver, which moves them. */
class Records {
  /** How many records every walk so far has passed, to show progress by. */
  scanned = 0;
  #layout;
  #sealer;
  /** @type {{ startedAt: number, scope?: string, fingerprint?: string, record: string }} */
  #lastBare = { startedAt: -1, scope: undefined, fingerprint: undefined, record: '' };
  /** @type {Format | undefined} */
  #otherFormat;
  #reserver;
  #writes;
  #sweeper;

  /**
   * @param {Driver} driver
   * @param {Settings} settings
   */
  constructor(driver, { clock, layout, leaseMs, timeoutMs, takesOver }) {
    this.clock = clock;
    this.driver = driver;
    this.leaseMs = leaseMs;
    this.timeoutMs = timeoutMs;
    this.takesOver = takesOver;
    this.#sealer = new Sealer(layout);
    this.#layout = layout;
    this.#writes = new Writes(this);
    this.#sweeper = driver.needsSweeping ? new Sweeper(clock, () => this.cleanup(true)) : undefined;
    this.#reserver = new Reserver(this, this.#writes);
  }

  get format() {
    return this.#sealer.format;
  }

  get hasSecret() {
    return this.#sealer.hasSecret;
  }

  /** @param {unknown} error Of a reserve or a write. */
  sweepIfFull(error) {
    if (this.driver.isFull?.(error)) this.#sweeper?.sweepSoon();
  }

  /** @param {Names} names */
  rowKeyOf({ scope, key, name }) {
    return native.rowKey(this.format, scope, key, name);
  }

  /**
   * Has the core read a record of `request`, under whichever key its seal is bound to.
   * @template T
   * @param {Names | undefined} request Undefined if only a hash is known.
   * @param {string} rowKey
   * @param {(key: string) => T} read
   */
  open(request, rowKey, read) {
    if (!request) return read(rowKey);
    const { scope, key, name } = request;
    const otherKey = () => {
      this.#otherFormat ??= createFormat({
        table: '',
        naming: this.#layout.otherNaming ?? 'joined',
      });
      return native.rowKey(this.#otherFormat, scope, key, name);
    };
    return underEitherKey(rowKey, otherKey, read);
  }

  /**
   * The names, if the record must keep what it needs of them, since its row's key will not show them.
   * @param {Names} names
   * @param {string} rowKey
   */
  hiddenNamesOf(names, rowKey) {
    const isHashed = rowKey.length === HASH_LENGTH && !rowKey.includes(':');
    return isHashed || this.#layout.otherNaming === 'hashed' ? names : undefined;
  }

  /**
   * @param {Request} request
   * @param {string} rowKey
   * @param {number} startedAt
   */
  encodeReservation(request, rowKey, startedAt) {
    const note = noteOf(request);
    const { scope, name } = this.hiddenNamesOf(request, rowKey) ?? {};
    const { fingerprint } = request;
    // With no seal, those that have no note are the same for every key.
    const isBare = !note && !name && !this.hasSecret;
    const last = this.#lastBare;
    const isRepeat = last.startedAt === startedAt && last.fingerprint === fingerprint;
    if (isBare && isRepeat && last.scope === scope) return last.record;
    const record = native.encodeReservation(
      this.format,
      rowKey,
      fingerprint,
      startedAt,
      note,
      scope,
      name,
    );
    if (isBare) this.#lastBare = { startedAt, scope, fingerprint, record };
    return record;
  }

  /**
   * @param {Request} request
   * @param {string} rowKey
   * @param {string} abandoned The record that is taken over.
   */
  encodeTakeover(request, rowKey, abandoned) {
    return this.open(request, rowKey, (bound) =>
      native.encodeTakeover(this.format, rowKey, bound, abandoned, this.clock.date()),
    );
  }

  newToken() {
    return this.clock.newToken();
  }

  /** @param {Request} request */
  modeOf(request) {
    return (request.wantsResponse ? WANTS_RESPONSE : 0) | (this.takesOver ? TAKES_OVER : 0);
  }

  /**
   * @param {Request} request
   * @returns {Reservation | Finding | Promise<Reservation | Finding>}
   */
  reserve(request) {
    return this.#reserver.reserve(request, this.rowKeyOf(request), this.leaseMs);
  }

  /**
   * @param {Request} request
   * @param {string} token
   * @returns {Reservation}
   */
  reservationOf(request, token) {
    const rowKey = this.rowKeyOf(request);
    return {
      verdict: 'reserved',
      request,
      rowKey,
      token,
      recovered: false,
      replaced: undefined,
      startedAt: 0,
      leaseEndsAt: 0,
    };
  }

  /**
   * How a driver names a reservation.
   * @param {Reservation} reservation
   */
  ownerOf({ request, rowKey, token }) {
    return { key: rowKey || this.rowKeyOf(request), token: String(token) };
  }

  /**
   * @param {Reservation} reservation
   * @param {number} leaseMs
   * @param {number} [timeoutMs]
   * @param {boolean} [isBackground]
   */
  async renew(reservation, leaseMs, timeoutMs = this.timeoutMs, isBackground = false) {
    const renewing = this.driver.renew({ ...this.ownerOf(reservation), leaseMs, timeoutMs });
    return Boolean(await this.clock.withDeadline(renewing, timeoutMs, isBackground));
  }

  /**
   * Gives the reservation a lease that is live when this resolves. False if it has lost its key.
   * @param {Reservation} reservation
   */
  async refresh(reservation) {
    // The reply to a renewal can be late too, so each further one asks for that much longer.
    for (let delayMs = 0; ;) {
      const sentAt = this.clock.now();
      const leaseMs = this.leaseMs + Math.ceil(delayMs);
      const isOwner = this.driver.lacks?.renew
        ? await this.#reserveAgain(reservation, leaseMs)
        : await this.renew(reservation, leaseMs);
      if (!isOwner) return false;
      reservation.leaseEndsAt = sentAt + leaseMs;
      delayMs = this.clock.now() - sentAt;
      if (leaseMs - delayMs > this.leaseMs / 2) return true;
    }
  }

  /**
   * @param {Reservation} reservation
   * @param {number} leaseMs
   */
  async #reserveAgain(reservation, leaseMs) {
    this.giveBack(reservation);
    const found = await this.#reserver.reserve(reservation.request, reservation.rowKey, leaseMs);
    if (found.verdict !== 'reserved') return false;
    reservation.token = found.token;
    reservation.recovered ||= found.recovered;
    return true;
  }

  /**
   * Frees, in the background, a key whose handler never started.
   * @param {Reservation} reservation
   */
  giveBack(reservation) {
    const call = { ...this.ownerOf(reservation), restoring: reservation.replaced };
    this.#reserver.giveBacks.add(call, reservation.request.ttlMs, true);
  }

  /**
   * An answer that cannot be encoded is saved as lost, and is given an `error`.
   * @param {Reservation} reservation
   * @param {Answer} answer
   * @returns {Complete}
   */
  prepareSave(reservation, answer) {
    const { request, startedAt } = reservation;
    const { fingerprint, ttlMs } = request;
    const { key, token } = this.ownerOf(reservation);
    const hidden = this.hiddenNamesOf(request, key);
    const encode = (/** @type {Answer} */ { body, head, status, awaitsAnswer }) => {
      const note = noteOf(request, body);
      return native.encodeAnswer(
        this.format,
        key,
        fingerprint,
        body,
        head,
        status,
        startedAt,
        note,
        hidden?.scope,
        hidden?.name,
        awaitsAnswer ? this.clock.date() + reservation.leaseEndsAt - this.clock.now() : undefined,
      );
    };
    let record;
    try {
      record = encode(answer);
    } catch (cause) {
      record = encode(UNAVAILABLE);
      answer.error = resultUnavailable(cause);
    }
    this.#sweeper?.expect(ttlMs);
    return { key, token, record, ttlMs, receipt: this.clock.newToken(), timeoutMs: this.timeoutMs };
  }

  /** @param {Reservation} reservation */
  prepareLostAnswer(reservation) {
    return this.prepareSave(reservation, UNAVAILABLE);
  }

  /**
   * @param {Reservation} reservation
   * @param {Answer} answer
   * @param {(isRefused: boolean) => void} onEnd Called when the write is over, retries and all.
   * @returns {Written | Promise<Written>}
   */
  save(reservation, answer, onEnd) {
    return this.write(reservation, this.prepareSave(reservation, answer), onEnd);
  }

  /**
   * @param {Reservation} reservation
   * @param {Complete} call
   * @param {(isRefused: boolean) => void} onEnd
   */
  write(reservation, call, onEnd) {
    return this.#writes.send(reservation, call, onEnd);
  }

  /**
   * @param {Reservation} reservation
   * @param {(isRefused: boolean) => void} onEnd
   * @param {string} [restoring] The token of an earlier owner that gets the key back.
   * @returns {Written | Promise<Written>}
   */
  release(reservation, onEnd, restoring) {
    const { key, token } = this.ownerOf(reservation);
    // Work that succeeded never frees its key, even if its caller takes a failed save for failure.
    if (this.#writes.hasUnsavedAnswer(key, token)) return false;
    return this.#writes.send(
      reservation,
      { key, token, restoring, timeoutMs: this.timeoutMs },
      onEnd,
    );
  }

  /** @param {Request} request */
  read(request) {
    return this.#reserver.read(this.rowKeyOf(request));
  }

  /** @param {string} rowKey */
  readRow(rowKey) {
    return this.#reserver.read(rowKey);
  }

  /**
   * Every live record whose row key is wanted, with a turn of the event loop after each page.
   * @param {(rowKey: string) => boolean} [isWanted]
   */
  async *pages(isWanted = () => true) {
    const { driver, timeoutMs } = this;
    const counting = (/** @type {string} */ key) => (this.scanned++, isWanted(key));
    const listing = /** @type {Listing} */ (driver.listing);
    const pages = listing.pages({ timeoutMs, isWanted: counting })[Symbol.asyncIterator]();
    try {
      for (
        let page;
        !(page = await this.clock.withDeadline(pages.next(), timeoutMs)).done;
        await this.clock.nextTurn()
      ) {
        yield page.value;
      }
    } finally {
      // An adapter's own listing may hold a cursor.
      pages.return?.().catch(ignore);
    }
  }

  /** @param {boolean} [isBackground] */
  cleanup(isBackground) {
    return sweep(this.driver, this.clock, this.timeoutMs, isBackground);
  }

  reseal() {
    return reseal(this);
  }

  /** The number of answers that the store has yet to take. */
  get unsaved() {
    return this.#writes.unsaved;
  }

  /** Whether no save is pending, and no key may yet have to be freed. */
  get isIdle() {
    return this.#writes.isIdle && this.#reserver.isIdle;
  }

  /** Sends at once whatever waits for its next attempt. */
  hurry() {
    this.#writes.hurry();
    this.#reserver.giveBacks.hurry();
  }

  async close() {
    this.#sweeper?.stop();
    this.#writes.letProcessEnd();
    this.#reserver.giveBacks.stop();
    await this.driver.close?.();
  }

  /** Drops the records that nothing but this store can reach. */
  freeMemory() {}
}

module.exports = { Records, UNAVAILABLE };
