'use strict';

const { randomInt } = require('node:crypto');
const { performance } = require('node:perf_hooks');
const native = require('../base/native');
const { EVICTED } = require('../api/record-store');
const { Backend } = require('./backend');

/** @import { MemoryDriver } from '../drivers/memory/driver' */
/** @import { Answer, BackendOptions } from './backend' */
/** @import { Claim } from './claim' */

// From a random start, so that a token of another process or store owns nothing here.
let lastToken = randomInt(2 ** 47);

/** The core holds this store, so reserving and saving are one synchronous call each. */
class MemoryBackend extends Backend {
  #id;

  /**
   * @param {MemoryDriver} driver
   * @param {BackendOptions} options
   */
  constructor(driver, options) {
    super(driver, { ...options, layout: driver.layout });
    this.#id = driver.id;
  }

  /** @param {Claim} claim */
  acquire(claim) {
    const { scope, key, ttlMs, mode, fingerprint } = claim;
    const { leaseMs } = this;
    const token = ++lastToken;
    const found = native.memoryAcquire(
      this.#id,
      scope,
      key,
      token,
      leaseMs,
      ttlMs,
      mode,
      fingerprint,
    );
    if (typeof found === 'boolean') {
      claim.token = token;
      claim.leaseEndsAt = performance.now() + leaseMs;
    }
    return found;
  }

  /**
   * @param {Claim} claim
   * @param {Answer} answer
   */
  save(claim, { body, head, status }) {
    const { scope, key, ttlMs, fingerprint } = claim;
    const token = Number(claim.token) || -1;
    const id = this.#id;
    const written = native.memoryComplete(
      id,
      scope,
      key,
      token,
      ttlMs,
      fingerprint,
      body,
      head,
      status,
    );
    if (written === EVICTED) claim.events.emit('idempotency.evicted');
    this.onEnd(claim, written === 0);
    return written !== 0;
  }

  /** @param {Claim} claim */
  release(claim) {
    const key = this.rowKeyOf(claim);
    const done = this.driver.run({ op: 'release', key, token: String(claim.token) });
    this.onEnd(claim, !done);
    return done;
  }
}

module.exports = { MemoryBackend };
