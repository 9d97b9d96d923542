'use strict';

const { performance } = require('node:perf_hooks');
const { backoff } = require('../base/backoff');
const { sleep } = require('../base/timers');

/** For a caller that has no deadline. */
const DEFAULT_PATIENCE_MS = 5000;
const FIRST_PAUSE_MS = 2;

/**
 * Tries again, for up to `timeoutMs`, while `attempt` fails on a lock. Waiting inside the database
 * would hold a connection, and with it every call behind this one.
 * @template T
 * @param {() => Promise<T>} attempt
 * @param {{ isLocked: (error: unknown) => boolean, longestPauseMs: number }} policy
 * @param {number | undefined} timeoutMs
 * @returns {Promise<T>}
 */
function retryWhileLocked(attempt, { isLocked, longestPauseMs }, timeoutMs) {
  const giveUpAt = performance.now() + (timeoutMs ?? DEFAULT_PATIENCE_MS);
  return attempt().catch(async (error) => {
    for (let attempts = 0; ; attempts++) {
      const pauseMs = backoff(FIRST_PAUSE_MS, attempts, longestPauseMs);
      if (!isLocked(error) || performance.now() + pauseMs >= giveUpAt) throw error;
      // A caller with a deadline has a timer of its own, which decides if the process stays alive.
      await sleep(pauseMs * (0.5 + Math.random() / 2), null, { ref: timeoutMs === undefined });
      try {
        return await attempt();
      } catch (next) {
        error = next;
      }
    }
  });
}

module.exports = { DEFAULT_PATIENCE_MS, retryWhileLocked };
