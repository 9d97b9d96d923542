'use strict';

const { failure } = require('../../base/errors');
const { BLANK_RESERVATION } = require('../../base/format');
const { fromEntry, toEntry } = require('../../base/plain-records');
const { asUnreadable, dateIn, hadNoEffect, noEffect } = require('../contract');
const { PAGE_ROWS, pagesByRead } = require('../listing');

/** @import { AdapterInspection, OperableAdapter } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Driver, Reserve } from '../contract' */

/**
 * The engine's call, by the expiry that was made for it. A subclass passes that on to `super.reserve`,
 * which then uses the engine's token, so that the key can be given back if the reply is lost.
 * @type {WeakMap<Date, Reserve>}
 */
const callsByExpiry = new WeakMap();

/** @param {AdapterInspection} found */
const recordOf = (found) =>
  found.state === 'completed' ? fromEntry(found) : (found.note ?? BLANK_RESERVATION);

/**
 * Drives the user's own `StorageAdapter`.
 * @implements {Driver}
 */
class CustomDriver {
  needs = {
    recovery: 'an adapter with inspect() and forget()',
    listing:
      'an adapter with list(). One that extends a built-in adapter has it only without hashKeys',
    resolve: 'an adapter with resolve()',
  };
  /** @type {Required<OperableAdapter>} */
  #adapter;

  /**
   * @param {OperableAdapter} adapter
   * @param {Driver} [inherited] The driver of the built-in adapter that this one extends.
   */
  constructor(adapter, inherited) {
    this.#adapter = /** @type {Required<OperableAdapter>} */ (adapter);
    const { table = 'adapter', naming: otherNaming } = inherited?.layout ?? {};
    /** @type {Layout} */
    this.layout = { table, naming: 'joined', otherNaming };
    this.issuesTokens = inherited === undefined;
    this.kind = inherited?.kind ?? 'custom';
    this.check = inherited?.check?.bind(inherited);
    this.close = inherited?.close?.bind(inherited);
    this.needsSweeping = inherited?.needsSweeping;
    this.isFull = (/** @type {any} */ error) => Boolean(inherited?.isFull?.(error?.cause));
    this.isValueRefused = (/** @type {any} */ error) =>
      Boolean(inherited?.isValueRefused?.(error?.cause));
    this.lacks = { renew: !adapter.renew, recovery: !(adapter.inspect && adapter.forget) };
    const pages = pagesByRead(
      () => this.#keyPages(),
      (call) => this.read(call).catch(asUnreadable),
    );
    this.listing = typeof adapter.list === 'function' ? { pages } : undefined;
    this.resolve = typeof adapter.resolve === 'function' ? this.#resolve : undefined;
  }

  async *#keyPages() {
    const keys = [];
    for await (const key of this.#adapter.list()) {
      if (keys.push(key) === PAGE_ROWS) yield keys.splice(0);
    }
    yield keys;
  }

  /**
   * A plain value comes back from the adapter in its own spelling, so it is compared here, and the
   * adapter is given what it gave.
   * @type {Required<Driver>['resolve']}
   */
  #resolve = async ({ key, from, record, ttlMs }) => {
    const found = await this.#adapter.inspect(key);
    if (found.state === 'absent' || found.state === 'in_flight' || recordOf(found) !== from) {
      return false;
    }
    const { value, metadata } = toEntry(record);
    return this.#adapter.resolve(key, found, value, metadata, dateIn(ttlMs));
  };

  /** @type {Driver['reserve']} */
  async reserve(call) {
    const { key, record, leaseMs, retainMs, replacing } = call;
    const expiresAt = dateIn(leaseMs);
    if (!this.issuesTokens) callsByExpiry.set(expiresAt, call);
    let found;
    try {
      found = await (this.lacks.recovery
        ? this.#adapter.reserve(key, expiresAt)
        : this.#adapter.reserve(key, expiresAt, { note: record, retainMs, replacing }));
    } catch (error) {
      throw hadNoEffect(Object(error).cause) ? noEffect(error) : error;
    }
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
        return { state: 'completed', record: fromEntry(found) };
    }
    throw failure("the adapter's reserve() gave no valid outcome", 'ADAPTER_REPLY');
  }

  /** @type {Driver['complete']} */
  async complete({ key, token, record, ttlMs }) {
    const { value, metadata } = toEntry(record);
    return this.#adapter.complete(key, token, value, metadata, dateIn(ttlMs));
  }

  /** @type {Driver['release']} */
  async release({ key, token }) {
    return this.#adapter.release(key, token);
  }

  /** @type {Driver['renew']} */
  async renew({ key, token, leaseMs }) {
    return this.#adapter.renew(key, token, dateIn(leaseMs));
  }

  /** @type {Driver['read']} */
  async read({ key }) {
    const found = await this.#adapter.inspect(key);
    const { state, expiresAt } = found;
    if (state === 'absent') return null;
    const record = recordOf(found);
    const remainingMs = expiresAt && expiresAt.getTime() - Date.now();
    // An inspection does not give the token, and only a takeover needs it.
    return { state, record, remainingMs, token: '' };
  }

  /** @type {Driver['forget']} */
  async forget({ key }) {
    return this.#adapter.forget(key);
  }

  async cleanup() {
    return (await this.#adapter.cleanup?.()) ?? 0;
  }
}

module.exports = { CustomDriver, callsByExpiry };
