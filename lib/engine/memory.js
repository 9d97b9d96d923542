'use strict';

// The core holds the memory store, so there reserving, saving and releasing are one synchronous call
// each, with no deadline and no retry.

const native = require('../base/native');
const { EVICTED, FENCED } = require('../drivers/memory/driver');
const { asFinding, metadataOf } = require('./records');
const { Reserver, reservationOf } = require('./reserver');
const { Writer } = require('./writer');

/** @import { Finding } from '../../native/binding' */
/** @import { MemoryDriver } from '../drivers/memory/driver' */
/** @import { Backend } from './backend' */
/** @import { Request } from './engine' */
/** @import { Reservation } from './reserver' */

const memoryOf = (/** @type {Backend} */ { driver }) => /** @type {MemoryDriver} */ (driver);

class MemoryReserver extends Reserver {
  /** @override */
  newToken() {
    return String(memoryOf(this.backend).newToken());
  }

  /**
   * @override
   * @param {Request} request
   * @returns {Reservation | Finding | Promise<Reservation | Finding>}
   */
  reserve(request) {
    if (request.resuming) return super.reserve(request);
    const { backend, records } = this;
    const { scope, key, ttlMs, fingerprint, route, name } = request;
    const memory = memoryOf(backend);
    const [token, now, startedAt] = [memory.newToken(), memory.now(), backend.clock.date()];
    const metadata = metadataOf(request);
    const found = native.memoryAcquire(
      memory.id,
      now,
      scope,
      key,
      token,
      backend.leaseMs,
      ttlMs,
      records.modeOf(request, true),
      fingerprint,
      startedAt,
      route,
      metadata,
      name,
    );
    if (found === null) {
      const reservation = reservationOf(request, '', token, startedAt, now + backend.leaseMs);
      reservation.metadata = metadata;
      return reservation;
    }
    const finding = asFinding(found);
    // A takeover is rare, so it is judged again, and made, as on every other store.
    return finding.verdict === 'take_over' ? super.reserve(request) : finding;
  }
}

class MemoryWriter extends Writer {
  /**
   * @override
   * @type {Writer['save']}
   */
  save(reservation, answer, onEnd) {
    if (reservation.journal) return super.save(reservation, answer, onEnd);
    const [{ request, token, startedAt }, { body, head, status }] = [reservation, answer];
    const { scope, key, ttlMs, fingerprint, route, name } = request;
    const written = native.memoryComplete(
      memoryOf(this.backend).id,
      this.backend.clock.now(),
      scope,
      key,
      Number(token) || -1,
      ttlMs,
      fingerprint,
      body,
      head,
      status,
      startedAt,
      route,
      metadataOf(request, body),
      name,
    );
    if (written === EVICTED) request.events.emit('idempotency.evicted');
    onEnd(written === FENCED);
    return written !== FENCED;
  }

  /**
   * @override
   * @type {Writer['sendAnswer']}
   */
  async sendAnswer({ events }, call) {
    const written = memoryOf(this.backend).sendNow('complete', call);
    if (written === EVICTED) events.emit('idempotency.evicted');
    return written !== FENCED;
  }

  /**
   * @override
   * @type {Writer['release']}
   */
  release(reservation, onEnd, restoring) {
    const call = { ...this.records.ownerOf(reservation), restoring };
    const wasFreed = Boolean(memoryOf(this.backend).sendNow('release', call));
    onEnd(!wasFreed);
    return wasFreed;
  }
}

module.exports = { MemoryReserver, MemoryWriter };
