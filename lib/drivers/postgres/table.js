'use strict';

const { Batcher, SendAlone } = require('../batcher');
const { heldReservation, noEffect } = require('../contract');
const { rowLocked } = require('../sql/locks');
const { byKey, firstOfEachKey, timeoutOf } = require('../sql/table');
const { checkPostgres } = require('./check');
const errors = require('./errors');
const { isAmong, statements } = require('./sql');

/** @import { PostgresLikeClient } from '../../../index' */
/** @import { Call } from '../batcher' */
/** @import { Held, Keyed, Op, Owner, Timed } from '../contract' */
/** @import { Stored, Table } from '../sql/table' */
/** @import { Pool, Result } from './pool' */

/**
 * A row as text. `value` is null if the row has expired.
 * @typedef {{ key: string, state: string, token: string | null, value: string | null, metadata: string | null,
 *   seconds: string }} TextRow
 */

const SWEEP_BYTES = 16 << 20;
/** Postgres gives a value's size as compressed, and JSON often shrinks this much. */
const COMPRESSION = 4;
const LARGEST_INTEGER = 2 ** 31 - 1;

/**
 * @param {Call[]} calls
 * @param {string[]} fields
 */
const columns = (calls, fields) => fields.map((field) => calls.map(({ args }) => args[field]));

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

/** @type {(row: TextRow) => Stored} */
const storedOf = (row) => ({
  key: row.key,
  token: row.token,
  isRecovered: Boolean(row.metadata?.includes('recovered')),
  held: heldOf(row),
});

/**
 * The statements on one table. Each call shares its statement with the others of its turn.
 * @implements {Table}
 */
class PostgresTable {
  errors = errors;
  #name;
  /** @type {(call: Owner) => Promise<object | undefined>} */
  #forget;
  #client;
  #pool;

  /**
   * @param {PostgresLikeClient} client
   * @param {Pool | undefined} pool The same, if it is a pg Pool.
   * @param {string} name
   */
  constructor(client, pool, name) {
    this.#client = client;
    this.#pool = pool;
    this.sql = statements(name, pool !== undefined);

    this.#name = name;

    this.insert = this.#batched('reserve', (calls) => this.#insert(calls));
    this.read = this.#batched('read', (calls, largest) => this.#read(calls, largest));
    this.owner = this.#batched('read', (calls) => this.#owners(calls, this.sql.owners));
    this.unlocked = this.#batched('read', (calls) => this.#owners(calls, this.sql.unlockedOwners));
    this.takeOver = this.#batched('reserve', (calls) => this.#takeOver(calls));
    this.complete = this.#batched('complete', (calls) => this.#complete(calls));
    this.renew = this.#batched('renew', (calls) =>
      this.#update(calls, this.sql.renew, ['leaseMs']),
    );
    this.release = this.#batched('release', (calls) =>
      this.#update(calls, this.sql.release, ['restoring']),
    );
    this.#forget = this.#batched('forget', (calls) => this.#update(calls, this.sql.forget, []));

    /** @type {(call: Timed & { text: string, values: unknown[] }) => Promise<any[]>} Unbatched. */
    this.query = this.#batched('scan', (calls) => this.#queryAlone(calls), 1);
  }

  /** @type {Table['forget']} */
  async forget(call) {
    return Boolean(await this.#forget(call)) || this.#change(this.sql.forgetOne, call, call.token);
  }

  /** @type {Table['resolve']} */
  resolve({ from, receipt, record, ttlMs, ...call }) {
    return this.#change(this.sql.resolve, call, from, receipt, record, String(ttlMs));
  }

  /** @type {Table['replace']} */
  replace({ from, to, ...call }) {
    return this.#change(this.sql.replace, call, from, to);
  }

  /** @type {Table['scan']} */
  async scan({ after, limit, timeoutMs }) {
    return (await this.query({ text: this.sql.scan, values: [after, limit], timeoutMs })).map(
      storedOf,
    );
  }

  /** @type {Table['sweep']} */
  async sweep({ timeoutMs }, rows) {
    const [count] = await this.query({
      text: this.sql.sweep,
      values: [rows, SWEEP_BYTES],
      timeoutMs,
    });
    return { removed: Number(count.removed), found: Number(count.found) };
  }

  /** @type {Table['check']} */
  check({ timeoutMs }) {
    return checkPostgres(this.query, this.#name, timeoutMs);
  }

  /**
   * @param {string} text
   * @param {Keyed} call
   * @param {string[]} values After the key.
   */
  async #change(text, { key, timeoutMs }, ...values) {
    const [count] = await this.query({ text, values: [key, ...values], timeoutMs });
    if (count.changed === '0' && count.matched !== '0') throw rowLocked();
    return count.changed !== '0';
  }

  /**
   * @param {Op} op
   * @param {(calls: Call[], largest: number | undefined) => Promise<unknown[]>} send
   * @param {number} [maxCalls]
   */
  #batched(op, send, maxCalls) {
    const whenReady = this.#pool?.whenReady;
    const batcher = new Batcher({ send, whenReady, isCallFault: errors.isRowFault, maxCalls });
    return (/** @type {Timed} */ call) => batcher.add(op, call);
  }

  /**
   * @param {Call[]} calls
   * @param {string} text
   * @param {unknown[]} values
   * @returns {Promise<Result>}
   */
  async #execute(calls, text, values) {
    const timeoutMs = timeoutOf(calls);
    try {
      return await (this.#pool?.query(text, values, timeoutMs) ?? this.#client.query(text, values));
    } catch (error) {
      throw errors.hadNoEffect(error) ? noEffect(error) : error;
    }
  }

  /** @param {Call[]} calls */
  async #queryAlone(calls) {
    const { text, values } = calls[0].args;
    return [(await this.#execute(calls, text, values)).rows];
  }

  /** @param {Call[]} calls */
  async #insert(calls) {
    if (calls.length === 1) {
      const { key, token, record, leaseMs, retainMs } = calls[0].args;
      const cells = [JSON.stringify(record), JSON.stringify({ retainMs }), leaseMs + retainMs];
      const { rowCount } = await this.#execute(calls, this.sql.insertOne, [key, token, ...cells]);
      return [rowCount === 1];
    }
    const values = columns(firstOfEachKey(calls), [
      'key',
      'token',
      'record',
      'leaseMs',
      'retainMs',
    ]);
    const { rows } = await this.#execute(calls, this.sql.insert, values);
    const inserted = new Set(rows.map(({ key }) => key));
    return calls.map(({ args }) => inserted.delete(args.key));
  }

  /**
   * @param {Call[]} calls
   * @param {string} text
   * @param {unknown[]} moreValues
   */
  async #byKey(calls, text, moreValues) {
    const { rows } = await this.#execute(calls, text, [...columns(calls, ['key']), ...moreValues]);
    return byKey(calls, rows);
  }

  /**
   * @param {Call[]} calls
   * @param {string} text
   */
  async #owners(calls, text) {
    const rows = await this.#byKey(calls, text, []);
    // An adapter on a transaction's own connection sees what has yet to commit.
    return rows.map((row) => row && { ...row, isUncommitted: isAmong(row.saved, row.token) });
  }

  /**
   * @param {Call[]} calls
   * @param {number | undefined} largest
   */
  async #read(calls, largest) {
    const limit = largest === undefined ? LARGEST_INTEGER : Math.ceil(largest / COMPRESSION);
    const rows = await this.#byKey(calls, this.sql.read, [limit]);
    const isLeftOut = (/** @type {any} */ row) => row?.bytes > limit && row.seconds > 0;
    return rows.map((row) =>
      isLeftOut(row) ? new SendAlone(row.bytes * COMPRESSION) : row && storedOf(row),
    );
  }

  /** @param {Call[]} calls */
  async #takeOver(calls) {
    const firsts = firstOfEachKey(calls);
    const fields = ['record', 'leaseMs', 'retainMs', 'replacing'];
    const rows = await this.#update(firsts, this.sql.takeOver, fields);
    const taken = rows.map((row) => row && { isRecovered: row.recovered !== null });
    return calls.map((call) => taken[firsts.indexOf(call)]);
  }

  /** @param {Call[]} calls */
  async #complete(calls) {
    const fields = ['receipt', 'record', 'ttlMs'];
    if (calls.length > 1) return this.#update(calls, this.sql.complete, fields);
    const values = columns(calls, ['key', 'token', ...fields]).flat();
    const result = await this.#execute(calls, this.sql.completeOne, values);
    return [result.rowCount === 1 ? result : undefined];
  }

  /**
   * Gives for each call the row that it returned, if any.
   * @param {Call[]} calls
   * @param {string} text
   * @param {string[]} fields After the key and the token.
   */
  async #update(calls, text, fields) {
    const { rows } = await this.#execute(calls, text, columns(calls, ['key', 'token', ...fields]));
    /** @type {any[]} */
    const replies = calls.map(() => undefined);
    for (const row of rows) replies[row.at - 1] = row;
    return replies;
  }
}

module.exports = { PostgresTable };
