'use strict';

// The store that all processes share: the real memory store on virtual time, with row locks,
// transactions and a constraint on top, as a SQL database has them.

const { failure } = require('../../lib/base/errors');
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
      return { state: 'in_flight', record: this.#read(key).record };
    }
    if (receipt !== undefined && receipt === this.#receipts.get(key)) return true;
    if (receipt !== undefined && this.#isRefused(call)) throw failure('refused', CONSTRAINT);
    const reply = this.#memory.sendNow(op, call);
    if (receipt !== undefined && reply) this.#noteSave(key, record, receipt);
    return typeof reply === 'number' ? reply > 0 : reply;
  }

  #isRefused({ key, record }) {
    return this.refuses.has(key) && valueIn(record) !== undefined;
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

  #isOwner({ key, token }) {
    const held = this.#read(key);
    if (held?.state !== 'in_flight') return held?.token === token;
    // A live lease does not show its token, and a renewal by what is left changes nothing.
    return this.#memory.sendNow('renew', { key, token, leaseMs: held.remainingMs });
  }

  saveIn(tx, call) {
    if (tx.isOver || tx.process.isDead) throw failure('the transaction has ended', 'ECONNRESET');
    if (this.#locks.has(call.key)) return 'locked';
    if (!this.#isOwner(call)) return 'fenced';
    if (this.#isRefused(call)) throw failure('refused', CONSTRAINT);
    this.#locks.set(call.key, Object.assign(tx, { save: call }));
    return 'saved';
  }

  /** Gives whether the transaction committed. */
  end(tx, commits) {
    const { save, isOver } = tx;
    tx.isOver = true;
    if (isOver || !save) return false;
    this.#locks.delete(save.key);
    return commits && this.apply('complete', save);
  }

  rollBackAllOf(process) {
    for (const tx of this.#locks.values()) if (tx.process === process) this.end(tx, false);
  }

  fateOf(owner, saves) {
    if (this.#locks.has(owner.key)) return 'open';
    const committed = saves.find(({ receipt }) => receipt === this.#receipts.get(owner.key));
    return committed ?? (this.#isOwner(owner) ? 'unsaved' : 'gone');
  }
}

module.exports = { Database };
