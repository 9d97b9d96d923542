'use strict';

// What `SqlDriver` needs of a database. No batch waits long for a row that someone else has locked.

const { failure } = require('../../base/errors');
const { Batcher } = require('../batcher');
const { isOwed, noEffect } = require('../contract');
const { DEFAULT_PATIENCE_MS } = require('../retry');

/** @import { CheckProblem } from '../../../index' */
/** @import { Call, Transport } from '../batcher' */
/** @import { OwnPool } from './pool' */
/** @import { Complete, Held, Keyed, Op, Owner, Renew, Replace, Reserve, Resolve, SaveSteps, Timed } from '../contract' */
/** @import { Scan } from '../listing' */

/**
 * `token` is the owner's, or the receipt of the save. `held` is null if the row has expired.
 * @typedef {{ key: string, token: string | null, isRecovered: boolean, held: Held | null }} Stored
 */

/**
 * A row, expired or not, since a late owner may still save.
 * @typedef {{ state: string, token: string }} OwnerRow
 */

/**
 * @typedef {object} Table
 * @property {Errors} errors
 * @property {(call: Reserve) => Promise<boolean>} insert True only if it inserted the key.
 * @property {(call: Keyed) => Promise<Stored | undefined>} read
 * @property {(call: Keyed) => Promise<OwnerRow | undefined>} owner
 * @property {(call: Scan) => Promise<string[]>} scan
 * @property {(call: Timed, rows: number) => Promise<{ removed: number, found: number }>} sweep
 * @property {(call: Timed) => Promise<CheckProblem[]>} check
 *
 * These treat a locked row as one that does not match, or reject as the next do:
 * @property {(call: Keyed) => Promise<OwnerRow | undefined>} unlocked
 * @property {(call: Reserve) => Promise<{ isRecovered: boolean } | undefined>} takeOver
 * @property {(call: Complete) => Promise<unknown>} complete Truthy only if it saved.
 * @property {(call: SaveSteps) => Promise<unknown>} saveSteps
 * @property {(call: Renew) => Promise<unknown>} renew
 * @property {(call: Owner) => Promise<unknown>} release
 *
 * These reject with `rowLocked` for one:
 * @property {(call: Owner) => Promise<boolean>} forget
 * @property {(call: Resolve) => Promise<boolean>} resolve
 * @property {(call: Replace) => Promise<boolean>} replace
 */

/**
 * What the database's errors mean.
 * @typedef {object} Errors
 * @property {(error: unknown) => boolean} isConflict The statement was undone, and may be sent again.
 * @property {(error: unknown) => boolean} isRejection It was turned down, not out of reach.
 * @property {(error: unknown) => boolean} isValueRefused
 * @property {(error: unknown) => boolean} [isBeingInserted] An insert met another, uncommitted one.
 */

/**
 * Gives a function whose calls share statements. Once the app has ended its pool, only what a run
 * that has begun needs is still sent.
 * @param {OwnPool<any> | undefined} pool
 * @param {Op} op
 * @param {Transport} transport
 * @returns {(call: any) => Promise<any>}
 */
function batched(pool, op, transport) {
  const batcher = new Batcher({ whenReady: pool?.whenReady, ...transport });
  const refuse = () => Promise.reject(noEffect(failure('its pool has been ended', 'CLOSED')));
  return (call) => (isOwed(op) || !pool?.isEnded ? batcher.add(op, call) : refuse());
}

/**
 * A table's name with its schema, so that it means the same on every connection. A schema that
 * some client would take for a parameter is left out.
 * @param {string} name
 * @param {string | null} schema
 */
const qualified = (name, schema, quote = '') =>
  name.includes('.') || !/^[\w-]+$/.test(schema ?? '') ? name : `${quote}${schema}${quote}.${name}`;

const argsOf = (/** @type {Call[]} */ calls) => calls.map(({ args }) => args);
const keysOf = (/** @type {Call[]} */ calls) => calls.map(({ args }) => args.key);

/**
 * A statement cannot write a row twice, so only the first call for each key is sent.
 * @param {Call[]} calls
 */
function firstOfEachKey(calls) {
  const seen = new Set();
  return calls.filter(({ args }) => !seen.has(args.key) && seen.add(args.key));
}

/** @param {Call[]} calls */
const timeoutOf = (calls) =>
  Math.max(...calls.map(({ args }) => args.timeoutMs ?? DEFAULT_PATIENCE_MS));

/**
 * Gives for each call the row of its key.
 * @template {{ key: string }} Row
 * @param {Call[]} calls
 * @param {Row[]} rows
 */
function byKey(calls, rows) {
  const found = new Map(rows.map((row) => [row.key, row]));
  return calls.map(({ args }) => found.get(args.key));
}

module.exports = { argsOf, batched, byKey, firstOfEachKey, keysOf, qualified, timeoutOf };
