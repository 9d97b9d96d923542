'use strict';

// What a Postgres error says about the statement that met it, by its SQLSTATE.

/** @param {RegExp} states */
const hasState = (states) => (/** @type {any} */ error) =>
  /^[\dA-Z]{5}$/.test(error?.code) && 'severity' in error && states.test(error.code);

/** Postgres turned the statement down, as opposed to being out of reach or out of resources. */
const isRejection = hasState(/^(?!08|25P03|53|57|58|XX)/);

/** The connection is sound, and the statement was rolled back. */
const isStatementError = hasState(/^(?!08|25P03|57P|58|XX)/);

/** Anything but the connection, the server or the table as a whole: a trigger can raise any state. */
const isRowFault = hasState(/^(?!08|25|28|3D|3F|42P01|42703|53|57|58)/);

/** The value's encoding or size, which no retry changes. */
const isValueRefused = hasState(/^(22021|22P05|54000)$/);

/** The server is stopping, starting or recovering. */
const isRestarting = hasState(/^57P0[123]$/);

const isSerializationFailure = hasState(/^40001$/);
/** Only an insert has a limit on its wait for a lock. */
const isBeingInserted = hasState(/^55P03$/);
const isCancelled = hasState(/^57014$/);
const isConflict = hasState(/^(40001|40P01)$/);

/** @param {any} error */
const hadNoEffect = (error) =>
  isStatementError(error) || error?.syscall === 'connect' || error?.syscall === 'getaddrinfo';

module.exports = {
  hadNoEffect,
  isBeingInserted,
  isCancelled,
  isConflict,
  isRejection,
  isRestarting,
  isRowFault,
  isSerializationFailure,
  isStatementError,
  isValueRefused,
};
