'use strict';

// What a Postgres error says about the statement that met it, by its SQLSTATE.

/** @param {RegExp} states */
const hasState = (states) => (/** @type {any} */ error) =>
  /^[\dA-Z]{5}$/.test(error?.code) && 'severity' in error && states.test(error.code);

/** Postgres turned the statement down, as opposed to being out of reach or out of resources. */
const isRejection = hasState(/^(?!08|25P03|53|57|58|XX)/);

/** The connection is sound, and the statement was rolled back. */
const isStatementError = hasState(/^(?!08|25P03|57P|58|XX)/);

/** A new connection may do better than one to a replica, or one that has lost its prepared statements. */
const leavesSound = (/** @type {any} */ error) =>
  isStatementError(error) && !/^(25006|26000|42P05)$/.test(error.code);

/** Anything but the connection, the server or the table as a whole: a trigger can raise any state. */
const isRowFault = hasState(/^(?!08|25|28|3D|3F|42P01|42703|53|57|58)/);

/** The value's encoding or size, which no retry changes. */
const isValueRefused = hasState(/^(22021|22P05|54000)$/);

/** PgBouncer has no state of its own for it. */
const isAtLimit = (/** @type {any} */ error) =>
  error?.code === '53300' || /no more connections allowed/.test(error?.message);

/** The app's transaction will end, and is waited for. One that a hook has left open never does. */
class ClientInTransaction extends Error {
  code = 'TRANSACTION_OPEN';
}

const transactionOpen = () =>
  new ClientInTransaction("a transaction is open on the adapter's client. Give it a pg Pool");

const isSerializationFailure = hasState(/^40001$/);
/** Only an insert has a limit on its wait for a lock. */
const isBeingInserted = hasState(/^55P03$/);
const isCancelled = hasState(/^57014$/);
const isConflict = (/** @type {any} */ error) =>
  error instanceof ClientInTransaction || /^(40001|40P01|26000|42P05)$/.test(error?.code);

/** @param {any} error */
const hadNoEffect = (error) =>
  isStatementError(error) || error?.syscall === 'connect' || error?.syscall === 'getaddrinfo';

module.exports = {
  hadNoEffect,
  isAtLimit,
  isBeingInserted,
  isCancelled,
  isConflict,
  isRejection,
  isRowFault,
  isSerializationFailure,
  isStatementError,
  isValueRefused,
  leavesSound,
  transactionOpen,
};
