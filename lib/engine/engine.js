'use strict';

const { MemoryDriver } = require('../drivers/memory/driver');
const { failure, misuse, reasonOf, storeUnavailable, translate } = require('../base/errors');
const { Events } = require('../base/events');
const { createFormat } = require('../base/format');
const { DAY_MS } = require('../base/options');
const { Backend, UNAVAILABLE } = require('./backend');
const { Claim, TAKES_OVER } = require('./claim');
const { Leases } = require('./leases');
const { MemoryBackend } = require('./memory-backend');
const { isInFlight, lookUntilFree, wakeDuplicates } = require('./waiting');

/** @import { IdempotencyStoreOptions } from '../../index' */
/** @import { Driver } from '../drivers/contract' */
/** @import { EventType } from '../base/events' */
/** @import { Answer, Found } from './backend' */

const DEFAULT_LEASE_MS = 60_000;
const DEFAULT_MAX_RUN_MS = 15 * 60_000;
const DEFAULT_TIMEOUT_MS = 5000;

/** @type {Record<string, EventType | undefined>} */
const EVENT_OF_ERROR = {
  IDEMPOTENCY_KEY_MISMATCH: 'idempotency.mismatch',
  IDEMPOTENCY_OUTCOME_UNKNOWN: 'idempotency.outcome_unknown',
  IDEMPOTENCY_RESULT_UNAVAILABLE: 'idempotency.result_unavailable',
  IDEMPOTENCY_RECORD_UNREADABLE: 'idempotency.unseal_failed',
};

/**
 * @param {Driver} driver
 * @param {IdempotencyStoreOptions} options
 */
function refuseWhatItLacks({ lacks = {} }, { onAbandoned, maxRunMs, inFlightTtlMs }) {
  if (lacks.recovery && onAbandoned === 'reject') {
    throw misuse(`Option "onAbandoned": 'reject' needs an adapter with inspect() and forget()`);
  }
  if (lacks.renew && (maxRunMs ?? 0) > (inFlightTtlMs ?? DEFAULT_LEASE_MS)) {
    throw misuse('Option "maxRunMs" needs an adapter with renew(). Set inFlightTtlMs instead');
  }
}

/** The life of a claim, the same for `execute`, `transaction` and both middlewares. */
class Engine {
  #isClosed = false;
  #maxRunMs;
  #leases;

  /**
   * @param {Driver} driver
   * @param {IdempotencyStoreOptions} options Already checked.
   */
  constructor(driver, options) {
    refuseWhatItLacks(driver, options);
    const { secret = driver.layout.secret, requireSealed = driver.layout.requireSealed } = options;
    const layout = { ...driver.layout, secret, requireSealed };
    const leaseMs = Math.ceil(options.inFlightTtlMs ?? DEFAULT_LEASE_MS);
    this.ttlMs = Math.ceil(options.ttlMs ?? driver.ttlMs ?? DAY_MS);
    this.waitMs = options.waitMs ?? 0;
    this.timeoutMs = options.storeTimeoutMs ?? DEFAULT_TIMEOUT_MS;
    this.mode = options.onAbandoned === 'reject' ? 0 : TAKES_OVER;
    this.events = new Events(driver.onEvent, options.onEvent);
    this.#maxRunMs = options.maxRunMs ?? options.inFlightTtlMs ?? DEFAULT_MAX_RUN_MS;

    const shared = { layout, leaseMs, timeoutMs: this.timeoutMs, onEnd: this.end };
    // Memory seals nothing, but options that no other store would take are still refused.
    if (driver instanceof MemoryDriver) createFormat(layout);
    /** @type {Backend} */
    this.backend =
      driver instanceof MemoryDriver
        ? new MemoryBackend(driver, shared)
        : new Backend(driver, shared);
    this.#leases = new Leases(
      leaseMs,
      driver.lacks?.renew ? undefined : (claim, ms) => this.backend.renew(claim, ms, true),
    );
  }

  /**
   * @param {string} scope
   * @param {string} key
   */
  claim(scope, key) {
    return new Claim(scope, key, this.mode, this.ttlMs, this.events);
  }

  /**
   * Reserves the key or says what it holds. It gives a promise only if it has to wait.
   * @param {Claim} claim
   * @param {number} waitMs
   * @returns {Found | Promise<Found>}
   */
  acquire(claim, waitMs) {
    let found;
    try {
      found =
        waitMs > 0 ? lookUntilFree(claim, waitMs, () => this.#look(claim)) : this.#look(claim);
    } catch (error) {
      throw this.refusal(claim, error);
    }
    if (!(found instanceof Promise)) return this.#announce(claim, found);
    return found.then(
      (settled) => this.#announce(claim, settled),
      (error) => Promise.reject(this.refusal(claim, error)),
    );
  }

  /** @param {Claim} claim */
  #look(claim) {
    if (this.#isClosed) throw storeUnavailable(failure('it has been closed', 'CLOSED'));
    return this.backend.acquire(claim);
  }

  /**
   * @param {Claim} claim
   * @param {Found} found
   */
  #announce(claim, found) {
    if (typeof found !== 'boolean') {
      claim.events.emit(isInFlight(found) ? 'idempotency.conflict' : 'idempotency.replay', claim);
    } else {
      claim.recovered = found;
      if (found) claim.events.emit('idempotency.takeover', claim);
      claim.events.emit('idempotency.run', claim);
    }
    return found;
  }

  /**
   * The public error for `cause`, with its event raised.
   * @param {Claim | undefined} claim
   * @param {unknown} cause
   */
  refusal(claim, cause) {
    const error = translate(cause);
    const events = claim?.events ?? this.events;
    const type = EVENT_OF_ERROR[error.code];
    if (type) events.emit(type, claim);
    if (error.code === 'IDEMPOTENCY_STORE_UNAVAILABLE') {
      events.emit('idempotency.store_failure', claim, reasonOf(error));
    }
    return error;
  }

  /**
   * Keeps the lease alive while the handler runs.
   * @param {Claim} claim
   */
  start(claim) {
    claim.hasHandler = true;
    claim.renewsUntil = claim.leaseEndsAt - this.backend.leaseMs + this.#maxRunMs;
    this.#leases.hold(claim);
  }

  /**
   * The lease is kept until the answer is stored, however long the handler took.
   * @param {Claim} claim
   * @param {Answer} answer
   */
  save(claim, answer) {
    const written = this.backend.save(claim, answer);
    if (written instanceof Promise && claim.hasHandler) {
      claim.renewsUntil = Infinity;
      this.#leases.hold(claim);
    }
    return written;
  }

  /** @param {Claim} claim */
  stopRenewing(claim) {
    this.#leases.drop(claim);
  }

  /** @param {Claim} claim */
  release(claim) {
    this.stopRenewing(claim);
    return this.backend.release(claim);
  }

  /**
   * Settles the key of a handler that threw.
   * @param {Claim} claim
   */
  fail(claim) {
    return claim.choice === 'keep' ? this.save(claim, UNAVAILABLE) : this.release(claim);
  }

  /**
   * @param {Claim} claim
   * @param {boolean} isFenced
   */
  end = (claim, isFenced) => {
    this.#leases.drop(claim);
    if (isFenced && claim.hasHandler) claim.loseLease('FENCED');
    wakeDuplicates(claim);
  };

  close() {
    this.#isClosed = true;
    return this.backend.close();
  }
}

module.exports = { Engine };
