'use strict';

const { reasonOf } = require('../base/errors');
const { ignore } = require('../base/events');

const OUT_OF_REACH = [
  /^(TIMEOUT|E(CONN|HOST|NET|ADDR|AI_)\w+|ETIMEDOUT|EPIPE|ENOTFOUND|ENOENT|E[MN]FILE)$/,
  /^(08\w{3}|57P0\d|CLUSTERDOWN|LOADING|SQLITE_CANTOPEN|PROTOCOL_CONNECTION_LOST)$/,
];
/** The store is locked, overloaded or read-only, whatever it was sent. */
const BUSY = [
  /^(ROW_LOCKED|SQLITE_BUSY|(40|53)\w{3}|25006|55P03|57014)$/,
  /^(READONLY|OOM|BUSY|TRYAGAIN|MASTERDOWN|NOREPLICAS|MISCONF)$/,
  /^ER_(LOCK_\w+|CON_COUNT_ERROR|OPTION_PREVENTS_STATEMENT|READ_ONLY_MODE|SERVER_SHUTDOWN)$/,
];
/** ioredis, node-redis and pg give these with no code. */
const CUT_OFF = [
  /max retries|connection (is closed|terminated|error)|client is (closed|offline)/i,
  /socket closed|isn't writeable|isn't ready|refresh slots|timed out|timeout/i,
];

/**
 * Whether the store gave no answer, as opposed to a refusal.
 * @param {any} error
 */
function isOutOfReach(error) {
  const reason = reasonOf(error);
  if (reason !== 'UNKNOWN') return OUT_OF_REACH.some((it) => it.test(reason));
  return CUT_OFF.some((it) => it.test(error?.message));
}

/** @param {unknown} error Of a write. Gives whether what was written may be to blame. */
const isRefusal = (error) => !isOutOfReach(error) && !BUSY.some((it) => it.test(reasonOf(error)));

/**
 * pg and node-redis emit `error` when a connection breaks, which ends a process that has no
 * listener. The calls that were under way fail by themselves.
 * @param {any} client
 */
function surviveErrorEvents(client) {
  if (client.listeners?.('error').includes(ignore) === false) client.on('error', ignore);
}

module.exports = { isOutOfReach, isRefusal, surviveErrorEvents };
