'use strict';

// The store that all processes share: the real memory store on virtual time, with row locks,
// transactions and a constraint on top, as a SQL database has them.

const { failure } = require('../../lib/base/errors');
const { markOf } = require('../../lib/drivers/contract');
const { MemoryDriver } = require('../../lib/drivers/memory/driver');

const CONSTRAINT = '23514';

/** The JSON of the value in a record, or undefined if it has none. */
const valueIn = (record) =>
  record.includes('"kind":"value"') ? record.slice(record.lastIndexOf('\n') + 1) : undefined;

class Database {
  /** The keys whose values it refuses. */
  refuses = new Set();
  /** Transactions that have saved and not ended, by key. */
  #locks = new Map();
  /** The receipt of each key's answer. */
  #receipts = new Map();
  #memory;
  #history;

  constructor(world, history) {
    this.#memory = new MemoryDriver({}, { now: () => world.now });
    this.#history = history;
  }

  get size() {
    return this.#memory.size;
  }

  free() {
    this.#memory.free();
  }

  /** One call of the driver contract. */
  apply(op, call) {
    const { key, record, receipt } = call;
    if (this.#locks.has(key)) {
      if (op !== 'reserve' && op !== 'read') throw failure('the row is locked', 'ROW_LOCKED');
      return { ...this.#read(key), state: 'in_flight', remainingMs: undefined };
    }
    if (receipt !== undefined && receipt === this.#receipts.get(key)) return true;
    if (op !== 'reserve' && record && !call.ifAbandoned && this.#isRefused(call))
      throw failure('refused', CONSTRAINT);
    const reply = this.#memory.sendNow(op, call);
    if (receipt !== undefined && reply) this.#noteSave(key, record, receipt);
    if (op === 'saveSteps' && reply) this.#history.steps.stored(key, record);
    return typeof reply === 'number' ? reply > 0 : reply;
  }

  /** It goes on taking the results that it has. */
  #isRefused({ key, record }) {
    if (!this.refuses.has(key)) return false;
    const resultsIn = (text = '') => text.split('"result":').length;
    const hasNewResult = resultsIn(record) > resultsIn(this.#read(key)?.record);
    return valueIn(record) !== undefined || hasNewResult;
  }

  #noteSave(key, record, receipt) {
    this.#receipts.set(key, receipt);
    this.#history.stored(key, valueIn(record));
  }

  #read(key) {
    return this.#memory.sendNow('read', { key });
  }

  /** The value that a key has now. */
  valueOf(key) {
    return valueIn(this.#read(key)?.record ?? '');
  }

  /** Whether `process` has a lease on the key that is live by its own clock, which may run ahead. */
  isLeasedTo(process, key, now) {
    const { state, token, remainingMs } = this.#read(key) ?? {};
    const isOwn = state === 'in_flight' && token.startsWith(`${process.name}.`);
    return isOwn && now + remainingMs > process.now;
  }

  #isOwner({ key, token }) {
    return this.#read(key)?.token === token;
  }

  saveIn(tx, call) {
    if (tx.isOver || tx.process.isDead) throw failure('the transaction has ended', 'ECONNRESET');
    if (this.#locks.has(call.key)) return 'locked';
    if (!this.#isOwner(call)) return 'fenced';
    if (this.#isRefused(call)) throw failure('refused', CONSTRAINT);
    this.#locks.set(
      call.key,
      Object.assign(tx, { save: { ...call, value: undefined, answer: undefined } }),
    );
    return 'saved';
  }

  /** Gives whether the transaction committed. */
  end(tx, commits) {
    const { save, isOver } = tx;
    tx.isOver = true;
    if (isOver || !save) return false;
    this.#locks.delete(save.key);
    return commits && this.apply(save.nextToken ? 'saveSteps' : 'complete', save);
  }

  rollBackAllOf(process) {
    for (const tx of this.#locks.values()) if (tx.process === process) this.end(tx, false);
  }

  fateOf(owner, saves) {
    if (this.#locks.has(owner.key)) return 'open';
    const mark = this.#receipts.get(owner.key) ?? this.#read(owner.key)?.token;
    const committed = saves.find((save) => markOf(save) === mark);
    return committed ?? (this.#isOwner(owner) ? 'unsaved' : 'gone');
  }
}

module.exports = { Database };
