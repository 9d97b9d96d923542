'use strict';

const { reasonOf } = require('../base/errors');
const { ignore } = require('../base/events');

const OUT_OF_REACH =
  /^(TIMEOUT|E(?!RR)[A-Z_]{3,}|08\w{3}|57P0\d|CLUSTERDOWN|LOADING|SQLITE_CANTOPEN|PROTOCOL_CONNECTION_LOST)$/;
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
  if (reason !== 'UNKNOWN') return OUT_OF_REACH.test(reason);
  return CUT_OFF.some((it) => it.test(error?.message));
}

/**
 * pg and node-redis emit `error` when a connection breaks, which ends a process that has no
 * listener. The calls that were under way fail by themselves.
 * @param {any} client
 */
function surviveErrorEvents(client) {
  if (client.listeners?.('error').includes(ignore) === false) client.on('error', ignore);
}

module.exports = { isOutOfReach, surviveErrorEvents };
