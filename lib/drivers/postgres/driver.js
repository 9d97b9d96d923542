'use strict';

const { failure } = require('../../base/errors');
const { warn } = require('../../base/events');
const { BLANK_RESERVATION } = require('../../base/format');
const { surviveErrorEvents } = require('../client-errors');
const { heldReservation, noEffect } = require('../contract');
const { forgetWhatIsRead } = require('../forget');
const { pagesByScan } = require('../listing');
const { DEFAULT_PATIENCE_MS, retryWhileLocked } = require('../retry');
const { checkPostgres } = require('./check');
const {
  LOCK_POLICY,
  isLockTimeout,
  isLocked,
  isRejection,
  isValueRefused,
  rowLocked,
} = require('./errors');
const { sharedPoolOf } = require('./shared-pool');
const { Table } = require('./table');
const { PostgresTransactions } = require('./transactions');

/** @import { PostgresLikeClient } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Driver, Held, Keyed, Listing, Owner, Reserve, Reserved, Timed } from '../contract' */
/** @import { TextRow } from './table' */

const MAX_STEPS = 16;
const SWEEP_ROWS = 1000;
const SWEEP_BYTES = 16 << 20;
/** Long enough for another process's batch or sweep, which also lock rows. */
const LONGEST_TAKEOVER_WAIT_MS = 500;
const LONGEST_STREAK = 4;

/** @type {Reserved} */
const NEWLY_RESERVED = { state: 'reserved', recovered: false };
/** @type {Held} A row that a transaction has locked is in flight, whatever its lease says. */
const LOCKED = { state: 'in_flight', record: BLANK_RESERVATION };

/**
 * Null if the row has expired.
 * @param {TextRow} row
 * @returns {Held | null}
 */
function heldOf(row) {
  const remainingMs = Math.ceil(Number(row.seconds) * 1000);
  if (remainingMs <= 0) return null;
  const { state } = row;
  const token = /** @type {string} */ (row.token);
  const [value, metadata] = [JSON.parse(row.value ?? 'null'), JSON.parse(row.metadata ?? 'null')];
  const isOurs = token !== null && row.value !== null;
  const record = isOurs ? String(value) : JSON.stringify({ state, value, metadata });
  if (state === 'completed') return { state, record, remainingMs, receipt: token };
  return heldReservation(record, token, metadata?.retainMs ?? 0, remainingMs);
}

/** @param {object} client */
function warnOfLoneClient(client) {
  if (!('connectionParameters' in client)) return;
  const message =
    'PostgresAdapter was given one pg Client, so its records join any transaction that is open ' +
    'on it, and a ROLLBACK lets their keys run again. Give it a Pool, or a Client of its own.';
  warn('IDEMPOTENCY_SHARED_CONNECTION', message);
}

/** @implements {Driver} */
class PostgresDriver {
  kind = 'postgres';
  hasReceipts = true;
  mayHoldLegacyRecords = true;
  needsSweeping = true;
  isValueRefused = isValueRefused;
  /** Above 0 if most recent keys had a row. Retries come in bursts, and need no insert. */
  #heldStreak = 0;
  #table;
  #name;

  /**
   * @param {PostgresLikeClient} client
   * @param {{ table: string, hashKeys: boolean }} options
   */
  constructor(client, { table: name, hashKeys }) {
    /** @type {Layout} */
    this.layout = {
      // One table has several spellings, and a seal must hold under each.
      table: name.slice(name.indexOf('.') + 1).toLowerCase(),
      naming: hashKeys ? 'hashed' : 'indexed',
    };
    const pool = sharedPoolOf(client);
    const table = (this.#table = new Table(client, pool, name));
    this.#name = name;
    /** @type {Listing} */
    this.listing = {
      pages: pagesByScan((call) => this.#scan(call)),
      // A record that stays locked counts as changed meanwhile, and does not end the resealing.
      replace: ({ from, to, timeoutMs = DEFAULT_PATIENCE_MS, key }) =>
        this.#change(table.sql.replace, { key, timeoutMs: timeoutMs / 4 }, from, to).catch(
          (error) => (isLocked(error) ? false : Promise.reject(error)),
        ),
    };
    this.transactions = new PostgresTransactions(table, pool);
    warnOfLoneClient(client);
    surviveErrorEvents(client);
  }

  /** @type {Driver['reserve']} */
  reserve(call) {
    const patienceMs = Math.min((call.timeoutMs ?? Infinity) / 4, LONGEST_TAKEOVER_WAIT_MS);
    return this.#tryToReserve(call).catch((first) => {
      if (!isLocked(first)) throw first;
      const waitMs = first.code === 'ROW_LOCKED' ? patienceMs : call.timeoutMs;
      return retryWhileLocked(() => this.#tryToReserve(call), LOCK_POLICY, waitMs).catch((error) =>
        error?.code === 'ROW_LOCKED' ? LOCKED : Promise.reject(error),
      );
    });
  }

  /**
   * Inserts and reads by turns until the key is settled. One statement that did both would take
   * longer to plan than either takes to run.
   * @param {Reserve} call
   * @returns {Promise<Reserved | Held>}
   */
  async #tryToReserve(call) {
    const table = this.#table;
    let mayBeNew = this.#heldStreak <= 0 && call.replacing === undefined;
    for (let step = 0; step < MAX_STEPS; step++, mayBeNew = true) {
      let isBeingInserted = false;
      try {
        if (mayBeNew && (await table.insert(call))) return this.#counted(NEWLY_RESERVED, -1);
      } catch (error) {
        if (!isLockTimeout(error)) throw error;
        isBeingInserted = true;
      }
      const row = await table.read(call);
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
   * @param {TextRow} row
   * @param {Reserve} call
   * @returns {Promise<Reserved | Held | null>}
   */
  async #reserveOver(row, call) {
    const held = heldOf(row);
    // A client that sends a statement twice finds its own reservation.
    if (held && row.token === call.token) {
      return { state: 'reserved', recovered: Boolean(row.metadata?.includes('recovered')) };
    }
    if (held && !(held.state === 'abandoned' && held.token === call.replacing)) {
      return this.#inFlightIfLocked(held, call);
    }
    const taken = await this.#table.takeOver(call);
    // If it has only changed, the next attempt reads what it holds now.
    if (!taken) throw rowLocked();
    return { state: 'reserved', recovered: taken.recovered !== null };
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
    const cannotAsk = (/** @type {unknown} */ error) => isRejection(error) || Promise.reject(error);
    const isFree = await this.#table.unlocked({ key, timeoutMs }).catch(cannotAsk);
    if (isFree) return held;
    // That statement gives nothing for a deleted row either.
    if (!(await this.#table.owner({ key, timeoutMs }))) return null;
    return { state: 'in_flight', record: held.record, remainingMs: 0 };
  }

  /** @type {Driver['complete']} */
  complete(call) {
    return this.#asOwner(this.#table.complete, call);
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
   * @template {Owner & { receipt?: string }} Write
   * @param {(call: Write) => Promise<object | undefined>} write
   * @param {Write} call
   */
  #asOwner(write, call) {
    const attempt = async () => {
      if (await write(call)) return true;
      const { key, token, receipt, timeoutMs } = call;
      const row = await this.#table.owner({ key, timeoutMs });
      if (row?.state === 'in_flight' && row.token === token) throw rowLocked();
      return receipt !== undefined && row?.token === receipt;
    };
    return retryWhileLocked(attempt, LOCK_POLICY, call.timeoutMs);
  }

  /** @type {Driver['read']} */
  async read(call) {
    const row = await retryWhileLocked(() => this.#table.read(call), LOCK_POLICY, call.timeoutMs);
    const held = row && heldOf(row);
    return held ? this.#inFlightIfLocked(held, call) : null;
  }

  /** @type {Driver['forget']} */
  forget(call) {
    return forgetWhatIsRead(this, call, async ({ key, timeoutMs = DEFAULT_PATIENCE_MS }, token) => {
      if (await this.#table.forget({ key, token, timeoutMs })) return true;
      // By itself it waits for a lock, and leaves time to report one.
      return this.#change(this.#table.sql.forgetOne, { key, timeoutMs: timeoutMs / 2 }, token);
    });
  }

  /** @type {Required<Driver>['resolve']} */
  resolve({ from, receipt, record, ttlMs, ...call }) {
    return this.#change(this.#table.sql.resolve, call, from, receipt, record, String(ttlMs));
  }

  /** @param {Timed & { after: string, limit: number }} call */
  async #scan({ after, limit, timeoutMs }) {
    const query = { text: this.#table.sql.scan, values: [after, limit], timeoutMs };
    const rowOf = async (/** @type {TextRow} */ row) => {
      const { key } = row;
      const found = /** @type {Held} */ (heldOf(row));
      const held = await this.#inFlightIfLocked(found, { key, timeoutMs });
      return held ? [{ key, ...held }] : [];
    };
    // An empty page ends the walk, so one whose rows have all gone is read again.
    for (;;) {
      const found = await this.#table.query(query);
      const rows = (await Promise.all(found.map(rowOf))).flat();
      if (rows.length > 0 || found.length === 0) return rows;
    }
  }

  /** @param {Timed} call */
  check({ timeoutMs }) {
    return checkPostgres(this.#table, this.#name, timeoutMs);
  }

  /**
   * @param {string} text
   * @param {Keyed} call
   * @param {string[]} values After the key.
   */
  #change(text, { key, timeoutMs }, ...values) {
    const attempt = async () => {
      const [count] = await this.#table.query({ text, values: [key, ...values], timeoutMs });
      if (count.changed === '0' && count.matched !== '0') throw rowLocked();
      return count.changed !== '0';
    };
    return retryWhileLocked(attempt, LOCK_POLICY, timeoutMs);
  }

  /** @param {Timed} call */
  async sweep({ timeoutMs }) {
    const query = { text: this.#table.sql.sweep, values: [SWEEP_ROWS, SWEEP_BYTES], timeoutMs };
    const [count] = await retryWhileLocked(() => this.#table.query(query), LOCK_POLICY, timeoutMs);
    const [removed, found] = [Number(count.removed), Number(count.found)];
    return { removed, hasMore: removed > 0 && (found > removed || found === SWEEP_ROWS) };
  }
}

module.exports = { PostgresDriver };
