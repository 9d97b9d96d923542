'use strict';

const { Batcher, SendAlone } = require('../batcher');
const { noEffect } = require('../contract');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { hadNoEffect, isRowFault } = require('./errors');
const { statements } = require('./sql');

/** @import { PostgresLikeClient } from '../../../index' */
/** @import { Call } from '../batcher' */
/** @import { Complete, Keyed, Op, Owner, Release, Renew, Reserve, Timed } from '../contract' */
/** @import { Pool, Result } from './shared-pool' */

/**
 * A row as text. `value` is null if the row has expired.
 * @typedef {{ key: string, state: string, token: string | null, value: string | null, metadata: string | null,
 *   seconds: string }} TextRow
 */

/** @typedef {{ state: string, token: string, saved: string | null }} OwnerRow */

/** Postgres gives a value's size as compressed, and JSON often shrinks this much. */
const COMPRESSION = 4;
const LARGEST_INTEGER = 2 ** 31 - 1;

/**
 * @param {Call[]} calls
 * @param {string[]} fields
 */
const columns = (calls, fields) => fields.map((field) => calls.map(({ args }) => args[field]));

/**
 * A statement cannot write a row twice, so only the first call for each key is sent.
 * @param {Call[]} calls
 */
function firstOfEachKey(calls) {
  const seen = new Set();
  return calls.filter(({ args }) => !seen.has(args.key) && seen.add(args.key));
}

/** The statements on one table. Each method is one statement, shared with the calls of its turn. */
class Table {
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

    /** @type {(call: Reserve) => Promise<boolean>} Inserts the key, unless it has a row. */
    this.insert = this.#batched('reserve', (calls) => this.#insert(calls));
    /** @type {(call: Keyed) => Promise<TextRow | undefined>} */
    this.read = this.#batched('read', (calls, largest) => this.#read(calls, largest));
    /** @type {(call: Keyed) => Promise<OwnerRow | undefined>} */
    this.owner = this.#batched('read', (calls) => this.#byKey(calls, this.sql.owners, []));

    // These skip a locked row, and give undefined for it as for one that does not match.
    /** @type {(call: Keyed) => Promise<OwnerRow | undefined>} */
    this.unlocked = this.#batched('read', (calls) =>
      this.#byKey(calls, this.sql.unlockedOwners, []),
    );
    /** @type {(call: Reserve) => Promise<{ recovered: string | null } | undefined>} */
    this.takeOver = this.#batched('reserve', (calls) => this.#takeOver(calls));
    /** @type {(call: Complete) => Promise<object | undefined>} */
    this.complete = this.#batched('complete', (calls) => this.#complete(calls));
    /** @type {(call: Renew) => Promise<object | undefined>} */
    this.renew = this.#batched('renew', (calls) =>
      this.#update(calls, this.sql.renew, ['leaseMs']),
    );
    /** @type {(call: Release) => Promise<object | undefined>} */
    this.release = this.#batched('release', (calls) => this.#update(calls, this.sql.release, []));
    /** @type {(call: Owner) => Promise<object | undefined>} */
    this.forget = this.#batched('forget', (calls) => this.#update(calls, this.sql.forget, []));

    /** @type {(call: Timed & { text: string, values: unknown[] }) => Promise<any[]>} Unbatched. */
    this.query = this.#batched('scan', (calls) => this.#queryAlone(calls), 1);
  }

  /**
   * @param {Op} op
   * @param {(calls: Call[], largest: number | undefined) => Promise<unknown[]>} send
   * @param {number} [maxCalls]
   */
  #batched(op, send, maxCalls) {
    const whenReady = this.#pool?.whenReady;
    const batcher = new Batcher({ send, whenReady, isCallFault: isRowFault, maxCalls });
    return (/** @type {Timed} */ call) => batcher.add(op, call);
  }

  /**
   * @param {Call[]} calls
   * @param {string} text
   * @param {unknown[]} values
   * @returns {Promise<Result>}
   */
  async #execute(calls, text, values) {
    const timeoutMs = Math.max(...calls.map(({ args }) => args.timeoutMs ?? DEFAULT_PATIENCE_MS));
    try {
      return await (this.#pool?.query(text, values, timeoutMs) ?? this.#client.query(text, values));
    } catch (error) {
      throw hadNoEffect(error) ? noEffect(error) : error;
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
    const byKey = new Map(rows.map((row) => [row.key, row]));
    return calls.map(({ args }) => byKey.get(args.key));
  }

  /**
   * @param {Call[]} calls
   * @param {number | undefined} largest
   */
  async #read(calls, largest) {
    const limit = largest === undefined ? LARGEST_INTEGER : Math.ceil(largest / COMPRESSION);
    const rows = await this.#byKey(calls, this.sql.read, [limit]);
    const isLeftOut = (/** @type {any} */ row) => row?.bytes > limit && row.seconds > 0;
    return rows.map((row) => (isLeftOut(row) ? new SendAlone(row.bytes * COMPRESSION) : row));
  }

  /** @param {Call[]} calls */
  async #takeOver(calls) {
    const firsts = firstOfEachKey(calls);
    const fields = ['record', 'leaseMs', 'retainMs', 'replacing'];
    const rows = await this.#update(firsts, this.sql.takeOver, fields);
    return calls.map((call) => rows[firsts.indexOf(call)]);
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
    const replies = calls.map(() => undefined);
    for (const row of rows) replies[row.at - 1] = row;
    return replies;
  }
}

module.exports = { Table };
