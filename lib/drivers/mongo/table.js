'use strict';

const { failure } = require('../../base/errors');
const { sleep } = require('../../base/timers');
const { SendAlone } = require('../batcher');
const { heldReservation, noEffect, problem, withUnknownEffect } = require('../contract');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { isRowLocked } = require('../sql/locks');
const { argsOf, batched, byKey, firstOfEachKey, keysOf, timeoutOf } = require('../sql/table');
const { CHANGES, abandonedToken, commandsOn } = require('./commands');
const { Pacer } = require('./pacing');
const { Server } = require('./server');

/** @import { Call } from '../batcher' */
/** @import { Keyed, Op, Timed } from '../contract' */
/** @import { OwnerRow, Stored, Table } from '../sql/table' */

/** A document holds 16 MiB, and a command little more. */
const LARGEST_RECORD = (16 << 20) - (16 << 10);
const LONGEST_LOCK_WAIT_MS = 200;
/** Other readers' trial writes lock a document too, for a moment. */
const LOOKS_AT_A_LOCK = 4;
const MOST_LOCKED_KEYS = 10_000;
const CANNOT_LIST = ['Unauthorized', 'NamespaceNotFound'];

const isTooLarge = (/** @type {string} */ record = '') =>
  record.length * 3 > LARGEST_RECORD && Buffer.byteLength(record) > LARGEST_RECORD;

const rejectAfterWrite = (/** @type {unknown} */ error) => Promise.reject(withUnknownEffect(error));
const refuseAsTooLarge = () =>
  Promise.reject(noEffect(failure('a document holds 16 MiB', 'RECORD_TOO_LARGE')));

/** @type {(reply: any) => any[]} */
const rowsIn = ({ cursor }) =>
  cursor.firstBatch.map((/** @type {any} */ found) => ({
    ...found,
    key: String(found._id),
    state: found.retainMs === undefined ? 'completed' : 'in_flight',
  }));

/** @type {(row: any) => Stored} */
function storedOf({ key, token, state, recovered, retainMs, remainingMs, record }) {
  const stored = { key, token, isRecovered: recovered === true };
  if (remainingMs <= 0) return { ...stored, held: null };
  if (state === 'completed') {
    return { ...stored, held: { state, record: String(record), remainingMs, receipt: token } };
  }
  return { ...stored, held: heldReservation(String(record), token, retainMs, remainingMs) };
}

/** @implements {Table} */
class MongoTable {
  errors = {
    isConflict: (/** @type {any} */ error) => error?.code === 'LockTimeout',
    isRejection: (/** @type {any} */ error) => error?.code === 'Unauthorized',
    isValueRefused: (/** @type {any} */ error) => error?.code === 'RECORD_TOO_LARGE',
  };

  /**
   * @param {object} db
   * @param {string} collection
   */
  constructor(db, collection) {
    const commands = (this.commands = commandsOn(collection));
    this.server = new Server(db, commands.createIndex);
    this.collection = collection;
    this.insert = this.#batched('reserve', (calls) => this.#insert(calls));
    this.read = this.#batched('read', (calls, largest) => this.#read(calls, largest));
    this.owner = this.#batched('read', (calls) => this.#owners(calls));
    this.#tryLock = this.#batched('read', (calls) => this.#tryLocks(calls));
    this.complete = this.#writing('complete');
    this.renew = this.#writing('renew');
    this.saveSteps = this.#writing('saveSteps');
  }

  #pacer = new Pacer();
  #tryLock;
  #takeOver = this.#writing('reserve', 'takeOver');
  #free = this.#writing('release', 'free');
  #abandon = this.#writing('release', 'abandon');
  /** @type {Set<string>} Those whose latest write met a lock. */
  #lockedKeys = new Set();
  forget = (/** @type {Keyed} */ call) => this.#changeUnlessLocked('forget', call);
  resolve = (/** @type {Keyed} */ call) => this.#changeUnlessLocked('resolve', call);
  replace = (/** @type {Keyed} */ call) => this.#changeUnlessLocked('replace', call);

  /** @type {(op: Op, send: (calls: Call[], largest?: number) => Promise<unknown[]>) => (call: any) => Promise<any>} */
  #batched(op, send) {
    // Only a trial is split to find a locked document. Each part of a write would wait for the lock.
    const isCallFault = (/** @type {any} */ error) =>
      (op === 'read' && isRowLocked(error)) || /^MONGODB_\d/.test(error?.code);
    const add = batched(undefined, op, { ...this.#pacer.pace(send, op === 'renew'), isCallFault });
    return (call) => (isTooLarge(call.record) ? refuseAsTooLarge() : add(call));
  }

  /** @type {(name: keyof typeof CHANGES, all: any[], timeoutMs: number, maxTimeMs?: number) => Promise<number>} */
  async #count(name, all, timeoutMs, maxTimeMs) {
    const command = this.commands.change(all.map((call) => CHANGES[name](call)));
    const { n: matched, nModified } = await this.server.send(command, timeoutMs, maxTimeMs);
    // The others have their whole condition in the filter, and a repeated renewal may change nothing.
    return name === 'complete' ? nModified : matched;
  }

  /** @type {(name: keyof typeof CHANGES, call: any) => Promise<boolean>} For an operator's call. */
  async #changeUnlessLocked(name, call) {
    const { key, timeoutMs = DEFAULT_PATIENCE_MS } = call;
    if (isTooLarge(call.record ?? call.to)) return refuseAsTooLarge();
    await this.#tryLock({ key, timeoutMs });
    return (await this.#count(name, [call], timeoutMs)) === 1;
  }

  /**
   * A write waits for a document that a transaction has locked, and holds its batch and a connection
   * meanwhile. So it gets its whole time only once that is ruled out. The server gives only the number
   * of matches, so after any miss each call looks for itself.
   * @param {Op} op
   */
  #writing(op, name = /** @type {keyof typeof CHANGES} */ (op)) {
    const write = this.#batched(op, async (calls) => {
      const [all, timeoutMs] = [argsOf(calls), timeoutOf(calls)];
      const briefMs = Math.min(
        Math.min(timeoutMs, all[0].leaseMs || timeoutMs) / 10,
        LONGEST_LOCK_WAIT_MS,
      );
      const matches = await this.#count(name, all, timeoutMs, briefMs).catch((error) => {
        if (!error.isServers) throw error;
        return this.#tryAfterWrite(calls, timeoutMs)
          .then(() => this.#count(name, all, timeoutMs))
          .catch(rejectAfterWrite);
      });
      return calls.map(() => matches === calls.length);
    });
    // While it waits, it also holds one of the server's few write tickets, which that transaction needs.
    return async (/** @type {Keyed} */ call) => {
      const [locked, { key, timeoutMs }] = [this.#lockedKeys, call];
      if (locked.has(key)) await this.#tryLock({ key, timeoutMs }).then(() => locked.delete(key));
      return write(call).catch((error) => {
        if (locked.size >= MOST_LOCKED_KEYS) locked.clear();
        if (isRowLocked(error)) locked.add(key);
        throw error;
      });
    };
  }

  /**
   * Told of a lock, each caller reads what became of its write. One that was cut short may have been
   * applied and not yet replicated, so they are told only once a majority has caught up.
   * @param {Call[]} calls
   * @param {number} timeoutMs
   */
  async #tryAfterWrite(calls, timeoutMs) {
    try {
      await this.server.tryOut(timeoutMs, this.commands.trial(keysOf(calls)));
    } catch (error) {
      if (isRowLocked(error) || this.errors.isConflict(error)) {
        await this.server.send(this.commands.catchUp, timeoutMs);
      }
      throw error;
    }
  }

  /** @param {Call[]} calls It leaves a document that exists as it is, so it meets no lock. */
  async #insert(calls) {
    const firsts = firstOfEachKey(calls);
    const command = this.commands.change(firsts.map(({ args }) => CHANGES.insert(args)));
    const { upserted = [] } = await this.server.send(command, timeoutOf(calls));
    const inserted = new Set(upserted.map((/** @type {any} */ { index }) => firsts[index]));
    return calls.map((call) => inserted.has(call));
  }

  /** @param {Call[]} calls */
  async #read(calls, largest = LARGEST_RECORD) {
    const command = this.commands.records(keysOf(calls), largest);
    const rows = rowsIn(await this.server.send(command, timeoutOf(calls)));
    return byKey(calls, rows).map((row) =>
      row?.record === null && row.remainingMs > 0 ? new SendAlone(row.size) : row && storedOf(row),
    );
  }

  /** @type {(calls: Call[]) => Promise<Array<OwnerRow | undefined>>} */
  async #owners(calls) {
    const reply = await this.server.send(this.commands.owners(keysOf(calls)), timeoutOf(calls));
    return byKey(calls, rowsIn(reply));
  }

  /** @param {Call[]} calls It rejects with `rowLocked` if any of them is. */
  async #tryLocks(calls) {
    await this.server.tryOut(timeoutOf(calls), this.commands.trial(keysOf(calls)));
    return this.#owners(calls);
  }

  /** @type {Table['unlocked']} */
  async unlocked({ key, timeoutMs }) {
    for (let looks = 1; ; looks++) {
      try {
        return await this.#tryLock({ key, timeoutMs });
      } catch (error) {
        if (!isRowLocked(error)) throw error;
        if (looks === LOOKS_AT_A_LOCK) return undefined;
        await sleep(looks * (2 + Math.random() * 6));
      }
    }
  }

  /** @type {Table['takeOver']} */
  async takeOver(call) {
    const { key, token, timeoutMs } = call;
    await this.#takeOver(call);
    const row = await this.owner({ key, timeoutMs }).catch(rejectAfterWrite);
    return row?.token === token ? { isRecovered: row.recovered } : undefined;
  }

  /** @type {Table['release']} */
  release = async (call) => {
    const row = await this.owner(call);
    if (row?.token !== call.token) return false;
    const [write, leftToken] = row.recovered ? [this.#abandon, abandonedToken(call)] : [this.#free];
    const wasFreed = await write(call).catch(
      (error) => !isRowLocked(error) && Promise.reject(error),
    );
    return wasFreed || (await this.owner(call))?.token === leftToken;
  };

  /** @type {(command: object, call: Timed) => Promise<string[]>} */
  async #keysFrom(command, { timeoutMs = DEFAULT_PATIENCE_MS }) {
    const rows = rowsIn(await this.server.send(command, timeoutMs));
    return rows.filter(({ _id }) => ArrayBuffer.isView(_id)).map(({ key }) => key);
  }

  /** @type {Table['scan']} */
  async scan(call) {
    const [last] = call.window ? await this.#keysFrom(this.commands.lastOfWindow(call), call) : [];
    return this.#keysFrom(this.commands.scan(call, last), call);
  }

  /** @type {Table['sweep']} The server's own sweep runs a minute late. */
  async sweep(call, rows) {
    const keys = await this.#keysFrom(this.commands.expired(rows), call);
    const [all, { timeoutMs = DEFAULT_PATIENCE_MS }] = [keys.map((key) => ({ key })), call];
    return {
      removed: all.length && (await this.#count('sweep', all, timeoutMs)),
      found: all.length,
    };
  }

  /** @type {Table['check']} */
  async check({ timeoutMs = DEFAULT_PATIENCE_MS }) {
    const { cursor } = await this.server
      .send({ listIndexes: this.collection }, timeoutMs)
      .catch((error) => (CANNOT_LIST.includes(error.code) ? {} : Promise.reject(error)));
    const hasIndex = cursor?.firstBatch.some((/** @type {any} */ { key }) => 'expiresAt' in key);
    const message = `No index on expiresAt shows in ${this.collection}. oncekey makes it, if its role may`;
    return hasIndex ? [] : [problem('warning', 'INDEX_MISSING', message)];
  }
}

module.exports = { MongoTable, isTooLarge, rowsIn };
