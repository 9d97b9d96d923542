'use strict';

const { failure } = require('../../base/errors');
const { BLANK_RESERVATION } = require('../../base/format');
const { fromEntry, toEntry } = require('../../base/plain-records');
const { dateIn, hadNoEffect, noEffect } = require('../contract');
const { PAGE_ROWS, pagesOf } = require('../listing');

/** @import { AdapterInspection, OperableAdapter } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Driver } from '../contract' */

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
    saveSteps: 'an adapter with saveSteps(), renew(), inspect() and forget()',
  };
  /** @type {Required<OperableAdapter>} */
  #adapter;

  /**
   * @param {OperableAdapter} adapter
   * @param {Driver} [inherited] The driver of the built-in adapter that this one extends.
   * @param {boolean} [lacksSureReplace] True if it may store in a way that its `resolve` does not know.
   */
  constructor(adapter, inherited, lacksSureReplace) {
    this.#adapter = /** @type {Required<OperableAdapter>} */ (adapter);
    const { table = 'adapter', naming: otherNaming } = inherited?.layout ?? {};
    /** @type {Layout} */
    this.layout = { table, naming: 'joined', otherNaming };
    this.issuesTokens = inherited === undefined;
    this.fixesEndAtSend = true;
    this.kind = inherited?.kind ?? 'custom';
    this.check = inherited?.check?.bind(inherited);
    this.keepConnected = inherited?.keepConnected?.bind(inherited);
    this.close = inherited?.close?.bind(inherited);
    this.needsSweeping = inherited?.needsSweeping;
    this.isFull = (/** @type {any} */ error) => Boolean(inherited?.isFull?.(error?.cause));
    this.mayHoldLegacyRecords = inherited?.mayHoldLegacyRecords;
    this.renewers = inherited?.renewers;
    this.onEvent = inherited?.onEvent;
    this.ttlMs = inherited?.ttlMs;
    const recovery = !(adapter.inspect && adapter.forget);
    this.lacks = { renew: !adapter.renew, recovery, sureReplace: lacksSureReplace };
    const pages = pagesOf(
      () => this.#keyPages(),
      (call) => this.read(call),
      false,
    );
    this.listing = typeof adapter.list === 'function' ? { pages } : undefined;
    this.resolve = typeof adapter.resolve === 'function' ? this.#resolve : undefined;
    const hasSteps = typeof adapter.saveSteps === 'function' && adapter.renew && !recovery;
    this.saveSteps = hasSteps ? this.#saveSteps : undefined;
    this.maxResultBytes = inherited?.maxResultBytes;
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

  /** @type {Required<Driver>['saveSteps']} */
  #saveSteps = async ({ key, token, leaseMs, record, nextToken, retainMs, ifAbandoned = false }) =>
    this.#adapter.saveSteps(key, token, dateIn(leaseMs), {
      note: record,
      nextToken,
      retainMs,
      ifAbandoned,
    });

  /** @type {Driver['reserve']} */
  async reserve({ key, record: note, leaseMs, retainMs, replacing, token, timeoutMs }) {
    // A subclass passes these on to `super.reserve`, so that a lost reply can be given back.
    const recovery = { note, retainMs, replacing, ...(!this.issuesTokens && { token, timeoutMs }) };
    let found;
    try {
      found = await (this.lacks.recovery
        ? this.#adapter.reserve(key, dateIn(leaseMs))
        : this.#adapter.reserve(key, dateIn(leaseMs), recovery));
    } catch (/** @type {any} */ error) {
      throw hadNoEffect(error?.cause) ? noEffect(error) : error;
    }
    switch (found?.outcome) {
      case 'reserved': {
        if (typeof found.token !== 'string') break;
        const recovered = /** @type {boolean} */ (this.lacks.recovery ? false : found.recovered);
        return { state: 'reserved', recovered, token: found.token };
      }
      case 'in_flight': {
        const held = { record: found.note ?? BLANK_RESERVATION };
        if (!found.lapsedToken) return { state: 'in_flight', ...held };
        return { state: 'abandoned', token: found.lapsedToken, ...held };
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

  /**
   * An adapter's own `release` cannot name the token to leave, and so would lose an interruption.
   * @type {Driver['release']}
   */
  async release({ key, token, restoring: nextToken, retainMs }) {
    if (!this.saveSteps || !nextToken || !retainMs) return this.#adapter.release(key, token);
    const record = recordOf(await this.#adapter.inspect(key));
    return this.saveSteps({ key, token, nextToken, record, leaseMs: 0, retainMs });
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
    // Only an adapter with steps need give the token.
    return { state, record, remainingMs, token: found.token ?? '' };
  }

  /** @type {Driver['forget']} */
  async forget({ key }) {
    return this.#adapter.forget(key);
  }

  async cleanup() {
    return (await this.#adapter.cleanup?.()) ?? 0;
  }
}

module.exports = { CustomDriver };
