'use strict';

const { performance } = require('node:perf_hooks');
const { failure } = require('../base/errors');

/** @import { HandlerContext } from '../../index' */
/** @import { Events } from '../base/events' */

// The bits of a claim's mode, as `src/node/arguments.rs` reads them.
const WANTS_RESPONSE = 1;
const TAKES_OVER = 2;

/** One caller's attempt on one key, from reserving it until it is saved or released. */
class Claim {
  /** @type {string | undefined} */
  fingerprint = undefined;
  rowKey = '';
  /** @type {string | number} A number only in the memory store, where it is cheaper to pass. */
  token = 0;
  recovered = false;
  /** @type {'keep' | 'release' | undefined} The handler's say over its key. */
  choice = undefined;
  /** Set once the caller has stopped waiting for the store, or its client has left. */
  isUnwanted = false;
  /** @type {(() => void) | undefined} Ends the pause of a waiting duplicate. */
  wake = undefined;

  // The lease, on this process's monotonic clock. It never ends later here than in the store.
  leaseEndsAt = 0;
  renewsUntil = 0;
  isRenewing = false;
  unansweredRenewals = 0;
  /** Whether a write that finds the key no longer reserved means that the handler lost it. */
  hasHandler = false;
  hasLapsed = false;
  isFenced = false;
  /** @type {AbortController | undefined} */
  controller = undefined;
  /** @type {(() => void) | undefined} */
  onLapse = undefined;
  /** Its place among the held leases, or -1. */
  slot = -1;

  /**
   * @param {string} scope
   * @param {string} key
   * @param {number} mode
   * @param {number} ttlMs
   * @param {Events} events
   */
  constructor(scope, key, mode, ttlMs, events) {
    this.scope = scope;
    this.key = key;
    this.mode = mode;
    this.ttlMs = ttlMs;
    this.events = events;
  }

  /** A lease that lapsed, with nobody taking over and nobody watching, was no loss to its holder. */
  get isLeaseLost() {
    return this.isFenced || (this.hasLapsed && this.controller !== undefined);
  }

  /** Made on first use, since most handlers never ask. */
  get signal() {
    this.controller ??= new AbortController();
    // The timer may not have had its turn, as after a pause of the whole process.
    if (this.slot >= 0 && performance.now() >= this.leaseEndsAt) this.loseLease('LAPSED');
    if (this.hasLapsed) this.#abort();
    return this.controller.signal;
  }

  /** @param {'LAPSED' | 'FENCED'} reason */
  loseLease(reason) {
    if (reason === 'FENCED') this.isFenced = true;
    if (this.hasLapsed) return;
    this.hasLapsed = true;
    this.events.alert('idempotency.lease_lost', this, reason);
    this.onLapse?.();
    this.#abort();
  }

  #abort() {
    const message = 'The lease on this idempotency key was lost';
    this.controller?.abort(failure(message, 'IDEMPOTENCY_LEASE_LOST'));
  }
}

/**
 * What a handler sees of its claim. The members are getters, so unused ones cost nothing.
 * @implements {HandlerContext}
 */
class Context {
  #claim;

  /** @param {Claim} claim */
  constructor(claim) {
    this.recovered = claim.recovered;
    this.#claim = claim;
  }

  get signal() {
    return this.#claim.signal;
  }

  get keep() {
    return () => void (this.#claim.choice = 'keep');
  }
}

module.exports = { Claim, Context, TAKES_OVER, WANTS_RESPONSE };
