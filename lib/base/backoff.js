'use strict';

const { LONGEST_TIMER_MS } = require('./options');

const PROBE_PAUSE_MS = 250;
const PROBES_PER_STEP = 120;

/**
 * A pause or a time limit that doubles with each earlier attempt.
 * @param {number} firstMs
 * @param {number} attempts
 */
const backoff = (firstMs, attempts, longestMs = LONGEST_TIMER_MS) =>
  Math.min(firstMs * 2 ** attempts, longestMs);

/**
 * The pause between the calls that find out when a silent store is back. It grows slowly, since
 * each of them stays in the client's queue until then.
 * @param {number} probes How many have gone unanswered.
 */
const probePause = (probes) => PROBE_PAUSE_MS * Math.ceil(probes / PROBES_PER_STEP);

/**
 * How long a call may go unanswered before its connection is suspected of being dead.
 * @param {number} timeoutMs
 */
const overdueAfter = (timeoutMs) => Math.min(timeoutMs / 2, 500);

module.exports = { backoff, overdueAfter, probePause };
