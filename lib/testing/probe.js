'use strict';

const assert = require('node:assert/strict');
const { randomUUID } = require('node:crypto');
const { createIdempotencyStore } = require('../api/store');
const { dateIn } = require('../drivers/contract');
const { BLANK_RESERVATION } = require('../base/format');
const { sleep } = require('../base/timers');

/** @import { AdapterInspection, IdempotencyStoreOptions } from '../../index' */
/** @import { Recovery, ReserveResult, ResultMetadata, Secret, OperableAdapter } from '../../index' */

/**
 * @typedef {object} Rule
 * @property {string} name
 * @property {Array<keyof OperableAdapter>} [needs]
 * @property {(probe: Probe) => Promise<void>} check
 */

const LONG_MS = 60_000;

/**
 * By JSON, since a test runner's sandbox and the adapter may have different `Object`s.
 * @param {unknown} actual
 * @param {unknown} expected
 */
function assertSameJson(actual, expected) {
  assert.deepEqual(JSON.parse(JSON.stringify([actual])), JSON.parse(JSON.stringify([expected])));
}

/** One fresh key on the adapter under test. */
class Probe {
  /**
   * @param {Required<OperableAdapter>} adapter
   * @param {number} tickMs
   * @param {Secret | undefined} secret
   */
  constructor(adapter, tickMs, secret, key = `conformance::${randomUUID()}`) {
    this.adapter = adapter;
    this.tickMs = tickMs;
    this.secret = secret;
    this.key = key;
  }

  /** @param {string} suffix */
  beside(suffix) {
    return new Probe(this.adapter, this.tickMs, this.secret, this.key + suffix);
  }

  /**
   * A store on the adapter. It is patient, since no rule is about speed.
   * @param {IdempotencyStoreOptions} [options]
   */
  store(options) {
    const { adapter, secret } = this;
    return createIdempotencyStore({ adapter, secret, storeTimeoutMs: LONG_MS, ...options });
  }

  /** Outwaits anything that was given one tick. */
  lapse() {
    return sleep(this.tickMs * 1.5);
  }

  /** @param {Partial<Recovery>} [recovery] */
  reserve(leaseMs = LONG_MS, recovery) {
    const { adapter, key } = this;
    if (!recovery) return adapter.reserve(key, dateIn(leaseMs));
    return adapter.reserve(key, dateIn(leaseMs), {
      note: BLANK_RESERVATION,
      retainMs: LONG_MS,
      ...recovery,
    });
  }

  /**
   * Reserves the key, which must be free, and gives the token.
   * @param {Partial<Recovery>} [recovery]
   */
  async own(leaseMs = LONG_MS, recovery) {
    const result = await this.reserve(leaseMs, recovery);
    assert.equal(result.outcome, 'reserved');
    return result.token;
  }

  /**
   * @param {string} token
   * @param {unknown} value
   * @param {ResultMetadata} [metadata]
   */
  complete(token, value, metadata, ttlMs = LONG_MS) {
    return this.adapter.complete(this.key, token, value, metadata, dateIn(ttlMs));
  }

  /** @param {string} token */
  release(token) {
    return this.adapter.release(this.key, token);
  }

  /** @param {string} token */
  renew(token) {
    return this.adapter.renew(this.key, token, dateIn(LONG_MS));
  }

  /**
   * @param {AdapterInspection} found
   * @param {unknown} value
   */
  resolve(found, value) {
    return this.adapter.resolve(this.key, found, value, undefined, dateIn(LONG_MS));
  }

  async state() {
    return (await this.adapter.inspect(this.key)).state;
  }

  async assertInFlight() {
    assert.equal((await this.reserve()).outcome, 'in_flight');
  }

  /**
   * @param {unknown} value
   * @param {ResultMetadata} [metadata]
   */
  async assertHolds(value, metadata) {
    const result = await this.reserve();
    assert.equal(result.outcome, 'completed');
    assertSameJson([result.value, result.metadata], [value, metadata]);
  }

  /**
   * Races 32 callers for the key, and gives the one that must win.
   * @param {Partial<Recovery>} [recovery]
   */
  async race(recovery) {
    /** @type {ReserveResult[]} */
    const results = await Promise.all(
      Array.from({ length: 32 }, () => this.reserve(LONG_MS, recovery)),
    );
    const winners = results.filter((result) => result.outcome === 'reserved');
    assert.equal(winners.length, 1, `${winners.length} of 32 racing callers reserved one key`);
    return winners[0];
  }
}

module.exports = { Probe, assertSameJson };
