'use strict';

const { misuse } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { checkClient } = require('../client-errors');
const { markOf } = require('../contract');
const { SqlDriver } = require('../sql/driver');
const { fateOf } = require('../sql/fate');
const { CHANGES, rowsIn, savingOf } = require('./commands');
const { sendTo } = require('./server');
const { MongoTable, isTooLarge } = require('./table');

/** @import { Driver, Joined, SaveOutcome, Saving, Transactions } from '../contract' */

/** A duplicate key, a write conflict, and no such transaction. */
const ENDS_A_TRANSACTION = [11000, 112, 251];
const doomed = new WeakSet();

/**
 * The transaction of the user's `ClientSession`. Its errors are the driver's own, by whose labels
 * `withTransaction` knows to try again.
 * @implements {Joined}
 */
class JoinedSession {
  #session;
  #table;

  /**
   * @param {any} session
   * @param {MongoTable} table
   */
  constructor(session, table) {
    // A client, a `Db` or a connection has no transaction, and is refused later as such.
    const isKnown = session?.inTransaction
      ? session.client?.db
      : (session?.startSession ?? session?.collection);
    if (typeof isKnown !== 'function') {
      throw misuse(
        'saveIn(session, value) needs a ClientSession of the MongoDB driver or Mongoose',
      );
    }
    if (!table.server.hasTransactions && session.inTransaction?.()) {
      throw misuse('saveIn() needs a replica set. On a standalone server, just return the value');
    }
    this.#session = session;
    this.#table = table;
  }

  /** @param {object} command It goes by the session's own client, which may not be the adapter's. */
  #send(command) {
    const session = this.#session;
    // Once its transaction has ended, a session's writes commit by themselves.
    if (!session.inTransaction()) return Promise.reject(misuse('The transaction has ended'));
    return sendTo(session.client.db(this.#table.server.db.databaseName), command, { session });
  }

  /** @type {(call: Saving, earlier: Saving[]) => Promise<SaveOutcome>} */
  async save(call, earlier) {
    const { writer } = this.#table;
    if (this.isOutsideTransaction()) return 'no_transaction';
    writer.expectLock(call.key, this.#session);
    return this.#save(call, earlier).catch((error) => {
      // The server ends a transaction at its first error.
      writer.expectNoLock(call.key);
      throw error;
    });
  }

  /** @type {(call: Saving, earlier: Saving[]) => Promise<SaveOutcome>} */
  async #save(call, earlier) {
    const { commands } = this.#table;
    if ((await this.#send(commands.change([savingOf(call)]))).nModified === 1) return 'saved';
    // If the key has changed since the transaction's snapshot, this is a conflict.
    await this.#send(commands.change([CHANGES.touch(call)]));
    const [seen] = rowsIn(await this.#send(commands.owners([call.key])));
    const isOwnSave = earlier.some((save) => markOf(save) === seen?.token);
    const isUncommitted =
      isOwnSave &&
      (await this.#table.owner({ key: call.key, timeoutMs: call.timeoutMs }))?.token === call.token;
    return isUncommitted ? 'repeated' : 'fenced';
  }

  isOutsideTransaction() {
    return !this.#session.inTransaction?.();
  }

  /**
   * After `abortTransaction`, the handler's later writes would commit. After a write that fails, none
   * can. Ending the session is surer, but `withTransaction` then hides the handler's error behind its own.
   */
  async doom() {
    const session = this.#session;
    const failure = await this.#send(this.#table.commands.doom).catch((error) => error);
    // A handler that catches the error is called again and again.
    if (!ENDS_A_TRANSACTION.includes(failure?.code) || doomed.has(session)) {
      await session.endSession().catch(ignore);
    }
    doomed.add(session);
  }
}

/** @implements {Driver} */
class MongoDriver extends SqlDriver {
  kind = 'mongodb';

  /**
   * @param {object} db
   * @param {{ collection: string, hashKeys?: boolean }} options
   */
  constructor(db, { collection, hashKeys }) {
    const expected = "the driver's Db, as from client.db(), or a Mongoose connection";
    checkClient(
      'MongoAdapter',
      db,
      expected,
      (it) => it.collection && (it.command || it.getClient),
    );
    const table = new MongoTable(db, collection);
    super(table, { table: collection, hashKeys });
    /** @type {Transactions} */
    this.transactions = {
      method: 'saveIn',
      join: (session) => new JoinedSession(session, table),
      isTooLarge: ({ record }) => isTooLarge(record),
      async fateOf(owner, saves) {
        const fate = await fateOf(table, owner, saves);
        if (fate !== 'open') table.writer.expectNoLock(owner.key);
        return fate;
      },
    };
  }
}

module.exports = { MongoDriver };
