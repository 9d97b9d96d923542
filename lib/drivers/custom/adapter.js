'use strict';

const native = require('../../base/native');
const { failure } = require('../../base/errors');
const { BLANK_RESERVATION } = require('../../base/format');
const { entryOf } = require('../../api/built-in-adapter');
const { attachedDriver, dateIn } = require('../contract');

/** @import { StorageAdapter } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Driver, Held, Op, Reserve, Reserved } from '../contract' */

/** @param {{ value?: unknown, metadata?: unknown }} entry */
const recordOf = ({ value, metadata }) => native.fromEntry(JSON.stringify({ value, metadata }));

/**
 * Drives the user's own `StorageAdapter`.
 * @implements {Driver}
 */
class CustomDriver {
  issuesTokens = true;
  /** @type {Required<StorageAdapter>} */
  #adapter;

  /** @param {StorageAdapter} adapter */
  constructor(adapter) {
    this.#adapter = /** @type {Required<StorageAdapter>} */ (adapter);
    const inherited = attachedDriver(adapter);
    /** @type {Layout} */
    this.layout = { table: inherited?.layout.table ?? 'adapter', naming: 'joined' };
    this.close = inherited?.close?.bind(inherited);
    this.wantsCleanup = Boolean(inherited?.sweepBatch);
    this.lacks = { renew: !adapter.renew, recovery: !(adapter.inspect && adapter.forget) };
  }

  /** @param {Op} op */
  async run(op) {
    const adapter = this.#adapter;
    switch (op.op) {
      case 'reserve':
        return this.#reserve(op);
      case 'complete': {
        const { value, metadata } = entryOf(op.record);
        return adapter.complete(op.key, op.token, value, metadata, dateIn(op.ttlMs));
      }
      case 'release':
        return adapter.release(op.key, op.token);
      case 'renew':
        return adapter.renew(op.key, op.token, dateIn(op.leaseMs));
      case 'forget':
        return adapter.forget(op.key);
      case 'read': {
        const { state, expiresAt, ...entry } = await adapter.inspect(op.key);
        if (state === 'absent') return null;
        const record = state === 'completed' ? recordOf(entry) : BLANK_RESERVATION;
        return { state, record, remainingMs: expiresAt && expiresAt.getTime() - Date.now() };
      }
    }
  }

  /**
   * @param {Reserve} op
   * @returns {Promise<Reserved | Held>}
   */
  async #reserve({ key, record, leaseMs, retainMs, replacing }) {
    const found = await (this.lacks.recovery
      ? this.#adapter.reserve(key, dateIn(leaseMs))
      : this.#adapter.reserve(key, dateIn(leaseMs), { note: record, retainMs, replacing }));
    switch (found?.outcome) {
      case 'reserved': {
        if (typeof found.token !== 'string') break;
        const recovered = /** @type {boolean} */ (this.lacks.recovery ? false : found.recovered);
        return { state: 'reserved', recovered, token: found.token };
      }
      case 'in_flight': {
        const held = { record: found.note ?? BLANK_RESERVATION };
        const token = found.lapsedToken;
        return token ? { state: 'abandoned', token, ...held } : { state: 'in_flight', ...held };
      }
      case 'completed':
        return { state: 'completed', record: recordOf(found) };
    }
    throw failure("the adapter's reserve() gave no valid outcome", 'ADAPTER_REPLY');
  }

  async cleanup() {
    return (await this.#adapter.cleanup?.()) ?? 0;
  }
}

module.exports = { CustomDriver };
