'use strict';

const { withUnknownEffect } = require('../contract');
const { isRowLocked, rowLocked } = require('../sql/locks');
const { argsOf, byKey, keysOf, timeoutOf } = require('../sql/table');
const { CHANGES, rowsIn } = require('./commands');

/** @import { Call } from '../batcher' */
/** @import { Keyed, Op } from '../contract' */
/** @import { Commands } from './commands' */
/** @import { Server } from './server' */
/** @typedef {keyof typeof CHANGES} Name */
/** @typedef {(op: Op, send: (calls: Call[], largest?: number) => Promise<unknown[]>, maxCalls?: number) => (call: any) => Promise<any>} Batched */

const LONGEST_LOCK_WAIT_MS = 200;
const MOST_LOCKED_KEYS = 10_000;

const isConflict = (/** @type {any} */ error) => error?.code === 'LockTimeout';
const rejectAfterWrite = (/** @type {unknown} */ error) => Promise.reject(withUnknownEffect(error));

/**
 * Changes documents that a transaction may have locked. A write waits for such a document. Meanwhile
 * it holds its batch, a connection, and one of the server's few write tickets, which that transaction needs.
 */
class Writer {
  /** @type {Set<string>} Those whose latest batch met a lock that none of `#sessions` explains. */
  #suspects = new Set();
  /** @type {Map<string, { inTransaction(): boolean }>} The session in which this process has saved each key. */
  #sessions = new Map();
  #server;
  #commands;
  #batched;
  #tryLock;
  #writeAlone;

  /** @param {{ server: Server, commands: Commands, batched: Batched, tryLock: (call: Keyed) => Promise<unknown> }} parts */
  constructor({ server, commands, batched, tryLock }) {
    this.#server = server;
    this.#commands = commands;
    this.#batched = batched;
    this.#tryLock = tryLock;
    this.#writeAlone = batched('read', (calls) => this.#writeBesideTransaction(calls), 1);
  }

  /**
   * Keeps the key out of every batch until the session's transaction ends.
   * @param {string} key
   * @param {{ inTransaction(): boolean }} session
   */
  expectLock(key, session) {
    for (const [earlier, its] of this.#sessions) {
      if (its === session || !its.inTransaction()) this.#sessions.delete(earlier);
    }
    this.#sessions.set(key, session);
  }

  /** @param {string} key Its transaction is over, whatever its session has begun since. */
  expectNoLock(key) {
    this.#sessions.delete(key);
  }

  #isInTransaction = (/** @type {string} */ key) => this.#sessions.get(key)?.inTransaction();

  /** @type {(name: Name, all: any[], timeoutMs: number, maxTimeMs?: number) => Promise<number>} */
  async count(name, all, timeoutMs, maxTimeMs) {
    const command = this.#commands.change(all.map((call) => CHANGES[name](call)));
    const { n: matched, nModified } = await this.#server.send(command, timeoutMs, maxTimeMs);
    // The others have their whole condition in the filter, and a repeated renewal may change nothing.
    return name === 'complete' ? nModified : matched;
  }

  /**
   * Gives a function that says whether its write is known to have landed. The server gives only the
   * number of matches, so after any miss each caller looks for itself.
   * @param {Op} op
   */
  of(op, name = /** @type {Name} */ (op)) {
    const writeTogether = this.#batched(op, async (calls) => {
      const free = calls.filter(({ args }) => !this.#isInTransaction(args.key));
      const landed = free.length > 0 ? await this.#write(name, free) : [];
      const replies = new Map(free.map((call, at) => [call, landed[at]]));
      return calls.map((call) => replies.get(call) ?? rowLocked());
    });
    return async (/** @type {Keyed} */ call) => {
      const { key, timeoutMs } = call;
      if (this.#isInTransaction(key)) return this.#writeAlone({ ...call, name });
      if (this.#suspects.has(key)) await this.#tryLock({ key, timeoutMs });
      this.#suspects.delete(key);
      return writeTogether(call);
    };
  }

  /** @param {Call[]} calls Just one. The server may have ended that transaction, or it has begun anew. */
  async #writeBesideTransaction(calls) {
    const [{ key, name }] = argsOf(calls);
    // Its caller then tries again, in a batch.
    if (!this.#isInTransaction(key)) throw rowLocked();
    await this.#server.tryOut(timeoutOf(calls), this.#commands.trial([key]));
    return this.#write(name, calls);
  }

  /**
   * It gets its whole time only once a lock is ruled out.
   * @param {Name} name
   * @param {Call[]} calls
   */
  async #write(name, calls) {
    const [all, timeoutMs] = [argsOf(calls), timeoutOf(calls)];
    const briefMs = Math.min(
      Math.min(timeoutMs, all[0].leaseMs || timeoutMs) / 10,
      LONGEST_LOCK_WAIT_MS,
    );
    const matches = await this.count(name, all, timeoutMs, briefMs).catch((error) => {
      if (!error.isServers) throw error;
      return this.#tryAfterWrite(keysOf(calls), timeoutMs)
        .then(() => this.count(name, all, timeoutMs))
        .catch(rejectAfterWrite);
    });
    if (name === 'renew' && matches > 0 && matches < calls.length) return this.#renewed(calls);
    return calls.map(() => matches === calls.length);
  }

  /**
   * Told of a lock, each caller reads what became of its write. One that was cut short may have been
   * applied and not yet replicated, so they are told only once a majority has caught up.
   * @param {string[]} keys
   * @param {number} timeoutMs
   */
  async #tryAfterWrite(keys, timeoutMs) {
    try {
      await this.#server.tryOut(timeoutMs, this.#commands.trial(keys));
    } catch (error) {
      if (!isRowLocked(error) && !isConflict(error)) throw error;
      if (this.#suspects.size >= MOST_LOCKED_KEYS) this.#suspects.clear();
      if (!keys.some(this.#isInTransaction)) for (const key of keys) this.#suspects.add(key);
      await this.#server.send(this.#commands.catchUp, timeoutMs);
      throw error;
    }
  }

  /**
   * A renewal leaves no receipt to look for, and under load most batches have one whose run has just
   * ended. The others landed, unless a takeover had their key and gave it back, with no lease.
   * @param {Call[]} calls
   */
  async #renewed(calls) {
    const reply = await this.#server
      .send(this.#commands.leases(keysOf(calls)), timeoutOf(calls))
      .catch(rejectAfterWrite);
    const rows = byKey(calls, rowsIn(reply));
    return argsOf(calls).map(
      ({ token, leaseMs }, at) => rows[at]?.token === token && rows[at].isLeased === leaseMs > 0,
    );
  }
}

module.exports = { Writer, isConflict, rejectAfterWrite };
