'use strict';

// What the engine needs of a store. A driver moves records and makes each transition atomic. It
// never looks inside a record. `src/store/mod.rs` has the same calls, for the stores in Rust.

const native = require('../base/native');
const { isUnreadable } = require('../base/format');

/** @import { CheckProblem, EventListener, Transaction } from '../../index' */
/** @import { Layout } from '../base/format' */

/**
 * The arguments of the calls. `timeoutMs` is how long the caller will wait: the driver need not
 * send the call after that. Without it the caller has no deadline.
 * @typedef {{ timeoutMs?: number }} Timed
 * @typedef {Timed & { key: string }} Keyed
 * @typedef {Keyed & { skipsLarge?: boolean }} Read With that, it may reject with the code SKIPPED.
 * @typedef {Keyed & { token: string }} Owner
 * @typedef {Owner & { leaseMs: number }} Renew
 * @typedef {Keyed & { from: string, to: string }} Replace
 */

/**
 * `replacing` is the token of an abandoned reservation to take over. `retainMs` is how long the
 * reservation is remembered once its lease has ended.
 * @typedef {Owner & { record: string, leaseMs: number, retainMs: number, replacing?: string }} Reserve
 */

/**
 * A key that was taken over is not freed, but abandoned again: to the owner whose token is
 * `restoring`, or else to nobody. `retainMs` is for a driver that cannot keep the one it has.
 * @typedef {Owner & { restoring?: string, retainMs?: number }} Release
 */

/**
 * A `receipt` marks one save, so that the store knows it when it is sent again.
 * @typedef {Owner & { record: string, ttlMs: number, receipt: string }} Complete
 */

/**
 * Gives the reservation of `token` another record, lease and token, and marks it as recovered. With
 * `ifAbandoned`, only if its lease has ended.
 * @typedef {Omit<Reserve, 'replacing'> & { nextToken: string, ifAbandoned?: boolean }} SaveSteps
 * @typedef {Complete | SaveSteps} Saving What a transaction can write.
 */

/**
 * Puts an answer in place of the record `from`, unless that has a live lease.
 * @typedef {Keyed & { from: string, record: string, ttlMs: number, receipt: string }} Resolve
 */

/**
 * What a key holds. `remainingMs` counts to the end of a live lease, or else to expiry.
 * @typedef {{ state: 'in_flight', record: string, remainingMs?: number, token?: string }
 *   | { state: 'abandoned', record: string, remainingMs?: number, token: string }
 *   | { state: 'completed', record: string, remainingMs?: number, receipt?: string }} Held
 * @typedef {{ state: 'reserved', recovered: boolean, token?: string }} Reserved
 * @typedef {Held & { key: string }} Row
 */

/**
 * Each call gives a promise, and never throws. A flag says whether the token owned its key, or
 * for `forget` whether a record was deleted.
 * @typedef {object} Driver
 * @property {string} kind For traces.
 * @property {Layout} layout
 * @property {(call: Reserve) => Promise<Reserved | Held>} reserve
 * @property {(call: Complete) => Promise<boolean>} complete
 * @property {(call: Release) => Promise<boolean>} release
 * @property {(call: Renew) => Promise<boolean>} renew
 * @property {(call: Read) => Promise<Held | null>} read
 * @property {(call: Keyed) => Promise<boolean>} forget
 *
 * @property {(call: Timed) => Promise<{ removed: number, hasMore: boolean }>} [sweep] Deletes a
 *   bounded number of expired records.
 * @property {() => Promise<number>} [cleanup] In place of `sweep`: deletes them all.
 * @property {boolean} [needsSweeping] Whether expired records stay until one of those is called.
 * @property {Listing} [listing]
 * @property {(call: SaveSteps) => Promise<boolean>} [saveSteps] With it, `read` must give tokens.
 * @property {number} [maxResultBytes] For all the steps of a run, if that is less than 1 MiB.
 * @property {(call: Resolve) => Promise<boolean>} [resolve]
 * @property {(call: Timed) => Promise<CheckProblem[]>} [check] Looks at the store's settings.
 * @property {Transactions} [transactions]
 * @property {() => void} [keepConnected] Called every second while a lease is held.
 * @property {() => Promise<void>} [close]
 *
 * @property {(error: unknown) => boolean} [isFull] Whether a sweep might cure this failure.
 * @property {Set<(now: number) => void>} [renewers] Only for a store in this process. It calls them
 *   before it looks at a lease, so that a blocked event loop costs no running handler its key.
 * @property {{ renew?: boolean, recovery?: boolean, sureReplace?: boolean }} [lacks] The last says that
 *   `resolve` may fail to find what `complete` has stored.
 * @property {Record<string, string>} [needs] What would give it each feature that it lacks.
 * @property {boolean} [hasReceipts] Whether a save that is sent again gets the same reply.
 * @property {boolean} [issuesTokens] Whether `reserve` ignores the token it is given.
 * @property {boolean} [fixesEndAtSend] Whether a renewal that lands late ends when it would have anyway,
 *   and so can cut a later one short.
 * @property {boolean} [expectsSecret] Whether storing plain text deserves a warning.
 * @property {boolean} [mayHoldLegacyRecords] Whether `tenant-idempotency` may have written here.
 * @property {EventListener} [onEvent]
 * @property {number} [ttlMs]
 */

/**
 * What walking the store needs.
 * @typedef {object} Listing
 * @property {(walk: Walk) => AsyncIterable<Row[]>} pages Every live record that is wanted. A page
 *   takes a bounded time, and may be empty.
 * @property {(call: Replace) => Promise<boolean>} [replace] Only if the record is still `from`.
 */

/**
 * With `onlyReservations`, the store should leave answers out, as far as it can tell them cheaply.
 * @typedef {{ timeoutMs: number, isWanted: (key: string) => boolean, onlyReservations: boolean }} Walk
 */

/**
 * What a save inside a transaction needs.
 * @typedef {object} Transactions
 * @property {'saveIn' | 'saveInSync'} method With `saveInSync`, a `Joined` gives no promises.
 * @property {(tx: unknown) => Joined} join Throws if `tx` is nothing that it knows.
 * @property {(owner: Owner, saves: Saving[]) => Promise<Fate>} fateOf Waits for no lock.
 * @property {(call: Saving) => boolean} [isTooLarge] Whether the database would refuse this save.
 * @property {Sessions} [sessions]
 */

/**
 * The save that committed. Or else the key is still reserved (`unsaved`), a transaction that may
 * yet commit holds it (`open`), or it holds something else or nothing (`gone`).
 * @typedef {Saving | 'unsaved' | 'open' | 'gone'} Fate
 */

/**
 * Somebody's open transaction.
 * @typedef {object} Joined
 * @property {(call: Saving, earlier: Saving[]) => SaveOutcome | Promise<SaveOutcome>} save
 * @property {() => boolean | Promise<boolean>} isOutsideTransaction True only if that is known.
 * @property {() => void | Promise<void>} doom Nothing that it has written or writes can then commit.
 * @property {(key: string) => string | undefined} [tokenOf] As it sees the key. Only for `saveInSync`.
 * @property {() => void} [leave] Undoes what `doom` has left on the connection.
 */

/**
 * All but `saved` wrote nothing: the token does not own the key (`fenced`), this transaction has
 * saved already (`repeated`), or another one kept the row locked.
 * @typedef {'saved' | 'fenced' | 'repeated' | 'locked' | 'no_transaction'} SaveOutcome
 */

/**
 * What `store.transaction` needs besides.
 * @typedef {object} Sessions
 * @property {(wait: { timeoutMs: number, patienceMs: number }) => Promise<Session>} open Waits up
 *   to `patienceMs` for other transactions to end.
 * @property {(call: Owner) => Promise<boolean>} isOwner Only reads, so it meets no lock.
 * @property {(error: unknown) => boolean} isRejection Whether the database turned a statement
 *   down, as opposed to being out of reach.
 */

/**
 * A transaction that the store began.
 * @typedef {object} Session
 * @property {Transaction} tx
 * @property {boolean} isInHandler
 * @property {boolean} wasCutOff
 * @property {Error | undefined} refusal Set if the handler tried to end the transaction.
 * @property {() => Promise<boolean>} wasEndedByHandler
 * @property {() => Joined} endHandler Closes `tx`, and gives the transaction to save in.
 * @property {() => void} cutOff Rolls back under a running handler.
 * @property {() => Promise<void>} rollBack
 * @property {() => Promise<void>} commit
 */

/**
 * @typedef {'reserve' | 'complete' | 'release' | 'renew' | 'read' | 'forget' | 'put' | 'sweep'
 *   | 'scan' | 'replace' | 'resolve' | 'saveSteps'} Op
 */

/** The calls on one key, for a store that takes them all through one channel. */
class MessageDriver {
  /**
   * @abstract
   * @param {Op} op
   * @param {Timed} _args
   * @returns {Promise<any>}
   */
  send(op, _args) {
    return Promise.reject(new TypeError(`${this.constructor.name} cannot send "${op}"`));
  }

  /** @type {Driver['reserve']} */
  reserve(call) {
    return this.send('reserve', call);
  }

  /** @type {Driver['complete']} */
  complete(call) {
    return this.send('complete', call);
  }

  /** @type {Driver['release']} */
  release(call) {
    return this.send('release', call);
  }

  /** @type {Driver['renew']} */
  renew(call) {
    return this.send('renew', call);
  }

  /** @type {Driver['read']} */
  read(call) {
    return this.send('read', call);
  }

  /** @type {Driver['forget']} */
  forget(call) {
    return this.send('forget', call);
  }

  /** @type {Required<Driver>['resolve']} */
  resolve(call) {
    return this.send('resolve', call);
  }

  /** @type {Driver['saveSteps']} */
  saveSteps = (call) => this.send('saveSteps', call);
}

/** The token or receipt by which the store shows that it holds this write. */
const markOf = (/** @type {Saving} */ call) =>
  'nextToken' in call ? call.nextToken : call.receipt;

/** Whether a run that has begun needs this call, so that it outlives the app's client. */
const isOwed = (/** @type {Op} */ op) =>
  op === 'complete' || op === 'saveSteps' || op === 'release' || op === 'renew';

/** @type {(...args: Parameters<typeof native.heldReservation>) => Held} */
const heldReservation = (...args) => JSON.parse(native.heldReservation(...args));

/** Registered, since under Jest a driver and its engine can come from two copies of this file. */
const NO_EFFECT = Symbol.for('oncekey.noEffect');

/**
 * Marks the failure of a call that certainly changed nothing, so that there is no key to give back.
 * @template T
 * @param {T} error
 */
function noEffect(error) {
  if (typeof error === 'object' && error) Reflect.defineProperty(error, NO_EFFECT, { value: true });
  return error;
}

/** @param {any} error */
const hadNoEffect = (error) => error?.[NO_EFFECT] === true;

/** @param {any} error Of what came after a write that may have landed. Other calls may share it. */
const withUnknownEffect = (error) =>
  hadNoEffect(error) ? Object.assign(new Error(error.message, { cause: error }), error) : error;

/** @type {(level: CheckProblem['level'], code: string, message: string) => CheckProblem} */
const problem = (level, code, message) => ({ level, code, message });

/** Drivers count in milliseconds from now, and the public API in dates. */
const dateIn = (/** @type {number} */ ms) => new Date(Date.now() + ms);

/**
 * For a read that refused its record: one that does not decode, so that it can still be shown.
 * @param {unknown} error
 * @returns {Held}
 */
function asUnreadable(error) {
  if (!isUnreadable(error)) throw error;
  return { state: 'completed', record: '' };
}

module.exports = {
  asUnreadable,
  MessageDriver,
  dateIn,
  hadNoEffect,
  heldReservation,
  isOwed,
  markOf,
  noEffect,
  problem,
  withUnknownEffect,
};
