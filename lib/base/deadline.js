'use strict';

const { systemClock, timedOut } = require('./clock');
const { LONGEST_TIMER_MS } = require('./options');

/** For drivers, whose connections live in real time. */
const withDeadline = systemClock.withDeadline.bind(systemClock);

/**
 * Doubles `ms` for each earlier call that is unanswered. Those still hold a connection or a place
 * in the client's queue, so they must not pile up.
 * @param {number} ms
 * @param {number} unanswered
 */
const doubled = (ms, unanswered) => Math.min(ms * 2 ** unanswered, LONGEST_TIMER_MS);

/**
 * How long a call may go unanswered before its connection is suspected of being dead.
 * @param {number} timeoutMs
 */
const overdueAfter = (timeoutMs) => Math.min(timeoutMs / 2, 500);

module.exports = { overdueAfter, doubled, timedOut, withDeadline };
