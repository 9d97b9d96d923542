'use strict';

const native = require('../base/native');
const { resultUnavailable } = require('../base/errors');
const { Sealer } = require('../base/format');
const { isInterrupted } = require('./journal');

/** @import { Finding, Journal } from '../../native/binding' */
/** @import { Layout } from '../base/format' */
/** @import { Complete, Held } from '../drivers/contract' */
/** @import { Backend } from './backend' */
/** @import { Names, Request } from './engine' */
/** @import { Reservation } from './reserver' */

/**
 * A value's JSON with its metadata, a response's bytes with its headers, or no body if the answer
 * is lost. An `error` says why a value is lost. One that `awaitsAnswer` is about to be replaced.
 * @typedef {{ body?: string | Uint8Array, head?: string, status: number, error?: Error,
 *   awaitsAnswer?: boolean }} Answer
 */

/** @type {Answer} The work ran, and its answer is lost. */
const UNAVAILABLE = { body: undefined, head: undefined, status: 0 };

// The bits of a request's mode, as `src/node/arguments.rs` reads them.
const WANTS_RESPONSE = 1;
const TAKES_OVER = 2;

/**
 * The JSON of a request's metadata, if it has any that JSON can hold.
 * @param {Request} request
 * @param {Answer['body']} [body] Of its answer. A value has its metadata already.
 */
function metadataOf({ metadata = null }, body) {
  try {
    return metadata === null || typeof body === 'string' ? undefined : JSON.stringify(metadata);
  } catch {
    return undefined;
  }
}

/**
 * A value with no metadata crosses from the core as its JSON alone.
 * @param {string | Finding} found
 * @returns {Finding}
 */
const asFinding = (found) =>
  typeof found === 'string' ? { verdict: 'value', json: found } : found;

/** Has the core make one store's records, and say what the ones that it finds mean. */
class Records extends Sealer {
  /** The latest reservation that held nothing of its key, and what it was made of. */
  #last = { record: '', startedAt: 0, fingerprint: '', scope: '', spellsKey: false };
  #backend;

  /**
   * @param {Backend} backend
   * @param {Layout} layout
   * @param {boolean} takesOver Whether a retry runs an abandoned key again.
   */
  constructor(backend, layout, takesOver) {
    super(layout);
    this.#backend = backend;
    this.takesOver = takesOver;
  }

  /** @param {Names} names */
  rowKeyOf({ scope, key, name }) {
    return native.rowKey(this.format, scope, key, name);
  }

  /**
   * How a driver names a reservation.
   * @param {Reservation} reservation
   */
  ownerOf({ request, rowKey, token }) {
    return { key: rowKey || this.rowKeyOf(request), token: String(token) };
  }

  /** @type {(request: Request, takesOver: boolean) => number} */
  modeOf(request, takesOver) {
    return (request.wantsResponse ? WANTS_RESPONSE : 0) | (takesOver ? TAKES_OVER : 0);
  }

  /** @type {(request: Request, rowKey: string, startedAt: number, metadata?: string) => string} */
  reservation(request, rowKey, startedAt, metadata) {
    const { scope, key, name, fingerprint = '', route } = request;
    const encode = () =>
      native.encodeReservation(
        this.format,
        rowKey,
        request,
        fingerprint,
        startedAt,
        route,
        metadata,
      );
    if (route || metadata || name || this.hasSecret) return encode();
    // Under load most are equal to the last, and encoding is a fifth of a replay.
    const [last, spellsKey] = [this.#last, rowKey.endsWith(key)];
    const isSame = last.startedAt === startedAt && last.fingerprint === fingerprint;
    if (isSame && last.scope === scope && last.spellsKey === spellsKey) return last.record;
    this.#last = { record: encode(), startedAt, fingerprint, scope, spellsKey };
    return this.#last.record;
  }

  /** @type {(request: Request, rowKey: string, abandoned: string) => string | null} */
  takeover(request, rowKey, abandoned) {
    const now = this.#backend.clock.date();
    return native.encodeTakeover(this.format, rowKey, request, abandoned, now);
  }

  /** @type {(request: Request | undefined, rowKey: string, reservation: string) => Journal} */
  journalIn(request, rowKey, reservation) {
    const { maxResultBytes } = this.#backend.driver;
    return native.openJournal(this.format, rowKey, request, reservation, maxResultBytes);
  }

  /** @type {(request: Request, rowKey: string, held: Held, hasLapsed: boolean) => Finding} */
  judge(request, rowKey, held, hasLapsed) {
    const takesOver = this.takesOver || request.resuming !== undefined || isInterrupted(held);
    const [mode, now] = [this.modeOf(request, takesOver), this.#backend.clock.date()];
    const { fingerprint } = request;
    return asFinding(
      native.judge(this.format, rowKey, request, held.record, hasLapsed, fingerprint, mode, now),
    );
  }

  /**
   * The call that saves an answer. One that cannot be encoded is saved as lost, and gets an `error`.
   * @param {Reservation} reservation
   * @param {Answer} answer
   * @returns {Complete}
   */
  saveOf(reservation, answer) {
    const { clock, timeoutMs } = this.#backend;
    const { request, startedAt, leaseEndsAt, journal } = reservation;
    const { key, token } = this.ownerOf(reservation);
    const encode = (/** @type {Answer} */ { body, head, status, awaitsAnswer }) => {
      if (journal && request.resuming)
        return journal.core.encodeAnswer(this.format, key, body, head, status);
      return native.encodeAnswer(
        this.format,
        key,
        request,
        request.fingerprint,
        body,
        head,
        status,
        startedAt,
        request.route,
        metadataOf(request, body),
        awaitsAnswer ? clock.date() + leaseEndsAt - clock.now() : undefined,
        journal?.core,
      );
    };
    let record;
    try {
      record = encode(answer);
    } catch (cause) {
      record = encode(UNAVAILABLE);
      answer.error = resultUnavailable(cause);
    }
    return { key, token, record, ttlMs: request.ttlMs, receipt: clock.newToken(), timeoutMs };
  }
}

module.exports = { Records, UNAVAILABLE, asFinding, metadataOf };
