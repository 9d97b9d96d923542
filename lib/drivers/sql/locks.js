'use strict';

const { failure } = require('../../base/errors');
const { noEffect } = require('../contract');
const { retryWhileLocked } = require('../retry');

/** @import { SaveOutcome } from '../contract' */

const rowLocked = () => noEffect(failure('another transaction has locked its row', 'ROW_LOCKED'));

const isRowLocked = (/** @type {any} */ error) => error?.code === 'ROW_LOCKED';

/** @param {(error: unknown) => boolean} [isConflict] What else is cured by trying again. */
const lockPolicy = (isConflict = () => false) => ({
  isLocked: (/** @type {unknown} */ error) => isRowLocked(error) || isConflict(error),
  longestPauseMs: 100,
});

/**
 * Repeats a save that skipped a locked row. After any other conflict the transaction is lost.
 * @param {() => Promise<SaveOutcome>} attempt
 * @param {number | undefined} timeoutMs
 * @returns {Promise<SaveOutcome>}
 */
const saveOnceUnlocked = (attempt, timeoutMs) =>
  retryWhileLocked(attempt, lockPolicy(), timeoutMs).catch((error) =>
    isRowLocked(error) ? 'locked' : Promise.reject(error),
  );

module.exports = { isRowLocked, lockPolicy, rowLocked, saveOnceUnlocked };
