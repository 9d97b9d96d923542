'use strict';

const { MemoryDriver } = require('../memory/driver');
const { pack, unpack } = require('../../api/record-store');

/** @import { KeyValueStore } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Complete, Driver, Op, Reserve } from '../contract' */

/** Long enough that no duplicate takes over while `set` is under way. */
const SAVING_LEASE_MS = 60_000;

/**
 * Two middlewares on one store share its locks.
 * @type {WeakMap<KeyValueStore, MemoryDriver>}
 */
const locksOfStore = new WeakMap();

/**
 * Drives the user's `get`/`set`/`delete` store. It has no way to lock, so reservations stay in
 * this process.
 * @implements {Driver}
 */
class KeyValueDriver {
  /** @type {Layout} */
  layout = { table: 'store', naming: 'bare' };
  #store;
  #locks;

  /** @param {KeyValueStore} store */
  constructor(store) {
    this.#store = store;
    this.#locks = locksOfStore.get(store) ?? new MemoryDriver({});
    locksOfStore.set(store, this.#locks);
  }

  /** @param {Op} op */
  async run(op) {
    if (op.op === 'reserve') return this.#reserve(op);
    if (op.op === 'complete') return this.#complete(op);
    return this.#locks.run(op);
  }

  /**
   * Locks before it looks, or the owner could save and unlock between the two.
   * @param {Reserve} op
   */
  async #reserve(op) {
    const lock = this.#locks.run(op);
    const found = await this.#store.get(op.key);
    if (found === null || found === undefined) return lock;
    this.#unlock(op);
    return { state: 'completed', record: pack(found) };
  }

  /** @param {Complete} op */
  async #complete(op) {
    const { key, token } = op;
    if (!this.#locks.run({ op: 'renew', key, token, leaseMs: SAVING_LEASE_MS })) return false;
    await this.#store.set(key, unpack(op.record), op.ttlMs);
    this.#unlock(op);
    return true;
  }

  /**
   * Not a release, which would leave a recovered key abandoned.
   * @param {Reserve | Complete} op
   */
  #unlock({ key, token }) {
    this.#locks.run({ op: 'complete', key, token, record: '', ttlMs: 0, receipt: '' });
  }
}

module.exports = { KeyValueDriver };
