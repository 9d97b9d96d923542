'use strict';

// Text goes into a statement as hex or base64, so it is the same bytes under any character set,
// `sql_mode` or client's way with parameters. Times are Unix milliseconds by the server's clock, which
// no time zone changes. A row is a reservation if it has `retain_ms`.

const { createHash } = require('node:crypto');

/** @import { Complete, Owner, Release, Renew, Replace, Reserve, Resolve, SaveSteps, Saving } from '../contract' */

const NOW = `(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000)`;
/** It changes nothing, and fails inside a transaction. */
const PROBE = 'SET TRANSACTION READ WRITE';

const hex = (/** @type {string} */ text) => `X'${Buffer.from(text).toString('hex')}'`;
const blob = (/** @type {string} */ text) =>
  `FROM_BASE64('${Buffer.from(text).toString('base64')}')`;
const whole = (/** @type {number} */ ms) => String(Math.ceil(ms));
const quoted = (/** @type {string} */ table) => `\`${table.replace('.', '`.`')}\``;

/** A bit of `recovered` that `saveIn` sets before it saves, and that a rollback takes away. */
const MARK = 2;

const IS_LIVE = `expires_at > ${NOW}`;
const HAS_LAPSED = `expires_at - retain_ms <= ${NOW}`;
const IS_SETTLED = `${IS_LIVE} AND (retain_ms IS NULL OR ${HAS_LAPSED})`;

const isKey = (/** @type {string} */ key) => `k = ${hex(key)}`;
const isAmong = (/** @type {string[]} */ keys) => `k IN (${keys.map(hex)})`;
const hasToken = (/** @type {Owner} */ { key, token }) => `${isKey(key)} AND token = ${hex(token)}`;
const isOwnedBy = (/** @type {Owner[]} */ calls) =>
  `(${calls.map(hasToken).join(' OR ')}) AND retain_ms IS NOT NULL`;
/** By its hash, or the statement would hold two records. */
const hasRecord = (/** @type {string} */ record) =>
  `UNHEX(SHA2(record, 256)) = X'${createHash('sha256').update(record).digest('hex')}'`;

/**
 * SQL for a value that depends on the row.
 * @template {{ key: string }} Call
 * @param {Call[]} calls
 * @param {(call: Call) => string} valueOf
 */
function each(calls, valueOf) {
  const values = calls.map(valueOf);
  if (values.every((value) => value === values[0])) return values[0];
  return `CASE t.k ${calls.map(({ key }, at) => `WHEN ${hex(key)} THEN ${values[at]}`).join(' ')} END`;
}

/** @param {Array<Omit<Complete, 'token'>>} calls */
const saving = (calls) => `t.token = ${each(calls, (it) => hex(it.receipt))},
  t.record = ${each(calls, (it) => blob(it.record))}, t.retain_ms = NULL, t.recovered = 0,
  t.expires_at = ${NOW} + ${each(calls, (it) => whole(it.ttlMs))}`;

/** @param {Array<Reserve | SaveSteps>} calls */
const leasing = (
  calls,
) => `t.token = ${each(calls, (it) => hex('nextToken' in it ? it.nextToken : it.token))},
  t.record = ${each(calls, (it) => blob(it.record))}, t.retain_ms = ${each(calls, (it) => whole(it.retainMs))},
  t.expires_at = ${NOW} + ${each(calls, (it) => whole(it.leaseMs + it.retainMs))}`;

const savingSteps = (/** @type {SaveSteps[]} */ calls) => `${leasing(calls)}, t.recovered = 1`;

/** @param {SaveSteps[]} calls */
function maySaveSteps(calls) {
  const conditionOf = (/** @type {SaveSteps} */ call) =>
    call.ifAbandoned ? `${hasToken(call)} AND ${IS_LIVE} AND ${HAS_LAPSED}` : hasToken(call);
  return `(${calls.map(conditionOf).join(' OR ')}) AND retain_ms IS NOT NULL`;
}

/** @param {string} table A checked identifier. */
const schemaSql = (table) => `CREATE TABLE IF NOT EXISTS ${quoted(table)} (
  k VARBINARY(2600) NOT NULL PRIMARY KEY,
  token VARBINARY(255) NOT NULL,
  record LONGBLOB NOT NULL,
  retain_ms BIGINT NULL,
  recovered TINYINT NOT NULL DEFAULT 0,
  expires_at BIGINT NOT NULL,
  INDEX expires_at_idx (expires_at)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC`;

/** @param {string} name A checked identifier. */
function statements(name) {
  const table = quoted(name);
  // By any other way InnoDB would lock each row that it passed.
  const byKey = `${table} t FORCE INDEX (PRIMARY)`;
  /**
   * The rows that meet `condition` and that nobody has locked, as `t`, and as they were, as `was`.
   * @param {string} condition
   * @param {number} [limit]
   */
  const free = (condition, limit = 1) => `(SELECT k, retain_ms, expires_at FROM ${byKey}
    WHERE ${condition} LIMIT ${limit} FOR UPDATE SKIP LOCKED) was STRAIGHT_JOIN ${byKey} ON t.k = was.k`;
  /** @type {(columns: string, keys: string[]) => string} */
  const select = (columns, keys) => `SELECT k, ${columns} FROM ${byKey} WHERE ${isAmong(keys)}`;
  const ROW = `token, retain_ms, recovered & 1, expires_at - ${NOW}`;

  return {
    table,

    /** @param {string[]} keys */
    rows: (keys) => select(ROW, keys),
    /** @type {(keys: string[], isMariadb: boolean) => string} */
    unlockedRows: (keys, isMariadb) =>
      `${select(ROW, keys)} ${isMariadb ? 'LOCK IN SHARE MODE' : 'FOR SHARE'} SKIP LOCKED`,
    /** @type {(keys: string[], largest: number) => string} An expired row comes with no record. */
    records: (keys, largest) =>
      select(
        `${ROW}, IF(${IS_LIVE} AND LENGTH(record) <= ${largest}, record, NULL), LENGTH(record)`,
        keys,
      ),
    /** @type {(after: string, limit: number) => string} */
    scan: (after, limit) => `SELECT k FROM ${byKey}
      WHERE ${after && `k > ${hex(after)} AND`} ${IS_LIVE} ORDER BY k LIMIT ${limit}`,
    /** @type {(after: string, window: number) => string} Nothing if fewer rows are left. */
    lastOfWindow: (after, window) =>
      `SELECT k FROM ${byKey} WHERE k > ${hex(after)} ORDER BY k LIMIT 1 OFFSET ${window - 1}`,
    /** @type {(after: string, last: string | undefined, limit: number) => string} */
    scanReservations: (after, last, limit) => `SELECT k FROM ${byKey} WHERE k > ${hex(after)} AND
      ${last ? `k <= ${hex(last)} AND (retain_ms IS NOT NULL OR ${isKey(last)})` : 'retain_ms IS NOT NULL'}
      ORDER BY k LIMIT ${limit}`,
    /** @param {number} limit */
    expired: (limit) =>
      `SELECT k FROM ${table} WHERE expires_at <= ${NOW} ORDER BY expires_at LIMIT ${limit}`,

    /** @param {Reserve[]} calls */
    insert: (calls) =>
      `INSERT IGNORE INTO ${table} (k, token, record, retain_ms, expires_at) VALUES ${calls.map(
        (it) =>
          `(${hex(it.key)}, ${hex(it.token)}, ${blob(it.record)}, ${whole(it.retainMs)}, ${NOW} + ${whole(it.leaseMs + it.retainMs)})`,
      )}`,

    /** @param {Reserve[]} calls */
    takeOver(calls) {
      const mayTake = (/** @type {Reserve} */ { key, replacing: token }) =>
        `${isKey(key)} AND (NOT (${IS_LIVE})${token ? ` OR token = ${hex(token)} AND ${HAS_LAPSED}` : ''})`;
      return `UPDATE ${free(calls.map(mayTake).join(' OR '), calls.length)}
        SET ${leasing(calls)}, t.recovered = was.${IS_LIVE}`;
    },

    /** @param {Complete[]} calls */
    complete: (calls) => `UPDATE ${free(isOwnedBy(calls), calls.length)} SET ${saving(calls)}`,

    /** @param {Complete[]} calls Unlike the other writes, it waits for a locked row. */
    completeAll: (calls) => `UPDATE ${byKey} SET ${saving(calls)} WHERE ${isOwnedBy(calls)}`,

    /** @param {SaveSteps[]} calls */
    saveSteps: (calls) =>
      `UPDATE ${free(maySaveSteps(calls), calls.length)} SET ${savingSteps(calls)}`,
    /** @param {SaveSteps[]} calls It waits too. */
    saveAllSteps: (calls) =>
      `UPDATE ${byKey} SET ${savingSteps(calls)} WHERE ${maySaveSteps(calls)}`,
    /** @param {Renew[]} calls */
    renew: (calls) => `UPDATE ${free(isOwnedBy(calls), calls.length)}
      SET t.expires_at = ${NOW} + was.retain_ms + ${each(calls, (it) => whole(it.leaseMs))}`,

    /** @param {Owner[]} calls */
    release: (calls) => `DELETE t FROM ${free(isOwnedBy(calls), calls.length)}`,

    /** @param {Release[]} calls Of recovered keys, which go back to being abandoned. */
    abandon: (calls) => `UPDATE ${free(isOwnedBy(calls), calls.length)}
      SET t.token = ${each(calls, (it) => hex(it.restoring ?? `~${it.token}`))},
        t.expires_at = ${NOW} + was.retain_ms`,

    /** @param {string[]} keys */
    sweep: (keys) => `DELETE t FROM ${free(`${isAmong(keys)} AND NOT (${IS_LIVE})`, keys.length)}`,

    /** @param {Owner} call */
    forget: (call) => change(`${hasToken(call)} AND ${IS_SETTLED}`),

    /** @param {Resolve} call */
    resolve: (call) =>
      change(`${isKey(call.key)} AND ${IS_SETTLED} AND ${hasRecord(call.from)}`, saving([call])),

    /** @param {Replace} call */
    replace: ({ key, from, to }) =>
      change(`${isKey(key)} AND ${hasRecord(from)}`, `t.record = ${blob(to)}`),

    /** @param {string} key Inside the user's transaction, as are the next two. */
    lock: (key) =>
      `SELECT HEX(token) AS token FROM ${byKey} WHERE ${isKey(key)} FOR UPDATE SKIP LOCKED`,

    /** @param {Owner} call */
    mark: (call) =>
      `UPDATE ${byKey} SET recovered = recovered | ${MARK} WHERE ${isOwnedBy([call])}`,

    /** @param {Saving} call After a rollback it would commit by itself, so it needs the mark. */
    completeMarked: (call) =>
      `UPDATE ${byKey} SET ${'nextToken' in call ? savingSteps([call]) : saving([call])}
        WHERE ${isOwnedBy([call])} AND recovered & ${MARK}`,
  };

  /**
   * A statement that updates or deletes one row, and one that tells a locked row from a missing one.
   * @param {string} condition
   * @param {string} [assignments]
   */
  function change(condition, assignments) {
    return {
      write: assignments
        ? `UPDATE ${free(condition)} SET ${assignments}`
        : `DELETE t FROM ${free(condition)}`,
      matches: `SELECT 1 FROM ${byKey} WHERE ${condition} LIMIT 1`,
    };
  }
}

/** @typedef {ReturnType<typeof statements>} Statements */

module.exports = { PROBE, schemaSql, statements };
