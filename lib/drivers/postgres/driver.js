'use strict';

const { failure } = require('../../base/errors');
const { checkArgument, checkOptions, is, rule, withMethods } = require('../../base/options');
const { Batcher } = require('../batcher');
const { BuiltInAdapter } = require('../../api/built-in-adapter');
const { surviveErrorEvents } = require('../client-errors');
const { heldReservation, pagesByKey } = require('../contract');
const { schemaSql, statements } = require('./sql');

/** @import { PostgresAdapterOptions, PostgresLikeClient } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Complete, Driver, Held, Op, Release, Renew, Reserve, Reserved } from '../contract' */
/** @typedef {'insertNew' | 'read' | 'insertOverExpired'} Step */

const DEFAULT_TABLE = 'idempotency_keys';
const ATTEMPTS = 8;
const MAX_STEPS = 16;
const TABLE_NAME = rule(
  'an SQL identifier, with or without a schema',
  (value) => typeof value === 'string' && /^[A-Za-z_]\w*(\.[A-Za-z_]\w*)?$/.test(value),
);

/** SQLSTATE classes that one row can cause: its data, a constraint, a limit, a trigger. */
const isRowFault = (/** @type {any} */ error) => /^(22|23|54|P0)...$/.test(error?.code);

/** Postgres rolled the statement back, as it may at a strict isolation level. */
const isTransient = (/** @type {any} */ error) => ['40001', '40P01'].includes(error?.code);

/**
 * @param {any} row
 * @returns {Held}
 */
function heldOf(row) {
  const { state, token } = row;
  const [value, metadata] = [JSON.parse(row.value), JSON.parse(row.metadata)];
  const remainingMs = Math.ceil(row.seconds * 1000);
  const isOurs = token !== null && row.value !== null;
  const record = isOurs ? String(value) : JSON.stringify({ state, value, metadata });
  if (state === 'completed') return { state, record, remainingMs, receipt: token };
  return heldReservation(record, token, metadata?.retainMs ?? 0, remainingMs);
}

/**
 * Sends the calls together, and then one by one if any single row could have been the cause.
 * @template {Op} Call
 * @param {Call[]} ops
 * @param {(ops: Call[]) => Promise<unknown[]>} send
 */
function isolatingFaults(ops, send) {
  return send(ops).catch((error) => {
    if (ops.length === 1 || !(isRowFault(error) || isTransient(error))) throw error;
    return ops.map(async (op) => (await send([op]))[0]);
  });
}

/**
 * @template {Op} Call
 * @param {(ops: Call[]) => Promise<unknown[]>} send
 * @returns {Batcher<Call>}
 */
const batched = (send) => new Batcher((/** @type {Call[]} */ ops) => isolatingFaults(ops, send));

/**
 * @template {Op} Call
 * @param {Call[]} ops
 * @param {Array<keyof Call>} fields
 */
const columns = (ops, fields) => fields.map((field) => ops.map((op) => op[field]));

/** @implements {Driver} */
class PostgresDriver {
  hasReceipts = true;
  holdsTenantRecords = true;
  sweepBatch = 1000;
  /** Retries come in bursts, so a batch starts with the step that settled most of the last one. */
  #expectsHeld = false;
  #reserves = batched((/** @type {Reserve[]} */ ops) =>
    this.#reserve(ops, this.#expectsHeld ? 'read' : 'insertNew', 0),
  );
  #completes = batched((/** @type {Complete[]} */ ops) =>
    this.#asOwners(ops, ['key', 'token', 'receipt', 'record', 'ttlMs']),
  );
  #renewals = batched((/** @type {Renew[]} */ ops) =>
    this.#asOwners(ops, ['key', 'token', 'leaseMs']),
  );
  #releases = batched((/** @type {Release[]} */ ops) => this.#asOwners(ops, ['key', 'token']));

  /**
   * @param {PostgresLikeClient} pool
   * @param {PostgresAdapterOptions} options
   */
  constructor(pool, { table = DEFAULT_TABLE, hashKeys = false }) {
    /** @type {Layout} */
    this.layout = {
      // One table has several spellings, and a seal must hold under each.
      table: table.slice(table.indexOf('.') + 1).toLowerCase(),
      naming: hashKeys ? 'hashed' : 'indexed',
    };
    this.pool = pool;
    this.sql = statements(table);
    surviveErrorEvents(pool);
  }

  /** @param {Op} op */
  run(op) {
    if (op.op === 'reserve' && op.replacing === undefined) return this.#reserves.add(op);
    if (op.op === 'complete') return this.#completes.add(op);
    if (op.op === 'renew') return this.#renewals.add(op);
    if (op.op === 'release') return this.#releases.add(op);
    return this.#runAlone(op);
  }

  pages() {
    return pagesByKey(this);
  }

  /**
   * Only reads, since a write would conflict with the owner's own transaction.
   * @param {string} key
   * @param {string} token
   */
  async isOwner(key, token) {
    return (await this.#query(this.sql.isOwner, [key, token])).length > 0;
  }

  /** @param {Op} op */
  async #runAlone(op) {
    const { sql } = this;
    switch (op.op) {
      case 'reserve': {
        const values = [op.key, op.token, op.record, op.leaseMs, op.retainMs, op.replacing];
        const [taken] = await this.#query(sql.takeOver, values);
        return taken ? { state: 'reserved', recovered: true } : this.#reserves.add(op);
      }
      case 'read':
        return (await this.#query(sql.read, [[op.key]])).map(heldOf)[0] ?? null;
      case 'forget':
        return (await this.#query(sql.forget, [op.key])).length > 0;
      case 'replace':
        return (await this.#query(sql.replace, [op.key, op.from, op.to])).length > 0;
      case 'sweep':
        return Number((await this.#query(sql.sweep, [op.limit]))[0].count);
      case 'scan':
        return this.#query(sql.scan, [op.after, op.limit]);
    }
  }

  /**
   * @param {string} text
   * @param {unknown[]} values
   */
  async #execute(text, values) {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.pool.query(text, values);
      } catch (error) {
        if (!isTransient(error) || attempt === ATTEMPTS) throw error;
      }
    }
  }

  /**
   * @param {string} text
   * @param {unknown[]} values
   * @returns {Promise<any[]>}
   */
  async #query(text, values) {
    return (await this.#execute(text, values)).rows;
  }

  /**
   * The rows that one step of reserving finds or inserts. Of an inserted row it gives the key alone.
   * @param {Step} step
   * @param {Reserve[]} ops Each with another key.
   */
  async #take(step, ops) {
    if (step === 'read') return this.#query(this.sql.read, columns(ops, ['key']));
    if (step === 'insertOverExpired' || ops.length > 1) {
      const values = columns(ops, ['key', 'token', 'record', 'leaseMs', 'retainMs']);
      return this.#query(this.sql[step], values);
    }
    const [{ key, token, record, leaseMs, retainMs }] = ops;
    const cells = [JSON.stringify(record), JSON.stringify({ retainMs }), leaseMs + retainMs];
    const { rowCount } = await this.#execute(this.sql.insertOne, [key, token, ...cells]);
    return rowCount === 1 ? [{ key }] : [];
  }

  /**
   * Inserts and reads by turns until each key is settled. One statement that did both would take
   * longer to plan than either takes to run.
   * @param {Reserve[]} ops
   * @param {Step} step
   * @param {number} stepsTaken
   * @returns {Promise<Array<Reserved | Held | Promise<unknown>>>}
   */
  async #reserve(ops, step, stepsTaken) {
    if (stepsTaken === MAX_STEPS) throw failure('a row kept changing under this call', 'CONTENDED');
    // A statement cannot insert a key twice, so the first call for each key speaks for the rest.
    /** @type {Map<string, Reserve>} */
    const firsts = new Map();
    for (const op of ops) if (!firsts.has(op.key)) firsts.set(op.key, op);
    const found = await this.#take(step, [...firsts.values()]);
    const rows = new Map(found.map((row) => [row.key, row]));
    const isRead = step === 'read';
    if (stepsTaken === 0 && rows.size * 2 < firsts.size) this.#expectsHeld = !isRead;

    const unseen = ops.filter((op) => !rows.has(op.key));
    const goOn = (/** @type {Reserve[]} */ rest) =>
      this.#reserve(rest, isRead ? 'insertOverExpired' : 'read', stepsTaken + 1);
    const again = unseen.length > 0 ? isolatingFaults(unseen, goOn) : undefined;
    return ops.map((op) => {
      const row = rows.get(op.key);
      if (!row) return Promise.resolve(again).then((replies) => replies?.[unseen.indexOf(op)]);
      const first = /** @type {Reserve} */ (firsts.get(op.key));
      // A client that sends a statement twice finds its own reservation.
      if (isRead && row.token !== first.token) return heldOf(row);
      if (op !== first) return { state: 'in_flight', record: first.record };
      return { state: 'reserved', recovered: Boolean(row.metadata?.includes('recovered')) };
    });
  }

  /**
   * @template {Complete | Renew | Release} Call
   * @param {Call[]} ops Of one kind.
   * @param {Array<keyof Call>} fields
   */
  async #asOwners(ops, fields) {
    const values = columns(ops, fields);
    if (ops.length === 1 && ops[0].op === 'complete') {
      return [(await this.#execute(this.sql.completeOne, values.flat())).rowCount === 1];
    }
    const done = ops.map(() => false);
    for (const { at } of await this.#query(this.sql[ops[0].op], values)) done[at - 1] = true;
    return done;
  }
}

class PostgresAdapter extends BuiltInAdapter {
  /**
   * @param {PostgresLikeClient} pool
   * @param {PostgresAdapterOptions} [options]
   */
  constructor(pool, options = {}) {
    checkArgument('PostgresAdapter: the pool', pool, withMethods('query'));
    checkOptions('PostgresAdapter', options, { table: TABLE_NAME, hashKeys: is.boolean });
    super(new PostgresDriver(pool, options));
  }

  static schemaSql(table = DEFAULT_TABLE) {
    checkArgument('PostgresAdapter.schemaSql: the table', table, TABLE_NAME);
    return schemaSql(table);
  }
}

module.exports = { PostgresAdapter, PostgresDriver };
