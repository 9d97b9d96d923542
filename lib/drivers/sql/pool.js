'use strict';

const { performance } = require('node:perf_hooks');
const { backoff } = require('../../base/backoff');
const { timedOut, withDeadline } = require('../../base/clock');
const { failure } = require('../../base/errors');
const { clearInterval, setInterval } = require('../../base/timers');
const { noEffect } = require('../contract');

/**
 * How to make connections like those of the app's pool. None of them keeps the process alive.
 * @template Connection
 * @typedef {object} Connector
 * @property {(onBroken: () => void) => { ready: Promise<Connection>, close: (isSound: boolean) => void }} open
 * @property {() => boolean} isEnded Whether the app has ended its pool.
 * @property {(error: unknown) => boolean} isAtLimit Whether the server has no room for a connection.
 * @property {(error: unknown) => boolean} leavesSound Whether a connection is of use after this error.
 * @property {number} [idleMs]
 * @property {number} [lifetimeMs]
 */

/**
 * @template Connection
 * @typedef {object} Slot
 * @property {'opening' | 'idle' | 'busy'} state
 * @property {number} since When it entered that state.
 * @property {number} retiresAt
 * @property {Connection} [connection]
 * @property {(isSound: boolean) => void} close
 */

const DEFAULT_SIZE = 4;
const IDLE_MS = 10_000;
const CONNECT_TIMEOUT_MS = 10_000;
/** After this, an attempt to connect or a statement may have met a network that drops packets. */
const OVERDUE_MS = 250;
const PAUSE_AFTER_FAILURE_MS = 1000;
const TICK_MS = 50;
const MOST_DOUBLINGS = 4;

/**
 * A few connections that only oncekey uses, so that the app's transactions, settings and load never
 * touch a key.
 * @template Connection
 */
class OwnPool {
  size = DEFAULT_SIZE;
  /** @type {Array<Slot<Connection>>} The oldest first. */
  #slots = [];
  /** @type {Array<() => void>} */
  #waiting = [];
  /** @type {unknown} Why there is no connection, while those that wait are being told. */
  #failure;
  #nextOpenAt = 0;
  #neededUntil = 0;
  /** Each round of timeouts doubles the time limit, or a slow server would finish nothing. */
  #doublings = 0;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  #connector;

  /** @param {Connector<Connection>} connector */
  constructor(connector) {
    this.#connector = connector;
  }

  get isEnded() {
    return this.#connector.isEnded();
  }

  get isSlow() {
    return this.#doublings > 0;
  }

  /** @param {() => void} send Called when `use` will not have to wait. */
  whenReady = (send) => {
    this.#waiting.push(send);
    this.#serve();
  };

  /**
   * Call it from within `whenReady`. Past its time limit, the connection is closed.
   * @template T
   * @param {number} timeoutMs How long the caller waits.
   * @param {(connection: Connection, limitMs: number) => Promise<T>} work
   */
  async use(timeoutMs, work) {
    const slot = this.#slots.find(({ state }) => state === 'idle');
    if (!slot?.connection) throw noEffect(this.#failure);
    const doublings = this.#doublings;
    const limitMs = Math.ceil(backoff(timeoutMs, doublings));
    enter(slot, 'busy');
    try {
      const result = await withDeadline(work(slot.connection, limitMs), limitMs, true);
      if (performance.now() - slot.since < timeoutMs) this.#doublings = 0;
      return result;
    } catch (/** @type {any} */ error) {
      if (error?.code === 'TIMEOUT') {
        this.#doublings = Math.max(this.#doublings, Math.min(doublings + 1, MOST_DOUBLINGS));
      }
      if (!this.#connector.leavesSound(error)) this.#close(slot, false);
      throw error;
    } finally {
      enter(slot, 'idle');
      if (slot.since >= slot.retiresAt) this.#close(slot, true);
      this.#serve();
    }
  }

  /** A lease will soon need renewing, and by then the server may have no room for a connection. */
  keepConnected() {
    this.#neededUntil = performance.now() + IDLE_MS;
  }

  /** Closes each connection once it is free. A later call opens another. */
  close() {
    this.#neededUntil = 0;
    for (const slot of this.#slots) slot.retiresAt = 0;
    this.#tick();
  }

  #serve() {
    const isIdle = (/** @type {Slot<Connection>} */ { state }) => state === 'idle';
    while (this.#waiting.length > 0 && this.#slots.some(isIdle)) this.#waiting.shift()?.();
    if (this.#waiting.length > 0) this.#openIfDue();
  }

  /** An overdue attempt may hang for good, so another starts beside it. The oldest may only be slow, and stays. */
  #openIfDue() {
    const now = performance.now();
    const attempts = this.#slots.filter(({ state }) => state === 'opening');
    const latest = attempts.at(-1);
    if (latest && now - latest.since < OVERDUE_MS) return;
    if (this.#slots.length > 0 && now < this.#nextOpenAt) return;
    const isFull = this.#slots.length >= this.size;
    if (isFull && (!latest || this.size === 1)) return;
    if (isFull && latest) this.#close(attempts[1] ?? latest, false);
    this.#open();
  }

  async #open() {
    const { lifetimeMs = Infinity } = this.#connector;
    const since = performance.now();
    /** @type {Slot<Connection>} */
    const slot = { state: 'opening', since, retiresAt: since + lifetimeMs, close() {} };
    this.#slots.push(slot);
    this.#timer ??= setInterval(this.#tick, TICK_MS).unref();
    try {
      const onBroken = () => slot.state !== 'opening' && this.#close(slot, false);
      const { ready, close } = this.#connector.open(onBroken);
      slot.close = close;
      slot.connection = await withDeadline(ready, CONNECT_TIMEOUT_MS, true);
      enter(slot, 'idle');
      this.#serve();
    } catch (error) {
      if (this.#close(slot, false)) this.#afterFailure(error);
    }
  }

  /** @param {unknown} error Of an attempt to connect. With a connection left, calls wait for that. */
  #afterFailure(error) {
    if (this.#slots.some(({ state }) => state !== 'opening')) {
      this.#nextOpenAt = performance.now() + PAUSE_AFTER_FAILURE_MS;
      return;
    }
    const message = "the server has no room for oncekey's own connection. Raise its limit";
    const atLimit = this.#connector.isAtLimit(error) && failure(message, 'CONNECTION_LIMIT');
    this.#failure = atLimit ? Object.assign(atLimit, { cause: error }) : (error ?? timedOut());
    for (const send of this.#waiting.splice(0)) send();
    this.#failure = undefined;
  }

  #tick = () => {
    const now = performance.now();
    const idleMs = Math.min(this.#connector.idleMs ?? IDLE_MS, IDLE_MS);
    const isUnwanted = this.isEnded && this.#waiting.length === 0;
    // When one connection goes silent, those that have not been used since may be dead too.
    const overdue = this.#slots.filter((it) => it.state === 'busy' && now - it.since > OVERDUE_MS);
    for (const slot of this.#slots.toReversed()) {
      if (slot.state === 'busy' || (slot.state === 'opening' && this.#waiting.length > 0)) continue;
      const isNeeded = this.#slots.length === 1 && now < this.#neededUntil;
      const isStale = slot.state === 'idle' && now - slot.since >= idleMs && !isNeeded;
      const isSuspect = slot.state === 'idle' && overdue.some(({ since }) => since >= slot.since);
      if (isUnwanted || isStale || isSuspect || now >= slot.retiresAt) this.#close(slot, true);
    }
    this.#serve();
    if (this.#slots.length > 0) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  };

  /**
   * Returns false if it was closed already.
   * @param {Slot<Connection>} slot
   * @param {boolean} isSound
   */
  #close(slot, isSound) {
    if (!this.#slots.includes(slot)) return false;
    this.#slots = this.#slots.filter((it) => it !== slot);
    slot.close(isSound && slot.state === 'idle');
    return true;
  }
}

/** @type {(slot: Slot<unknown>, state: Slot<unknown>['state']) => void} */
function enter(slot, state) {
  slot.state = state;
  slot.since = performance.now();
}

/** @type {WeakMap<object, OwnPool<any>>} */
const pools = new WeakMap();

/**
 * The connections that all adapters on one pool of the app's share.
 * @template Connection
 * @param {object} appPool
 * @param {Connector<Connection>} connector
 * @param {number | undefined} size
 * @returns {OwnPool<Connection>}
 */
function ownPoolOf(appPool, connector, size) {
  const pool = pools.get(appPool) ?? new OwnPool(connector);
  pools.set(appPool, pool);
  pool.size = size ?? pool.size;
  return pool;
}

module.exports = { CONNECT_TIMEOUT_MS, OwnPool, ownPoolOf };
