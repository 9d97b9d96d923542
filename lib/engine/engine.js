'use strict';

const { InvalidIdempotencyKeyError, failure, misuse } = require('../base/errors');
const { reasonOf, storeUnavailable, translate } = require('../base/errors');
const { Events, ignore, warnOnce } = require('../base/events');
const { createFormat } = require('../base/format');
const { DAY_MS } = require('../base/options');
const { startTrace } = require('../base/tracing');
const { MemoryDriver } = require('../drivers/memory/driver');
const { Backend } = require('./backend');
const { partingToken } = require('./journal');
const { Leases } = require('./leases');
const { MemoryReserver, MemoryWriter } = require('./memory');
const { Records } = require('./records');
const { Reserver, reservationOf } = require('./reserver');
const { RetryQueue } = require('./retry-queue');
const { Run } = require('./run');
const { Sweeper } = require('./sweeper');
const { waitInLine } = require('./waiting');
const { Writer } = require('./writer');

/** @import { Clock } from '../base/clock' */
/** @import { IdempotencyStoreOptions } from '../../index' */
/** @import { Finding } from '../../native/binding' */
/** @import { EventType } from '../base/events' */
/** @import { Trace } from '../base/tracing' */
/** @import { Driver, Held } from '../drivers/contract' */
/** @import { Parting } from './journal' */
/** @import { Reservation } from './reserver' */

/**
 * One caller's attempt on one key.
 * @typedef {object} Request
 * @property {string} scope
 * @property {string} key
 * @property {string | undefined} name That of a wrapped function, whose keys are its own.
 * @property {string | undefined} fingerprint Only the core looks inside it.
 * @property {boolean} wantsResponse Whether a replay is an HTTP response, or else a value.
 * @property {number} ttlMs
 * @property {number} waitMs How long to wait while another caller holds the key.
 * @property {Events} events
 * @property {string | undefined} route An HTTP request's method and path.
 * @property {unknown} metadata Read at the reserve, and again at the save.
 * @property {Trace | undefined} trace
 * @property {object} [guardedUnder] The settings of an HTTP request's guard.
 * @property {AbortSignal} [signal] Ends the wait of `waitMs`.
 * @property {Resuming} [resuming] Set by `store.resume`.
 * @property {string} [keyHash] For events, where the row's key hides the real scope and key.
 * @property {string} [legacyKey] The key to use if `tenant-idempotency` left a record under it.
 */

/** @typedef {Parting & { rowKey: string, held: Held }} Resuming The key as it was found. */
/** @typedef {{ scope: string, key: string, name?: string }} Names */

/** @typedef {Finding & { retryAfter?: number }} Found For a key in flight, that is in seconds. */
/** @typedef {Run | Found} Outcome Told apart by `verdict`. */

const DEFAULT_LEASE_MS = 60_000;
const DEFAULT_MAX_RUN_MS = 15 * 60_000;
const DEFAULT_TIMEOUT_MS = 5000;
const CLOSE_POLL_MS = 5;

/** What `String()` or a template makes of an id that is not there, as a scope or a part of one. */
const SPELLS_NOTHING =
  /(^|[^\w.@-])(undefined|null|NaN)($|[^\w.@-])|[._-]undefined$|\[object [\w ]+\]/;

/** @param {Request} request */
function badScope({ wantsResponse }) {
  const message =
    'The scope spells "undefined", "null" or "[object ...]", so its callers would share their ' +
    "keys. Check that the caller's id is there, and is a string or a number";
  return wantsResponse ? misuse(message) : new InvalidIdempotencyKeyError(message);
}

/** @param {unknown} thrown A refusal, such as a mismatch, is no failure of the store. */
function storeFailureIn(thrown) {
  const error = thrown === undefined ? undefined : translate(thrown);
  return error?.code === 'IDEMPOTENCY_STORE_UNAVAILABLE' ? reasonOf(error) : undefined;
}

/** @type {Record<string, EventType | undefined>} */
const EVENT_OF_ERROR = {
  IDEMPOTENCY_IN_FLIGHT: 'idempotency.conflict',
  IDEMPOTENCY_KEY_MISMATCH: 'idempotency.mismatch',
  IDEMPOTENCY_CALLER_MISMATCH: 'idempotency.mismatch',
  IDEMPOTENCY_OUTCOME_UNKNOWN: 'idempotency.outcome_unknown',
  IDEMPOTENCY_RESULT_UNAVAILABLE: 'idempotency.result_unavailable',
  IDEMPOTENCY_RECORD_UNREADABLE: 'idempotency.unseal_failed',
};

/**
 * @param {Driver} driver
 * @param {IdempotencyStoreOptions} options
 */
function checkSupport({ lacks = {} }, { onAbandoned, maxRunMs, inFlightTtlMs }) {
  if (lacks.recovery && onAbandoned === 'reject') {
    throw misuse(`Option "onAbandoned": 'reject' needs an adapter with inspect() and forget()`);
  }
  if (lacks.renew && (maxRunMs ?? 0) > (inFlightTtlMs ?? DEFAULT_LEASE_MS)) {
    throw misuse('Option "maxRunMs" needs an adapter with renew(). Set inFlightTtlMs instead');
  }
}

/** Decides who runs a key. `execute`, `transaction` and the guards all start at `begin`. */
class Engine {
  #isClosed = false;
  /** Calls of `begin` that wait for the store. */
  #beginning = 0;
  /** Handlers that have started and have no outcome yet. */
  #running = 0;

  /**
   * @param {Driver} driver
   * @param {IdempotencyStoreOptions} options Already checked.
   * @param {Clock} clock
   */
  constructor(driver, options, clock) {
    this.clock = clock;
    checkSupport(driver, options);
    const { secret = driver.layout.secret, requireSealed = driver.layout.requireSealed } = options;
    const leaseMs = Math.ceil(options.inFlightTtlMs ?? DEFAULT_LEASE_MS);
    this.ttlMs = Math.ceil(options.ttlMs ?? driver.ttlMs ?? DAY_MS);
    this.waitMs = options.waitMs ?? 0;
    this.maxRunMs = options.maxRunMs ?? options.inFlightTtlMs ?? DEFAULT_MAX_RUN_MS;
    this.events = new Events(driver.onEvent, options.onEvent);

    const timeoutMs = options.storeTimeoutMs ?? DEFAULT_TIMEOUT_MS;
    const layout = { ...driver.layout, secret, requireSealed };
    const isMemory = driver instanceof MemoryDriver;
    // Memory seals nothing, but options that no other store would take are still refused.
    if (isMemory) createFormat(layout);
    const takesOver = options.onAbandoned !== 'reject';
    this.backend = new Backend(driver, clock, { leaseMs, timeoutMs });
    this.records = new Records(this.backend, isMemory ? driver.layout : layout, takesOver);
    this.retries = new RetryQueue(this.backend);
    this.sweeper = new Sweeper(this.backend);
    this.leases = new Leases(this.backend);
    /** @type {Reserver} */
    this.reserver = new (isMemory ? MemoryReserver : Reserver)(this);
    /** @type {Writer} */
    this.writer = new (isMemory ? MemoryWriter : Writer)(this);
  }

  /** Whether no write is pending, and no key may yet have to be freed. */
  get isIdle() {
    return this.reserver.pending === 0 && this.retries.isIdle;
  }

  startTrace() {
    return startTrace(this.backend.driver.kind);
  }

  /**
   * Reserves the key, or says what it holds. It gives a promise only if it has to wait.
   * @param {Request} request
   * @returns {Outcome | Promise<Outcome>}
   */
  begin(request) {
    let found;
    try {
      const hasLegacyKey =
        request.legacyKey !== undefined && this.backend.driver.mayHoldLegacyRecords;
      found = hasLegacyKey ? this.#findUnderEitherKey(request) : this.#find(request);
    } catch (error) {
      throw this.refuse(request, error);
    }
    if (!(found instanceof Promise)) return this.#outcomeOf(request, found);
    this.#beginning++;
    return found.then(
      (settled) => {
        this.#beginning--;
        return this.#outcomeOf(request, settled);
      },
      (error) => {
        this.#beginning--;
        throw this.refuse(request, error);
      },
    );
  }

  /**
   * The run that `token` stands for, for callers that reserve and complete by hand.
   * @param {Request} request
   * @param {string} token
   * @param {boolean} hasSteps If so, a release leaves the key interrupted.
   */
  runOf(request, token, hasSteps) {
    const reservation = reservationOf(request, this.records.rowKeyOf(request), token);
    if (hasSteps) reservation.replaced = partingToken(this.reserver.newToken(), true);
    return new Run(this, reservation);
  }

  /** @param {Request} request */
  async #findUnderEitherKey(request) {
    const legacy = { ...request, key: /** @type {string} */ (request.legacyKey) };
    this.#checkOpen();
    return this.#find((await this.reserver.read(this.records.rowKeyOf(legacy))) ? legacy : request);
  }

  /** @param {Request} request */
  #find(request) {
    if (request.waitMs > 0)
      return waitInLine(this.clock, this, request, () => this.#reserve(request));
    return this.#reserve(request);
  }

  /** @param {Request} request */
  #reserve(request) {
    this.#checkOpen();
    return request.trace
      ? this.#reserveTimed(request, request.trace)
      : this.reserver.reserve(request);
  }

  /**
   * @param {Request} request
   * @param {Trace} trace
   */
  #reserveTimed(request, trace) {
    const sentAt = this.clock.now();
    const note = (/** @type {unknown} */ error = undefined) =>
      trace.noteStoreCall('reserve', this.clock.now() - sentAt, storeFailureIn(error));
    try {
      const found = this.reserver.reserve(request);
      if (found instanceof Promise) found.then(() => note(), note);
      else note();
      return found;
    } catch (error) {
      note(error);
      throw error;
    }
  }

  #checkOpen() {
    if (this.#isClosed) throw storeUnavailable(failure('it has been closed', 'CLOSED'));
  }

  /**
   * @param {Request} request
   * @param {Reservation | Found} found
   * @returns {Outcome}
   */
  #outcomeOf(request, found) {
    if (found.verdict === 'reserved') {
      const run = new Run(this, found);
      if (request.scope === '' || request.resuming || !SPELLS_NOTHING.test(request.scope))
        return run;
      // Only now, so that work which once ran under such a scope is still replayed.
      const error = this.refuse(request, badScope(request));
      run.withdraw();
      throw error;
    }
    const isConflict = found.verdict === 'in_flight';
    if (isConflict) {
      found.leaseLeftMs ||= this.backend.leaseMs;
      found.retryAfter = this.leases.retryAfter(found.ageMs ?? 0, found.leaseLeftMs);
    }
    request.events.emit(isConflict ? 'idempotency.conflict' : 'idempotency.replay', request);
    request.trace?.end(isConflict ? 'conflict' : 'replay');
    return found;
  }

  /**
   * The public error for `cause`, with its event raised.
   * @param {Request | undefined} request
   * @param {unknown} cause
   */
  report(request, cause) {
    const error = translate(cause);
    const events = request?.events ?? this.events;
    const type = EVENT_OF_ERROR[error.code];
    if (type) events.emit(type, request);
    if (error.code === 'IDEMPOTENCY_STORE_UNAVAILABLE') {
      events.emit('idempotency.store_failure', request, reasonOf(error));
    }
    return error;
  }

  /**
   * As `report`, for a request whose handler will not run. A guard answers it with a bare 503, so
   * if nobody listens to events, the cause is given in a warning, once for each reason.
   * @param {Request} request
   * @param {unknown} cause
   */
  refuse(request, cause) {
    const error = this.report(request, cause);
    request.trace?.fail(error);
    const reason = reasonOf(error);
    const isStoreFault = error.code === 'IDEMPOTENCY_STORE_UNAVAILABLE' && reason !== 'CLOSED';
    if (isStoreFault && !request.events.hasListeners) {
      // A database's message may quote the key, which must stay out of logs.
      const message = error.message.replaceAll(this.records.rowKeyOf(request), '<key>');
      const text = `${message} (${reason}). Requests are refused.`;
      warnOnce(this, 'IDEMPOTENCY_STORE_FAILURE', text, { topic: reason });
    }
    return error;
  }

  onHandlerStart() {
    this.#running++;
  }

  onHandlerEnd() {
    // A handler that outlives close() has used the store again.
    if (--this.#running === 0 && this.#isClosed) queueMicrotask(() => this.#freeMemory());
  }

  /** Drops the records that nothing but this store can reach. */
  #freeMemory() {
    const { driver } = this.backend;
    if (driver instanceof MemoryDriver && !driver.isShared) driver.free();
  }

  /**
   * @param {() => boolean} condition
   * @param {number} giveUpAt
   */
  async #until(condition, giveUpAt) {
    while (!condition() && this.clock.now() < giveUpAt) await this.clock.sleep(CLOSE_POLL_MS);
  }

  /** It waits for no write that comes later, or under steady traffic it would never end. */
  async flush() {
    const [{ retries, reserver }, giveUpAt] = [this, this.clock.now() + this.backend.leaseMs];
    retries.hurry();
    // Such a reserve may land after the release that was meant to undo it.
    const overdue = [...reserver.overdue];
    if (overdue.length > 0)
      await this.#until(() => !overdue.some((it) => reserver.overdue.has(it)), giveUpAt);
    const pending = retries.awaited;
    const left = () => pending.filter((it) => it.isAwaited);
    await this.#until(() => left().length === 0, giveUpAt);
    return { unsaved: left().filter(({ write }) => write.kind === 'save').length };
  }

  /** @param {number} drainMs */
  async close(drainMs) {
    const { backend, retries } = this;
    this.#isClosed = true;
    await this.#until(() => this.#beginning + this.#running === 0, this.clock.now() + drainMs);

    const giveUpAt = this.clock.now() + backend.timeoutMs;
    retries.hurry();
    await this.#until(() => this.isIdle, giveUpAt);
    this.sweeper.stop();
    retries.close();
    const closing = Promise.resolve(backend.driver.close?.());
    await this.clock.withDeadline(closing, Math.max(1, giveUpAt - this.clock.now())).catch(ignore);
    this.leases.stopIfIdle();
    if (this.#running === 0) this.#freeMemory();
    return { unsaved: this.#running + retries.unsaved };
  }
}

module.exports = { Engine };
