'use strict';

const { misuse } = require('../../base/errors');

/** @import { Held, Joined, Op, SaveOutcome, Saving, Transactions } from '../contract' */

/**
 * What this needs of the driver that has the user's handle.
 * @typedef {object} Handle
 * @property {unknown} db
 * @property {() => boolean} isInTransaction
 * @property {(op: Op, args: object) => any} apply Runs at once, in whatever transaction is open.
 * @property {(sql: string) => any[]} select
 * @property {(sql: string) => void} run
 */

const DOOM_TABLE = 'oncekey_doomed';

/** @param {Saving} call The engine keeps more on it, which need not be JSON. */
const withoutValue = (call) => ({ ...call, value: undefined, answer: undefined });

/**
 * The transaction that is open on the handle.
 * @implements {Joined}
 */
class HandleTransaction {
  /** Whether foreign keys were off before `doom` turned them on. */
  #owesPragma = false;
  #isDoomed = false;
  #handle;

  /** @param {Handle} handle */
  constructor(handle) {
    this.#handle = handle;
  }

  /**
   * @param {Saving} call
   * @param {Saving[]} earlier
   * @returns {SaveOutcome}
   */
  save(call, earlier) {
    const handle = this.#handle;
    if (this.isOutsideTransaction()) return 'no_transaction';
    const { key } = call;
    if (handle.apply('nextToken' in call ? 'saveSteps' : 'complete', withoutValue(call)))
      return 'saved';
    // Only a rollback shows whether an earlier save was made in this transaction, or has committed.
    const holdsEarlier = () => findSave(earlier, handle.apply('read', { key })) !== undefined;
    if (!holdsEarlier()) return 'fenced';
    this.doom();
    return holdsEarlier() ? 'fenced' : 'repeated';
  }

  /** @param {string} key */
  tokenOf(key) {
    return this.#handle.apply('read', { key })?.token;
  }

  isOutsideTransaction() {
    return !this.#handle.isInTransaction();
  }

  /**
   * A failed statement dooms nothing in SQLite, and with no transaction open each later write would
   * commit alone. So this one is replaced by another, whose COMMIT fails on a deferred foreign key.
   */
  doom() {
    if (this.#isDoomed) return;
    this.#isDoomed = true;
    const { run, select } = this.#handle;
    run('ROLLBACK');
    this.#owesPragma =
      select('SELECT 1 FROM pragma_foreign_keys WHERE NOT foreign_keys').length > 0;
    if (this.#owesPragma) run('PRAGMA foreign_keys = ON');
    run('BEGIN');
    run(`CREATE TEMP TABLE ${DOOM_TABLE} (
      id PRIMARY KEY, missing REFERENCES ${DOOM_TABLE} DEFERRABLE INITIALLY DEFERRED)`);
    run(`INSERT INTO ${DOOM_TABLE} VALUES (1, 2)`);
    // The handler may go on for long after its transaction, and other requests use the handle too.
    queueMicrotask(() => this.#restorePragma());
  }

  /** Rolls back what `doom` began, if the handler has not. */
  leave() {
    if (!this.#isDoomed) return;
    const { run, select } = this.#handle;
    const doomed = `SELECT 1 FROM sqlite_temp_master WHERE name = '${DOOM_TABLE}'`;
    if (!this.isOutsideTransaction() && select(doomed).length > 0) run('ROLLBACK');
    this.#restorePragma();
  }

  #restorePragma() {
    if (!this.#owesPragma || !this.isOutsideTransaction()) return;
    this.#owesPragma = false;
    this.#handle.run('PRAGMA foreign_keys = OFF');
  }
}

/**
 * The table has no column for a receipt, so an answer is known by its record.
 * @param {Saving[]} saves
 * @param {Held | null} held
 */
const findSave = (saves, held) =>
  saves.find((save) =>
    'nextToken' in save
      ? held?.state !== 'completed' && held?.token === save.nextToken
      : held?.record === save.record,
  );

/** @implements {Transactions} */
class HandleTransactions {
  /** @type {'saveInSync'} */
  method = 'saveInSync';
  #handle;

  /** @param {Handle} handle */
  constructor(handle) {
    this.#handle = handle;
  }

  /** @param {unknown} db */
  join(db) {
    if (db === this.#handle.db) return new HandleTransaction(this.#handle);
    throw misuse('saveInSync(db, value) needs the very handle that dbStore({ db }) was given');
  }

  /** @type {Transactions['fateOf']} */
  async fateOf(owner, saves) {
    const handle = this.#handle;
    if (handle.isInTransaction()) return 'open';
    /** @type {Held | null} */
    const held = handle.apply('read', owner);
    if (held?.state !== 'completed' && held?.token === owner.token) return 'unsaved';
    return findSave(saves, held) ?? 'gone';
  }
}

module.exports = { HandleTransactions };
