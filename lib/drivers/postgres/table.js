'use strict';

const { SendAlone } = require('../batcher');
const { heldReservation, noEffect } = require('../contract');
const { rowLocked } = require('../sql/locks');
const { batched, byKey, firstOfEachKey, qualified, timeoutOf } = require('../sql/table');
const { checkPostgres } = require('./check');
const errors = require('./errors');
const { SURVEY, statements } = require('./sql');

/** @import { Call } from '../batcher' */
/** @import { Held, Keyed, Op, Owner, Timed } from '../contract' */
/** @import { Stored, Table } from '../sql/table' */
/** @import { Connections, Query, Result } from './connections' */
/** @import { Statements } from './sql' */
/** @typedef {keyof Statements} Name */

/**
 * A row as text. `value` is null if the row has expired.
 * @typedef {{ key: string, state: string, token: string | null, value: string | null, metadata: string | null,
 *   seconds: string }} TextRow
 */

const SWEEP_BYTES = 16 << 20;
/** Postgres gives a value's size as compressed, and JSON often shrinks this much. */
const COMPRESSION = 4;
const NO_SUCH_TABLE = '42P01';
const LARGEST_VALUE = 2 ** 30;

/**
 * @param {Call[]} calls
 * @param {string[]} fields
 */
const columns = (calls, fields) => fields.map((field) => calls.map(({ args }) => args[field]));

const hasChanged = (/** @type {Result} */ { rows, rowCount }) =>
  rowCount === 1 || rows.length === 1;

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
  #unqualified;
  #connections;

  /**
   * @param {Connections} connections
   * @param {string} name
   */
  constructor(connections, name) {
    this.#connections = connections;
    this.#name = name;
    this.#unqualified = statements(name, connections.pool !== undefined);

    this.insert = this.#batched('reserve', (calls) => this.#insert(calls));
    this.read = this.#batched('read', (calls, largest) => this.#read(calls, largest));
    this.owner = this.#batched('complete', (calls) => this.#byKey(calls, 'owners'));
    this.unlocked = this.#batched('complete', (calls) => this.#byKey(calls, 'unlockedOwners'));
    this.takeOver = this.#batched('reserve', (calls) => this.#takeOver(calls));
    this.complete = this.#batched('complete', (calls) => this.#complete(calls));
    this.saveSteps = this.#batched('saveSteps', (calls) => this.#saveSteps(calls));
    this.renew = this.#batched('renew', (calls) => this.#update(calls, 'renew', ['leaseMs']));
    this.release = this.#batched('release', (calls) =>
      this.#update(calls, 'release', ['restoring']),
    );
    this.#forget = this.#batched('forget', (calls) => this.#update(calls, 'forget', []));

    /** @type {(call: Timed & { text: string, values: unknown[] }) => Promise<any[]>} Unbatched. */
    this.query = this.#batched('scan', (calls) => this.#queryAlone(calls), 1);
  }

  get sql() {
    return this.#connections.tables.get(this.#name) ?? this.#unqualified;
  }

  /** @type {Table['forget']} */
  async forget(call) {
    return Boolean(await this.#forget(call)) || this.#change('forgetOne', call, call.token);
  }

  /** @type {Table['resolve']} */
  resolve({ from, receipt, record, ttlMs, ...call }) {
    return this.#change('resolve', call, from, receipt, record, String(ttlMs));
  }

  /** @type {Table['replace']} */
  replace({ from, to, ...call }) {
    return this.#change('replace', call, from, to);
  }

  /** @type {Table['scan']} */
  async scan({ after, limit, window, timeoutMs }) {
    const [text, ...more] = window ? ['scanReservations', window] : ['scan'];
    const rows = await this.query({ text, values: [after, limit, ...more], timeoutMs });
    return rows.map(({ key }) => key);
  }

  /** @type {Table['sweep']} */
  async sweep({ timeoutMs }, rows) {
    const [count] = await this.query({
      text: 'sweep',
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
    return batched(this.#connections.pool, op, { send, isCallFault: errors.isRowFault, maxCalls });
  }

  /**
   * @param {Call[]} calls
   * @param {string} text The name of a statement, or SQL.
   * @param {unknown[]} values
   * @returns {Promise<Result>}
   */
  async #execute(calls, text, values) {
    const { tables } = this.#connections;
    const send = (/** @type {Query} */ query) =>
      query(this.sql[/** @type {Name} */ (text)] ?? text, values, text.endsWith('One'));
    try {
      return await this.#connections.use(timeoutOf(calls), (query) =>
        tables.has(this.#name) ? send(query) : this.#survey(query).then(() => send(query)),
      );
    } catch (/** @type {any} */ error) {
      if (error?.code === NO_SUCH_TABLE) tables.delete(this.#name);
      if (errors.isSerializationFailure(error)) this.#connections.isStrict = true;
      throw errors.hadNoEffect(error) ? noEffect(error) : error;
    }
  }

  /**
   * Finds the table's schema, so that a `search_path` that the app sets later changes nothing.
   * @param {Query} query
   */
  async #survey(query) {
    const [{ level, schema }] = (await query(SURVEY, [this.#name])).rows;
    this.#connections.isStrict ||= /^(repeatable|serializable)/.test(level);
    const { pool, tables } = this.#connections;
    const name = qualified(this.#name, schema, '"');
    if (schema !== null) tables.set(this.#name, statements(name, pool !== undefined));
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
      const result = await this.#execute(calls, 'insertOne', [key, token, ...cells]);
      return [hasChanged(result)];
    }
    const values = columns(firstOfEachKey(calls), [
      'key',
      'token',
      'record',
      'leaseMs',
      'retainMs',
    ]);
    const { rows } = await this.#execute(calls, 'insert', values);
    const inserted = new Set(rows.map(({ key }) => key));
    return calls.map(({ args }) => inserted.delete(args.key));
  }

  /**
   * @param {Call[]} calls
   * @param {string} text
   * @param {unknown[]} moreValues
   */
  async #byKey(calls, text, ...moreValues) {
    const { rows } = await this.#execute(calls, text, [...columns(calls, ['key']), ...moreValues]);
    return byKey(calls, rows);
  }

  /**
   * @param {Call[]} calls
   * @param {number | undefined} largest
   */
  async #read(calls, largest = LARGEST_VALUE) {
    const stored = largest === LARGEST_VALUE ? largest : Math.ceil(largest / COMPRESSION);
    const rows = await this.#byKey(calls, 'read', stored, largest + 1);
    return rows.map((row) => {
      const isLeftOut = row?.seconds > 0 && (row.bytes > stored || row.value?.length > largest);
      return isLeftOut
        ? new SendAlone(Math.max(row.bytes, largest) * COMPRESSION)
        : row && storedOf(row);
    });
  }

  /** @param {Call[]} calls */
  async #takeOver(calls) {
    const firsts = firstOfEachKey(calls);
    const fields = ['record', 'leaseMs', 'retainMs', 'replacing'];
    const rows = await this.#update(firsts, 'takeOver', fields);
    const taken = rows.map((row) => row && { isRecovered: row.recovered !== null });
    return calls.map((call) => taken[firsts.indexOf(call)]);
  }

  /** @param {Call[]} calls */
  async #complete(calls) {
    const fields = ['receipt', 'record', 'ttlMs'];
    if (calls.length > 1) return this.#update(calls, 'complete', fields);
    const values = ['key', 'token', ...fields].map((field) => calls[0].args[field]);
    return [hasChanged(await this.#execute(calls, 'completeOne', values))];
  }

  /** @param {Call[]} calls */
  async #saveSteps(calls) {
    const fields = ['nextToken', 'record', 'leaseMs', 'retainMs'];
    if (calls.length > 1 || calls[0].args.ifAbandoned) {
      return this.#update(calls, 'saveSteps', [...fields, 'ifAbandoned']);
    }
    const values = ['key', 'token', ...fields].map((field) => calls[0].args[field]);
    return [hasChanged(await this.#execute(calls, 'saveStepsOne', values))];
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
