'use strict';

const { fromKeyValue, toKeyValue } = require('../../base/plain-records');
const { MessageDriver } = require('../contract');
const { MemoryDriver } = require('../memory/driver');

/** @import { KeyValueStore } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Driver, Owner } from '../contract' */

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
class KeyValueDriver extends MessageDriver {
  kind = 'custom';
  /** @type {Layout} */
  layout = { table: 'store', naming: 'bare' };
  /** A `set` that failed may have landed, and the next one would overwrite it. */
  lacks = { sureReplace: true };
  /** Steps that only this process knew of would not outlive it. */
  saveSteps = undefined;
  needs = { saveSteps: 'a built-in store, and not one with get(), set() and delete() alone' };
  #store;
  #locks;

  /** @param {KeyValueStore} store */
  constructor(store) {
    super();
    this.#store = store;
    this.#locks = locksOfStore.get(store) ?? new MemoryDriver({});
    locksOfStore.set(store, this.#locks);
    this.renewers = this.#locks.renewers;
  }

  /** @type {MessageDriver['send']} */
  send(op, args) {
    return this.#locks.send(op, args);
  }

  /**
   * Locks before it looks, or the owner could save and unlock between the two.
   * @type {Driver['reserve']}
   */
  async reserve(call) {
    const lock = this.#locks.sendNow('reserve', call);
    const found = await this.#store.get(call.key);
    if (found === null || found === undefined) return lock;
    this.#unlock(call);
    return { state: 'completed', record: fromKeyValue(found) };
  }

  /** @type {Driver['complete']} */
  async complete(call) {
    const { key, token, record, ttlMs } = call;
    if (!this.#locks.sendNow('renew', { key, token, leaseMs: SAVING_LEASE_MS })) return false;
    await this.#store.set(key, toKeyValue(record), ttlMs);
    this.#unlock(call);
    return true;
  }

  /**
   * Only a run replaces a record here, and only its own, so no other write comes between the two.
   * @type {Required<Driver>['resolve']}
   */
  async resolve({ key, from, record, ttlMs }) {
    const found = await this.#store.get(key);
    if (!found || fromKeyValue(found) !== fromKeyValue(toKeyValue(from))) return false;
    await this.#store.set(key, toKeyValue(record), ttlMs);
    return true;
  }

  /**
   * Not a release, which would leave a recovered key abandoned.
   * @param {Owner} owner
   */
  #unlock({ key, token }) {
    this.#locks.sendNow('complete', { key, token, record: '', ttlMs: 0 });
  }
}

module.exports = { KeyValueDriver };
