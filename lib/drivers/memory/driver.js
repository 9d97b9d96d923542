'use strict';

const native = require('../../base/native');
const { systemClock } = require('../../base/clock');
const { MessageDriver } = require('../contract');
const { fromCore } = require('../core-reply');
const { pagesOf } = require('../listing');

/** @import { MemoryAdapterOptions, MemoryStoreOptions } from '../../../index' */
/** @import { Clock } from '../../base/clock' */
/** @import { Layout } from '../../base/format' */
/** @import { Driver, Op } from '../contract' */

const DEFAULT_MAX_BYTES = 2 ** 30;

// What the core answers to a write, if it did more or less than store it.
const FENCED = 0;
const EVICTED = 2;

// From a random start, so that a token of another process or store owns nothing here.
let lastToken = native.randomBytes(6).readUIntBE(0, 6);

/** @implements {Driver} */
class MemoryDriver extends MessageDriver {
  kind = 'memory';
  /** @type {Layout} */
  layout = { table: '', naming: 'joined' };
  /** @type {Required<Driver>['renewers']} */
  renewers = new Set();
  listing = {
    pages: pagesOf(
      ({ onlyReservations }) => this.#keyPages(onlyReservations),
      (call) => this.read(call),
      false,
    ),
  };
  #clock;

  /**
   * @param {MemoryAdapterOptions & MemoryStoreOptions & { isShared?: boolean }} options
   * @param {Pick<Clock, 'now'>} [clock] That of every engine that uses it.
   */
  constructor(
    { maxBytes = DEFAULT_MAX_BYTES, maxEntries, ttlMs, onEvent, isShared = true },
    clock = systemClock,
  ) {
    super();
    this.#clock = clock;
    const [id, keeper] = native.openMemory(maxBytes, maxEntries);
    this.id = id;
    // The records are freed when this is collected.
    this.keeper = keeper;
    this.ttlMs = ttlMs;
    this.onEvent = onEvent;
    /** Whether it may serve more than one store. */
    this.isShared = isShared;
  }

  /** The time for a call. The leases that are overdue by then have been renewed. */
  now() {
    const now = Math.floor(this.#clock.now());
    for (const renew of this.renewers) renew(now);
    return now;
  }

  /** A number costs less to pass to the core than a string. */
  newToken() {
    return ++lastToken;
  }

  /**
   * @param {Op} op
   * @param {object} args
   */
  sendNow = (op, args) => {
    const reply = fromCore(
      JSON.parse(native.memoryApply(this.id, this.now(), JSON.stringify({ op, args }))),
    );
    if (reply instanceof Error) throw reply;
    return reply;
  };

  /** @type {MessageDriver['send']} */
  async send(op, args) {
    return this.sendNow(op, args);
  }

  /** @param {boolean} onlyReservations */
  *#keyPages(onlyReservations) {
    for (
      let part = 0, json;
      (json = native.memoryKeys(this.id, this.now(), part, onlyReservations)) !== null;
      part++
    ) {
      yield /** @type {string[]} */ (JSON.parse(json));
    }
  }

  cleanup() {
    return native.memorySweep(this.id, this.now());
  }

  get size() {
    return native.memorySize(this.id, this.now());
  }

  /** Drops every record. The next call finds an empty store. */
  free() {
    native.memoryFree(this.id);
  }
}

module.exports = { EVICTED, FENCED, MemoryDriver };
