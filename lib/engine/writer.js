'use strict';

const { reasonOf } = require('../base/errors');
const { isRefusal } = require('../drivers/client-errors');
const { asOwner } = require('./journal');
const { Save } = require('./save');

/** @import { Complete } from '../drivers/contract' */
/** @import { Backend } from './backend' */
/** @import { Request } from './engine' */
/** @import { Answer, Records } from './records' */
/** @import { Reservation } from './reserver' */
/** @import { Write, Written } from './retry' */
/** @import { RetryQueue } from './retry-queue' */
/** @import { Sweeper } from './sweeper' */

/**
 * Called when a write is over, retries and all. `failure` is the reason of its first failed attempt.
 * @typedef {(isFenced: boolean, failure?: string) => void} OnEnd
 */

/** Saves and frees the keys of runs, however many attempts that takes. */
class Writer {
  #queue;
  #sweeper;

  /** @param {{ backend: Backend, records: Records, retries: RetryQueue, sweeper: Sweeper }} parts */
  constructor({ backend, records, retries, sweeper }) {
    this.backend = backend;
    this.records = records;
    this.#queue = retries;
    this.#sweeper = sweeper;
  }

  /**
   * @param {Reservation} reservation
   * @param {Answer} answer
   */
  prepare(reservation, answer) {
    this.#sweeper.expect(reservation.request.ttlMs);
    return this.records.saveOf(reservation, answer);
  }

  /**
   * @param {Reservation} reservation
   * @param {Answer} answer
   * @param {OnEnd} onEnd
   * @returns {Written | Promise<Written>}
   */
  save(reservation, answer, onEnd) {
    return this.savePrepared(reservation, this.prepare(reservation, answer), onEnd);
  }

  /** @type {(reservation: Reservation, call: Complete, onEnd: OnEnd) => Promise<Written>} */
  savePrepared(reservation, call, onEnd) {
    reservation.isUnsaved = false;
    const save = new Save(this, reservation, call);
    const saving = this.#send('save', reservation, call, (ms) => save.attempt(ms), onEnd);
    return saving.then((written) => this.#reportIfUnsaved(reservation, written));
  }

  /**
   * One attempt at a save.
   * @param {Reservation} reservation
   * @param {Complete} call
   * @returns {Promise<boolean>}
   */
  complete(reservation, call) {
    const { request, journal } = reservation;
    if (!journal) return this.sendAnswer(request, call);
    // A step that was called before the answer still gets to start.
    const again = () => this.complete(reservation, call);
    const send = (/** @type {string} */ token) => this.sendAnswer(request, { ...call, token });
    const own = () => asOwner(reservation, call.timeoutMs, send);
    return journal.underWay?.then(again, own) ?? own();
  }

  /**
   * @protected
   * @param {Request} _request
   * @param {Complete} call
   */
  sendAnswer(_request, call) {
    return this.backend.driver.complete(call);
  }

  /**
   * @param {Reservation} reservation
   * @param {boolean} hasResults Whether finished work would run again for the lack of this write.
   * @param {Write['attempt']} attempt
   * @param {OnEnd} onEnd
   */
  saveSteps(reservation, hasResults, attempt, onEnd) {
    this.#sweeper.expect(reservation.request.ttlMs);
    const owner = this.records.ownerOf(reservation);
    if (!hasResults) return this.#send('release', reservation, owner, attempt, onEnd);
    const saving = this.#send('save', reservation, owner, attempt, onEnd);
    return saving.then((written) => this.#reportIfUnsaved(reservation, written));
  }

  /**
   * @param {Reservation} reservation
   * @param {OnEnd} onEnd
   * @param {string} [restoring] The token of an earlier owner that gets the key back.
   * @returns {Written | Promise<Written>}
   */
  release(reservation, onEnd, restoring) {
    const { clock, driver } = this.backend;
    const owner = this.records.ownerOf(reservation);
    // Work that succeeded never frees its key, even if its caller takes a failed save for failure.
    if (this.#queue.find(owner)?.write.kind === 'save') return false;
    const retainMs = reservation.request.ttlMs;
    // While the lease is live nobody took over, so a miss means that an earlier attempt landed.
    const attempt = async (/** @type {number} */ timeoutMs) =>
      Boolean(await driver.release({ ...owner, restoring, retainMs, timeoutMs })) ||
      reservation.leaseEndsAt > clock.now();
    return this.#send('release', reservation, owner, attempt, onEnd);
  }

  /**
   * Puts an answer in place of a record that its own run has saved, where the store can. That record
   * already stops a second run, so an answer that is refused is tried for one lease only. It never rejects.
   * @param {Reservation} reservation
   * @param {string} from
   * @param {Complete} save
   * @param {unknown} [refusal] What the store said to this answer before.
   */
  async replace(reservation, from, { key, record, ttlMs, receipt }, refusal) {
    const { driver, leaseMs } = this.backend;
    // There `resolve` might get past a check that `complete` makes on purpose.
    if (refusal && driver.lacks?.sureReplace)
      return void this.#reportIfUnsaved(reservation, refusal);
    /** @type {Write} */
    const write = {
      kind: refusal ? 'refused' : 'save',
      key,
      token: receipt,
      lifetimeMs: ttlMs,
      attempt: async (timeoutMs) =>
        Boolean(await driver.resolve?.({ key, from, record, ttlMs, receipt, timeoutMs })),
      onFailure(error) {
        write.kind = isRefusal(error) ? 'refused' : 'save';
        write.lifetimeMs = isRefusal(error) ? leaseMs : ttlMs;
      },
    };
    this.#reportIfUnsaved(reservation, (await this.#queue.send(write)) || refusal);
  }

  /**
   * @param {'save' | 'release'} kind
   * @param {Reservation} reservation
   * @param {{ key: string, token: string }} owner
   * @param {Write['attempt']} attempt
   * @param {OnEnd} onEnd
   */
  #send(kind, { request }, { key, token }, attempt, onEnd) {
    /** @type {string | undefined} */
    let failure;
    return this.#queue.send({
      kind,
      key,
      token,
      lifetimeMs: request.ttlMs,
      attempt,
      onFailure: (error, isFirst) => {
        failure ??= reasonOf(error);
        if (isFirst) request.events.emit('idempotency.store_failure', request, failure);
        this.#sweeper.sweepIfFull(error);
      },
      onEnd: (isOwner) => onEnd(isOwner === false, failure),
    });
  }

  /** @type {<T>(reservation: Reservation, written: T) => T} */
  #reportIfUnsaved(reservation, written) {
    if (typeof written !== 'object') return written;
    const { request } = reservation;
    reservation.isUnsaved = true;
    request.events.alert('idempotency.save_failed', request, reasonOf(written));
    return written;
  }
}

module.exports = { Writer };
