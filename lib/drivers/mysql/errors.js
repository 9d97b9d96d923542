'use strict';

// What a MySQL or MariaDB error says about the statement that met it, by its number.

const { failure } = require('../../base/errors');
const { noEffect } = require('../contract');

/** @param {number[]} numbers */
const hasNumber =
  (...numbers) =>
  (/** @type {any} */ error) =>
    numbers.includes(error?.errno);

/** The server answered, so the statement was undone. */
const isFromServer = (/** @type {any} */ error) =>
  error?.errno > 0 && typeof error.sqlState === 'string';

/** A lock wait that ran out, a deadlock, a row newer than the snapshot, or a lock that was not waited for. */
const isConflict = hasNumber(1205, 1213, 1020, 3572);

/** After a failover the connection is to a replica, and a new one may reach the primary. */
const isReadOnly = hasNumber(1290, 1792, 1836);

/** A shutdown, a kill or a failed commit, after which a write may or may not stand. */
const isInterrupted = hasNumber(1053, 1180, 1317, 1927, 4031);

/** The server has rolled back the whole transaction: a deadlock, or a row newer than its snapshot. */
const ENDS_TRANSACTION = [1213, 1020];

/** @type {(error: any, number: number) => boolean} Each ORM wraps the server's error in its own way. */
const wraps = (error, number) =>
  [error, error?.cause, error?.original].some((it) => it?.errno === number) ||
  String(error?.message).includes(`\`${number}\``);

const isInTransaction = (/** @type {unknown} */ error) => wraps(error, 1568);
const endedTransaction = (/** @type {unknown} */ error) =>
  ENDS_TRANSACTION.some((number) => wraps(error, number));

const isAtLimit = hasNumber(1040, 1203, 1226);
const isDenied = hasNumber(1044, 1142, 1143);
const isTableMissing = hasNumber(1146);

const isRejection = (/** @type {any} */ error) =>
  isFromServer(error) && !error.fatal && !isInterrupted(error) && !error.sqlState.startsWith('08');

const tooLarge = () =>
  noEffect(
    failure("the statement is over the server's max_allowed_packet", 'ER_NET_PACKET_TOO_LARGE'),
  );

const isValueRefused = (/** @type {any} */ error) => error?.code === 'ER_NET_PACKET_TOO_LARGE';

/** @param {any} error */
const leavesSound = (error) =>
  isRejection(error) ? !isReadOnly(error) : isValueRefused(error) && !error.errno;

/** Anything but the connection or the table as a whole: a trigger can raise any error. */
const isRowFault = (/** @type {unknown} */ error) =>
  isValueRefused(error) ||
  (isRejection(error) && !isReadOnly(error) && !isDenied(error) && !isTableMissing(error));

module.exports = {
  endedTransaction,
  isAtLimit,
  isConflict,
  isDenied,
  isInTransaction,
  isReadOnly,
  isRejection,
  isRowFault,
  isTableMissing,
  isValueRefused,
  leavesSound,
  tooLarge,
};
