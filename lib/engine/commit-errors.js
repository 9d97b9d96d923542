'use strict';

// What can go wrong with a save inside a transaction. Each misuse says what to write instead.

const { IdempotencyError, failure, misuse, reasonOf } = require('../base/errors');

/** @typedef {(method: string) => Error & { code: string }} Misuse */

const IS_HELD = 'Writes made so far may have committed, so the key is held as result-unavailable';

/** @type {Misuse} */
const noTransactions = (method) =>
  misuse(
    `${method}() needs a store whose records are in the same database: a PostgresAdapter, ` +
      'MysqlAdapter or MongoAdapter for saveIn, or a dbStore for saveInSync, with no method overridden. On this store, just ' +
      'return the value or send the response',
  );

/**
 * @param {string} method
 * @param {string} right
 */
const wrongMethod = (method, right) => misuse(`On this store, call ${right}() and not ${method}()`);

/** @type {Misuse} */
const tooLate = (method) =>
  misuse(
    `${method}() was called after its run had ended. Await the transaction before the handler ` +
      'returns or answers',
  );

/** @type {Misuse} */
const insideStoreTransaction = (method) =>
  misuse(
    `transaction() saves what its handler returns, so return the value in place of ${method}(). ` +
      'For a transaction of your own, use execute()',
  );

/** @type {Misuse} */
const noTransaction = (method) =>
  misuse(
    method === 'saveIn'
      ? `saveIn() needs an open transaction, and was given a pool, a db or one that has ended. ` +
          `Write db.transaction(async (tx) => saveIn(tx, await work(tx))), or on MongoDB use ` +
          `withTransaction. ${IS_HELD}`
      : `saveInSync() was called with no transaction open. Call it between BEGIN and COMMIT, ` +
          `as in db.transaction(() => saveInSync(db, work()))(). ${IS_HELD}`,
  );

const handlersSaveInStep = () =>
  misuse(
    "The handler's saveIn() ends the run, and was called while a step runs. Inside a step, use the " +
      "step's own, as in step(name, ({ saveIn }) => ...)",
  );

const endedByHandler = () =>
  misuse(
    'The handler ended the transaction itself. transaction() owns COMMIT and ROLLBACK. For a ' +
      `transaction of your own, use execute() with saveIn(). ${IS_HELD}`,
  );

/** @type {Misuse} */
const repeated = (method) =>
  misuse(`${method}() was called twice in one transaction. Call it once, last, with the result`);

/** @type {Misuse} */
const notAwaited = (method) =>
  misuse(`${method}() was given a promise or a query as its value. Await that first`);

/**
 * @param {string} method
 * @param {unknown} [cause]
 */
const notJson = (method, cause) =>
  Object.assign(
    misuse(
      `${method}() was given a value that is not JSON. Turn a BigInt into a string, and leave ` +
        'out functions and cycles',
    ),
    cause === undefined ? {} : { cause },
  );

const cannotSeeRecord = () =>
  misuse(
    "saveIn() was given a transaction that cannot see the key's record, and has rolled it back. " +
      "Begin it inside the handler, on the same database and schema as the adapter's table",
  );

const notCommitted = () =>
  new IdempotencyError(
    'The handler claimed success, but the transaction that was to save its answer did not commit. ' +
      'Look for a rollback, a savepoint that was undone, or an SQL error that was caught',
    'IDEMPOTENCY_NOT_COMMITTED',
  );

const locked = () => failure("another transaction has locked the key's row", 'ROW_LOCKED');

/**
 * @param {string} why
 * @param {string} reason
 * @param {unknown} [cause]
 */
function inDoubt(why, reason, cause) {
  const message = `The handler ran, and ${why}. A retry with the same key is safe`;
  const options = cause === undefined ? undefined : { cause };
  const error = new IdempotencyError(message, 'IDEMPOTENCY_STORE_UNAVAILABLE', options);
  return Object.assign(error, { reason });
}

const stillOpen = () =>
  inDoubt(
    'its transaction is still open after storeTimeoutMs. End it before returning or answering',
    'TRANSACTION_OPEN',
  );

/** @param {unknown} cause */
const cannotSay = (cause) =>
  inDoubt('the store cannot say whether its transaction committed', reasonOf(cause), cause);

const vanished = () =>
  inDoubt(
    'the store cannot say whether its transaction committed, since the record is gone',
    'RECORD_GONE',
  );

/**
 * The error for the caller of a handler that threw: its own, unless its transaction is in doubt.
 * @param {any} thrown
 * @param {import('./commit').Conclusion | undefined} conclusion
 */
function errorAfter(thrown, conclusion) {
  const error = conclusion?.outranksThrow && conclusion.error;
  if (!error || thrown?.code === error.code) return thrown;
  return Object.defineProperty(error, 'cause', { value: thrown, configurable: true });
}

module.exports = {
  cannotSay,
  cannotSeeRecord,
  endedByHandler,
  errorAfter,
  handlersSaveInStep,
  insideStoreTransaction,
  locked,
  noTransaction,
  noTransactions,
  notAwaited,
  notCommitted,
  notJson,
  repeated,
  stillOpen,
  tooLate,
  vanished,
  wrongMethod,
};
