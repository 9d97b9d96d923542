'use strict';

// The life of a key where transactions can lock its row: on Postgres, MySQL and MongoDB alike.

const { failure } = require('../../base/errors');
const { BLANK_RESERVATION } = require('../../base/format');
const { hadNoEffect, noEffect, withUnknownEffect } = require('../contract');
const { forgetWhatIsRead } = require('../forget');
const { keysInOrder, pagesOf } = require('../listing');
const { DEFAULT_PATIENCE_MS, retryWhileLocked } = require('../retry');
const { isRowLocked, lockPolicy, rowLocked } = require('./locks');

/** @import { Layout } from '../../base/format' */
/** @import { Driver, Held, Keyed, Listing, Owner, Replace, Reserve, Reserved, SaveSteps, Timed } from '../contract' */
/** @import { OwnPool } from './pool' */
/** @import { Stored, Table } from './table' */
/** @typedef {{ table: string, hashKeys?: boolean, maxConnections?: number }} SqlOptions */
/** @typedef {{ mayHaveLanded: boolean }} Doubt Whether a write has yet to be settled by a read. */

const MAX_STEPS = 16;
const SWEEP_ROWS = 1000;
/** Far fewer than a server can pass, so that a scan is well within its deadline. */
const SCANNED_ROWS_PER_MS = 20;
const MOST_SCANNED_ROWS = 100_000;
/** Long enough for another process's batch or sweep, which also lock rows. */
const LONGEST_TAKEOVER_WAIT_MS = 500;
const LONGEST_STREAK = 4;

/** @type {Reserved} */
const NEWLY_RESERVED = { state: 'reserved', recovered: false };
/** @type {Held} A row that a transaction has locked is in flight, whatever its lease says. */
const LOCKED = { state: 'in_flight', record: BLANK_RESERVATION };

class SqlDriver {
  hasReceipts = true;
  needsSweeping = true;
  /** Above 0 if most recent keys had a row. Retries come in bursts, and need no insert. */
  #heldStreak = 0;
  #table;
  #policy;

  /**
   * @param {Table} table
   * @param {SqlOptions} options
   * @param {OwnPool<any>} [pool]
   */
  constructor(table, { table: name, hashKeys }, pool) {
    this.keepConnected = () => pool?.keepConnected();
    this.close = async () => pool?.close();
    this.#table = table;
    this.#policy = lockPolicy(table.errors.isConflict);
    /** @type {Layout} */
    this.layout = {
      // One table has several spellings, and a seal must hold under each.
      table: name.slice(name.indexOf('.') + 1).toLowerCase(),
      naming: hashKeys ? 'hashed' : 'indexed',
    };
    const keys = keysInOrder(
      (call) => this.#untilUnlocked(() => table.scan(call), call.timeoutMs),
      (timeoutMs) => Math.min(Math.ceil(timeoutMs * SCANNED_ROWS_PER_MS), MOST_SCANNED_ROWS),
    );
    /** @type {Listing} */
    this.listing = {
      pages: pagesOf(keys, (call) => this.read(call), true),
      replace: (call) => this.#replace(call),
    };
  }

  /**
   * @template T
   * @param {() => Promise<T>} attempt
   * @param {number | undefined} timeoutMs
   */
  #untilUnlocked(attempt, timeoutMs) {
    return retryWhileLocked(attempt, this.#policy, timeoutMs);
  }

  /** @type {Driver['reserve']} */
  reserve(call) {
    const patienceMs = Math.min((call.timeoutMs ?? Infinity) / 4, LONGEST_TAKEOVER_WAIT_MS);
    const doubt = { mayHaveLanded: false };
    const attempt = () =>
      this.#tryToReserve(call, doubt).catch((error) => {
        doubt.mayHaveLanded ||= !hadNoEffect(error);
        throw error;
      });
    return attempt().catch(async (first) => {
      try {
        if (!this.#policy.isLocked(first)) throw first;
        return await this.#untilUnlocked(attempt, isRowLocked(first) ? patienceMs : call.timeoutMs);
      } catch (error) {
        if (doubt.mayHaveLanded) throw withUnknownEffect(error);
        if (isRowLocked(error)) return LOCKED;
        throw error;
      }
    });
  }

  /**
   * Inserts and reads by turns until the key is settled. One statement that did both would take
   * longer to plan than either takes to run.
   * @param {Reserve} call
   * @param {Doubt} doubt
   * @returns {Promise<Reserved | Held>}
   */
  async #tryToReserve(call, doubt) {
    const table = this.#table;
    let mayBeNew = this.#heldStreak <= 0 && call.replacing === undefined;
    for (let step = 0; step < MAX_STEPS; step++, mayBeNew = true) {
      let isBeingInserted = false;
      try {
        if (mayBeNew && (await table.insert(call))) return this.#counted(NEWLY_RESERVED, -1);
        // A database that only counts a batch's rows cannot say whose went in.
        doubt.mayHaveLanded ||= mayBeNew;
      } catch (error) {
        if (!table.errors.isBeingInserted?.(error)) throw error;
        isBeingInserted = true;
      }
      const row = await table.read(call);
      doubt.mayHaveLanded = false;
      const reply = row && (await this.#reserveOver(row, call));
      if (reply) return this.#counted(reply, 1);
      if (isBeingInserted) return LOCKED;
    }
    throw noEffect(failure('a row kept changing under this call', 'CONTENDED'));
  }

  /**
   * @param {Reserved | Held} reply
   * @param {1 | -1} wasHeld
   */
  #counted(reply, wasHeld) {
    const streak = this.#heldStreak + wasHeld;
    if (Math.abs(streak) <= LONGEST_STREAK) this.#heldStreak = streak;
    return reply;
  }

  /**
   * Null if the row has gone since it was read.
   * @param {Stored} row
   * @param {Reserve} call
   * @returns {Promise<Reserved | Held | null>}
   */
  async #reserveOver(row, call) {
    const { held } = row;
    // A client that sends a statement twice finds its own reservation.
    if (held && row.token === call.token) {
      return { state: 'reserved', recovered: row.isRecovered };
    }
    if (held && !(held.state === 'abandoned' && held.token === call.replacing)) {
      return this.#inFlightIfLocked(held, call);
    }
    const taken = await this.#table.takeOver(call);
    // If it has only changed, the next attempt reads what it holds now.
    if (!taken) throw rowLocked();
    return { state: 'reserved', recovered: taken.isRecovered };
  }

  /**
   * The owner's transaction may be about to commit, so its key is not abandoned. Null if the row has
   * gone since it was read.
   * @param {Held} held
   * @param {Keyed} call
   * @returns {Promise<Held | null>}
   */
  async #inFlightIfLocked(held, { key, timeoutMs }) {
    if (held.state !== 'abandoned') return held;
    // A role or a replica that may only read cannot ask.
    const cannotAsk = (/** @type {unknown} */ error) =>
      this.#table.errors.isRejection(error) || Promise.reject(error);
    const isFree = await this.#table.unlocked({ key, timeoutMs }).catch(cannotAsk);
    // Under another token, its transaction has committed since it was read.
    if (isFree === true || isFree?.token === held.token) return held;
    // That statement gives nothing for a deleted row either.
    if (!(await this.#table.owner({ key, timeoutMs }))) return null;
    return { ...held, state: 'in_flight', remainingMs: 0 };
  }

  /** @type {Driver['complete']} */
  complete(call) {
    return this.#asOwner(this.#table.complete, call);
  }

  /** @type {Required<Driver>['saveSteps']} */
  saveSteps(call) {
    if (!call.ifAbandoned) return this.#asOwner(this.#table.saveSteps, call);
    return this.#untilUnlocked(() => this.#takeOverSteps(call), call.timeoutMs).catch((error) =>
      Promise.reject(withUnknownEffect(error)),
    );
  }

  /** @param {SaveSteps} call After a miss it looks, since an earlier copy of the write may have landed. */
  async #takeOverSteps(call) {
    const { key, nextToken, timeoutMs } = call;
    // A row that is locked is not abandoned. A batch that was cut short may have met another's lock.
    const isTaken = await this.#table
      .saveSteps(call)
      .catch((error) => (isRowLocked(error) && hadNoEffect(error) ? false : Promise.reject(error)));
    return Boolean(isTaken) || (await this.#table.owner({ key, timeoutMs }))?.token === nextToken;
  }

  /** @type {Driver['release']} */
  release(call) {
    return this.#asOwner(this.#table.release, call);
  }

  /** @type {Driver['renew']} */
  renew(call) {
    return this.#asOwner(this.#table.renew, call);
  }

  /**
   * A write that changed nothing skipped a locked row if its token still owns that row.
   * @template {Owner & { receipt?: string, nextToken?: string }} Write
   * @param {(call: Write) => Promise<unknown>} write
   * @param {Write} call
   */
  #asOwner(write, call) {
    const attempt = async () => {
      if (await write(call)) return true;
      const { key, token, nextToken, receipt = nextToken, timeoutMs } = call;
      const row = await this.#table.owner({ key, timeoutMs });
      if (row?.state === 'in_flight' && row.token === token) throw rowLocked();
      return receipt !== undefined && row?.token === receipt;
    };
    return this.#untilUnlocked(attempt, call.timeoutMs);
  }

  /** @type {Driver['read']} */
  async read(call) {
    const row = await this.#untilUnlocked(() => this.#table.read(call), call.timeoutMs);
    return row?.held ? this.#inFlightIfLocked(row.held, call) : null;
  }

  /** @type {Driver['forget']} */
  forget(call) {
    return forgetWhatIsRead(this, call, ({ key, timeoutMs = DEFAULT_PATIENCE_MS }, token) =>
      // That leaves time to report a lock.
      this.#untilUnlocked(() => this.#table.forget({ key, token, timeoutMs }), timeoutMs / 2),
    );
  }

  /** @type {Required<Driver>['resolve']} */
  resolve(call) {
    return this.#untilUnlocked(() => this.#table.resolve(call), call.timeoutMs);
  }

  /**
   * A record that stays locked or grows too large counts as changed, and does not end the resealing.
   * @param {Replace} call
   */
  #replace(call) {
    const patienceMs = (call.timeoutMs ?? DEFAULT_PATIENCE_MS) / 4;
    return this.#untilUnlocked(() => this.#table.replace(call), patienceMs).catch((error) =>
      this.#policy.isLocked(error) || this.#table.errors.isValueRefused(error)
        ? false
        : Promise.reject(error),
    );
  }

  /** @param {Timed} call */
  check(call) {
    return this.#table.check(call);
  }

  /** @param {Timed} call */
  async sweep(call) {
    const { removed, found } = await this.#untilUnlocked(
      () => this.#table.sweep(call, SWEEP_ROWS),
      call.timeoutMs,
    );
    return { removed, hasMore: removed > 0 && (found > removed || found === SWEEP_ROWS) };
  }
}

module.exports = { SqlDriver };
