'use strict';

const { randomInt } = require('node:crypto');
const native = require('../base/native');
const { createFormat } = require('../base/format');
const { EVICTED, FENCED } = require('../drivers/memory/driver');
const { noteOf } = require('./note');
const { Records } = require('./records');
const { asFinding } = require('./reserver');

/** @import { Finding } from '../../native/binding' */
/** @import { MemoryDriver } from '../drivers/memory/driver' */
/** @import { Request } from './engine' */
/** @import { Answer, Reservation, Settings } from './records' */

// From a random start, so that a token of another process or store owns nothing here.
let lastToken = randomInt(2 ** 47);

/** The core holds this store, so reserving, saving and releasing are one synchronous call each. */
class MemoryRecords extends Records {
  #driver;

  /**
   * @param {MemoryDriver} driver
   * @param {Settings} settings
   */
  constructor(driver, settings) {
    // Memory seals nothing, but options that no other store would take are still refused.
    createFormat(settings.layout);
    super(driver, { ...settings, layout: driver.layout });
    this.#driver = driver;
  }

  newToken() {
    return String(++lastToken);
  }

  /**
   * @param {Request} request
   * @returns {Reservation | Finding | Promise<Reservation | Finding>}
   */
  reserve(request) {
    const { scope, key, ttlMs, fingerprint } = request;
    const { id } = this.#driver;
    const { leaseMs } = this;
    const token = ++lastToken;
    const mode = this.modeOf(request);
    const [now, startedAt] = [Math.floor(this.clock.now()), this.clock.date()];
    const found = native.memoryAcquire(
      id,
      now,
      scope,
      key,
      token,
      leaseMs,
      ttlMs,
      mode,
      fingerprint,
      startedAt,
      noteOf(request),
      request.name,
    );
    if (found !== null) {
      const finding = asFinding(found);
      // A takeover is rare, so it goes the way of every other store's.
      return finding.verdict === 'take_over' ? super.reserve(request) : finding;
    }
    const leaseEndsAt = now + leaseMs;
    return {
      verdict: 'reserved',
      request,
      rowKey: '',
      token,
      recovered: false,
      replaced: undefined,
      startedAt,
      leaseEndsAt,
    };
  }

  /**
   * @param {Reservation} reservation
   * @param {Answer} answer
   * @param {(isRefused: boolean) => void} onEnd
   */
  save(reservation, { body, head, status }, onEnd) {
    const { scope, key, ttlMs, fingerprint, events } = reservation.request;
    const { id } = this.#driver;
    const token = Number(reservation.token) || -1;
    const written = native.memoryComplete(
      id,
      this.clock.now(),
      scope,
      key,
      token,
      ttlMs,
      fingerprint,
      body,
      head,
      status,
      reservation.startedAt,
      noteOf(reservation.request, body),
      reservation.request.name,
    );
    if (written === EVICTED) events.emit('idempotency.evicted');
    onEnd(written === FENCED);
    return written !== FENCED;
  }

  /**
   * @param {Reservation} reservation
   * @param {(isRefused: boolean) => void} onEnd
   * @param {string} [restoring]
   */
  release(reservation, onEnd, restoring) {
    const call = { ...this.ownerOf(reservation), restoring };
    const wasFreed = Boolean(this.#driver.sendNow('release', call));
    onEnd(!wasFreed);
    return wasFreed;
  }

  freeMemory() {
    if (!this.#driver.isShared) this.#driver.free();
  }
}

module.exports = { MemoryRecords };
