'use strict';
// Every write of a journal gives the key a new token. So a write that lands late matches nothing, and
// nobody can take a key over with steps that have changed since they were read. The price is that a
// run may not know its token: after a lost reply, or a transaction. It then reads the key to see.

const { isRefusal } = require('../drivers/client-errors');

/** @import { Journal as Core } from '../../native/binding' */
/** @import { Held, SaveSteps } from '../drivers/contract' */
/** @import { Engine } from './engine' */
/** @import { Reservation } from './reserver' */
/** @import { OnEnd } from './writer' */

/**
 * A write that has been sent, and may land.
 * @typedef {object} Sent
 * @property {string} from The token that it replaces.
 * @property {number} leaseEndsAt
 * @property {number} [changes] How many of the journal's changes it holds in full.
 * @property {Core} [draft] The journal as a transaction saves it.
 * @property {boolean} [isLast]
 */

/**
 * How a run leaves its key to the next. `status` is that of its response, or 0.
 * @typedef {{ isInterrupted: boolean, status: number }} Parting
 */

const INTERRUPTED = 'interrupted.';
const REFUSALS_TO_BLAME_RESULTS = 2;

/** A takeover changes the token, and one that is given back restores it, with this mark. */
const isInterrupted = (/** @type {Held} */ held) =>
  held.state === 'abandoned' && held.token.startsWith(INTERRUPTED);

/** @type {(token: string, isInterrupted: boolean) => string} */
const partingToken = (token, interrupts) => (interrupts ? INTERRUPTED + token : token);

/**
 * Sends a call under a reservation's token, and again if that proves to be out of date.
 * @param {Reservation} reservation
 * @param {number | undefined} timeoutMs
 * @param {(token: string) => Promise<unknown> | false} send Gives whether the token owned the key.
 */
async function asOwner(reservation, timeoutMs, send) {
  for (;;) {
    const token = String(reservation.token);
    if (await send(token)) return true;
    if (!(await reservation.journal?.hasMovedOn(token, timeoutMs))) return false;
  }
}

/** Keeps the store up to date with one run's steps. */
class Journal {
  /** Whether the run has left its key, so that its token must renew no lease. */
  hasParted = false;
  #changes = 0;
  #storedChanges = 0;
  /** @type {Map<string, number>} The steps whose results are not stored, with the change of each. */
  #unstored = new Map();
  /** @type {Map<string, Sent>} By the token that each would leave. */
  #sent = new Map();
  /** @type {Set<string>} The tokens that transactions are known to have committed. */
  #committed = new Set();
  /** @type {{ outcome: Promise<boolean>, since: number } | undefined} */
  #sending;
  /** @type {SaveSteps | undefined} Sent again as it is while nothing changes. */
  #latest;
  #refusals = 0;
  /** @type {Parting | undefined} */
  #parting;
  #engine;
  #reservation;

  /**
   * @param {Pick<Engine, 'backend' | 'records' | 'writer'>} engine
   * @param {Reservation} reservation
   * @param {Core} core
   */
  constructor(engine, reservation, core) {
    this.#engine = engine;
    this.#reservation = reservation;
    this.core = core;
  }

  get hasChanged() {
    return this.#changes > 0;
  }

  get owesResults() {
    return this.#unstored.size > 0;
  }

  /** @param {string} name */
  isUnstored(name) {
    return this.#unstored.has(name);
  }

  /** @param {string} [finished] The name of the step whose result is the change. */
  noteChange(finished) {
    this.#changes++;
    if (finished !== undefined) this.#unstored.set(finished, this.#changes);
  }

  /**
   * Stores the changes so far, however many attempts that takes.
   * @param {OnEnd} onEnd
   */
  store(onEnd) {
    const [reservation, changes] = [this.#reservation, this.#changes];
    // While the lease is live nobody took over, so a last write that misses has landed before.
    const attempt = async (/** @type {number} */ timeoutMs) =>
      (await this.#storeUpTo(changes, timeoutMs)) ||
      (this.#parting !== undefined && reservation.leaseEndsAt > this.#engine.backend.clock.now());
    return this.#engine.writer.saveSteps(reservation, this.owesResults, attempt, onEnd);
  }

  /** @type {(parting: Parting, onEnd: OnEnd) => ReturnType<Journal['store']>} */
  part(parting, onEnd) {
    this.#parting = parting;
    this.noteChange();
    return this.store(onEnd);
  }

  /** @type {(changes: number, timeoutMs: number) => Promise<boolean>} */
  async #storeUpTo(changes, timeoutMs) {
    while (this.#storedChanges < changes) {
      if (!(await (this.underWay ?? this.#send(timeoutMs)))) return this.#storedChanges >= changes;
    }
    return true;
  }

  /** The write that others wait for, since they would only race it. One that is overdue may be lost. */
  get underWay() {
    const { clock, timeoutMs } = this.#engine.backend;
    const sending = this.#sending;
    return sending && clock.now() - sending.since < timeoutMs ? sending.outcome : undefined;
  }

  /** @param {number} timeoutMs */
  #send(timeoutMs) {
    // After a microtask, so that steps which start side by side share a write.
    const outcome = Promise.resolve()
      .then(() => this.#write(timeoutMs))
      .finally(() => this.#sending?.outcome === outcome && (this.#sending = undefined));
    this.#sending = { outcome, since: this.#engine.backend.clock.now() };
    return outcome;
  }

  /**
   * A healthy store may never take a result, for its encoding or its size, and the step would then
   * run again. It is given up only if the store refuses it just after taking the journal without it.
   * @param {number} timeoutMs
   */
  async #write(timeoutMs) {
    const whole = () => this.#apply(timeoutMs, (token) => this.#wholeCall(token));
    const names = [...this.#unstored.keys()];
    try {
      const isOwner = await whole();
      this.#refusals = 0;
      return isOwner;
    } catch (error) {
      this.#refusals = names.length > 0 && isRefusal(error) ? this.#refusals + 1 : 0;
      if (this.#refusals < REFUSALS_TO_BLAME_RESULTS) throw error;
    }
    const withhold = (/** @type {Core} */ core) => {
      for (const name of names) if (this.isUnstored(name)) core.finish(name);
      return core;
    };
    const without = (/** @type {string} */ token) =>
      this.#callOf(withhold(this.core.draft()), token, {});
    if (!(await this.#apply(timeoutMs, without))) return false;
    return whole().catch((error) => {
      if (!isRefusal(error)) throw error;
      withhold(this.core);
      this.noteChange();
      return whole();
    });
  }

  /** @type {(timeoutMs: number, callFor: (token: string) => SaveSteps) => Promise<boolean>} */
  #apply(timeoutMs, callFor) {
    return asOwner(this.#reservation, timeoutMs, async (token) => {
      if (this.hasParted) return false;
      const call = { ...callFor(token), timeoutMs };
      const hasLanded = await this.#engine.backend.driver.saveSteps?.(call);
      if (hasLanded) this.adopt(call.nextToken);
      return hasLanded;
    });
  }

  /** @param {string} token */
  #wholeCall(token) {
    const [latest, changes] = [this.#latest, this.#changes];
    if (latest && this.#sent.get(latest.nextToken)?.changes === changes) return latest;
    return (this.#latest = this.#callOf(this.core, token, { changes }, this.#parting));
  }

  /**
   * The call with which a transaction finishes a step.
   * @param {string} name
   * @param {string | undefined} result
   * @param {string} token The run's, or one that `pathTo` leads to.
   */
  finishing(name, result, token) {
    const draft = this.core.draft();
    for (const earlier of this.pathTo(token)) {
      const theirs = this.#sent.get(earlier)?.draft;
      if (theirs) draft.merge(theirs);
    }
    draft.finish(name, result);
    return this.#callOf(draft, token, { draft, changes: this.#changes });
  }

  /**
   * @param {Core} core
   * @param {string} token
   * @param {Pick<Sent, 'changes' | 'draft'>} content
   * @param {Parting} [parting]
   * @returns {SaveSteps}
   */
  #callOf(core, token, content, parting) {
    const { backend, records } = this.#engine;
    const { request, leaseEndsAt } = this.#reservation;
    const [{ key }, now] = [records.ownerOf(this.#reservation), backend.clock.now()];
    const nextToken = partingToken(backend.clock.newToken(), parting?.isInterrupted === true);
    const leaseMs = parting ? 0 : Math.ceil(Math.max(backend.leaseMs, leaseEndsAt - now));
    const record = core.encode(records.format, key, parting?.status ?? 0);
    const isLast = parting !== undefined;
    this.#sent.set(nextToken, { from: token, leaseEndsAt: now + leaseMs, isLast, ...content });
    const { timeoutMs } = backend;
    return { key, token, nextToken, record, leaseMs, retainMs: request.ttlMs, timeoutMs };
  }

  /**
   * The writes of this run that must have landed, for the key to have `token`. Empty if that is the
   * run's token, an older one, or someone else's.
   * @param {string | undefined} token
   * @returns {string[]}
   */
  pathTo(token = '') {
    const sent = this.#sent.get(token);
    return sent ? [...this.pathTo(sent.from), token] : [];
  }

  /** @param {string | undefined} token One that the store has committed. */
  adopt(token) {
    const reservation = this.#reservation;
    for (const next of this.pathTo(token)) {
      const {
        leaseEndsAt,
        changes = 0,
        draft,
        isLast,
      } = /** @type {Sent} */ (this.#sent.get(next));
      for (const other of this.#sent.keys()) {
        if (other !== next && !this.pathTo(other).includes(next)) this.#sent.delete(other);
      }
      this.#sent.delete(next);
      reservation.token = next;
      if (isLast) this.hasParted = true;
      else reservation.leaseEndsAt = Math.max(reservation.leaseEndsAt, leaseEndsAt);
      if (draft) this.core.merge(draft);
      if (draft) this.#committed.add(next);
      this.#storedChanges = Math.max(this.#storedChanges, changes);
    }
    for (const [name, change] of this.#unstored) {
      if (change <= this.#storedChanges) this.#unstored.delete(name);
    }
  }

  /** @param {string} token That of a call which `finishing` gave. */
  hasCommitted(token) {
    return this.#committed.has(token);
  }

  /**
   * Whether a write of this run is why `token` no longer owns the key.
   * @param {string} token
   * @param {number | undefined} timeoutMs
   */
  async hasMovedOn(token, timeoutMs) {
    const { backend, records } = this.#engine;
    const { key, token: own } = records.ownerOf(this.#reservation);
    if (own === token && this.#sent.size > 0) {
      const held = await backend.driver.read({ key, timeoutMs });
      if (held && held.state !== 'completed') this.adopt(held.token);
    }
    return String(this.#reservation.token) !== token;
  }
}

module.exports = { Journal, asOwner, isInterrupted, partingToken };
