'use strict';

const { failure } = require('../../base/errors');
const { sleep } = require('../../base/timers');
const { SendAlone } = require('../batcher');
const { heldReservation, noEffect, problem } = require('../contract');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { isRowLocked } = require('../sql/locks');
const { batched, byKey, firstOfEachKey, keysOf, timeoutOf } = require('../sql/table');
const { CHANGES, abandonedToken, commandsOn, rowsIn } = require('./commands');
const { Pacer } = require('./pacing');
const { Server } = require('./server');
const { Writer, isConflict, rejectAfterWrite } = require('./writer');

/** @import { Call } from '../batcher' */
/** @import { Keyed, Timed } from '../contract' */
/** @import { OwnerRow, Stored, Table } from '../sql/table' */
/** @import { Batched, Name } from './writer' */

/** A document holds 16 MiB, and a command little more. */
const LARGEST_RECORD = (16 << 20) - (16 << 10);
/** Other readers' trial writes lock a document too, for a moment. */
const LOOKS_AT_A_LOCK = 4;
const CANNOT_LIST = ['Unauthorized', 'NamespaceNotFound'];

const isTooLarge = (/** @type {string} */ record = '') =>
  record.length * 3 > LARGEST_RECORD && Buffer.byteLength(record) > LARGEST_RECORD;

const refuseAsTooLarge = () =>
  Promise.reject(noEffect(failure('a document holds 16 MiB', 'RECORD_TOO_LARGE')));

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
    isConflict,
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
    const tryLock = (this.#tryLock = this.#batched('read', (calls) => this.#tryLocks(calls)));
    this.writer = new Writer({ server: this.server, commands, batched: this.#batched, tryLock });
    this.complete = this.writer.of('complete');
    this.renew = this.writer.of('renew');
    this.saveSteps = this.writer.of('saveSteps');
    this.#takeOver = this.writer.of('reserve', 'takeOver');
    this.#free = this.writer.of('release', 'free');
    this.#abandon = this.writer.of('release', 'abandon');
  }

  #pacer = new Pacer();
  #tryLock;
  #takeOver;
  #free;
  #abandon;
  forget = (/** @type {Keyed} */ call) => this.#changeUnlessLocked('forget', call);
  resolve = (/** @type {Keyed} */ call) => this.#changeUnlessLocked('resolve', call);
  replace = (/** @type {Keyed} */ call) => this.#changeUnlessLocked('replace', call);

  /** @type {Batched} */
  #batched = (op, send, maxCalls) => {
    // Only a trial is split to find a locked document. Each part of a write would wait for the lock.
    const isCallFault = (/** @type {any} */ error) =>
      (op === 'read' && isRowLocked(error)) || /^MONGODB_\d/.test(error?.code);
    const add = batched(undefined, op, {
      ...this.#pacer.pace(send, op === 'renew'),
      isCallFault,
      maxCalls,
    });
    return (call) => (isTooLarge(call.record) ? refuseAsTooLarge() : add(call));
  };

  /** @type {(name: Name, call: any) => Promise<boolean>} For an operator's call. */
  async #changeUnlessLocked(name, call) {
    const { key, timeoutMs = DEFAULT_PATIENCE_MS } = call;
    if (isTooLarge(call.record ?? call.to)) return refuseAsTooLarge();
    await this.#tryLock({ key, timeoutMs });
    return (await this.writer.count(name, [call], timeoutMs)) === 1;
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
      removed: all.length && (await this.writer.count('sweep', all, timeoutMs)),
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

module.exports = { MongoTable, isTooLarge };
