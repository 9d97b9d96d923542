'use strict';

// What a route's response does to its key. A host says when the response is known, and holds its
// last bytes back until the key is settled.

const { differenceOf, savedAnswerOf } = require('./saved-answer');

/** @import { SavedResponse } from '../../index' */
/** @import { Commit } from '../engine/commit' */
/** @import { Answer } from '../engine/records' */
/** @import { Run } from '../engine/run' */
/** @import { Guard } from './decision' */
/** @import { Route } from './saved-answer' */

const isSuccess = (/** @type {Answer} */ { status }) => status >= 200 && status < 300;

/**
 * Lets the handler call `saveIn`.
 * @param {Guard} guard
 * @param {Run} run
 * @param {() => Route} route
 */
function allowSaveIn({ settings }, run, route) {
  run.answerOf = (value, options) =>
    savedAnswerOf(
      'saveIn',
      value,
      /** @type {SavedResponse} */ (options),
      route(),
      settings.maxBodyBytes,
    );
}

/**
 * Gives a promise if it is not done yet. If that rejects, the client must not get the response.
 * @param {Guard} guard
 * @param {Run} run
 * @param {Answer} answer
 */
function settle(guard, run, answer) {
  return run.commit ? settleAfter(run.commit, guard, run, answer) : store(guard, run, answer);
}

/** @type {(guard: Guard, run: Run, answer: Answer) => ReturnType<Run['settle']>} */
function store(guard, run, answer) {
  const isDecided = run.choice === 'keep' || run.choice === 'release';
  return run.settle(answer, isSuccess(answer), isDecided || guard.keeps(answer.status));
}

/**
 * @param {Commit} commit
 * @param {Guard} guard
 * @param {Run} run
 * @param {Answer} answer
 */
async function settleAfter(commit, guard, run, answer) {
  // The redirect after a form says that the work is done, as a 201 does.
  const claimsSuccess =
    isSuccess(answer) || (answer.status < 400 && commit.hasTried(answer.status));
  const conclusion = await commit.conclude(claimsSuccess);
  if (!conclusion) return store(guard, run, answer);
  if (conclusion.kind === 'committed') {
    const difference = await differenceOf(answer, conclusion.answer);
    if (!difference) return;
    const message =
      `A route answered with another ${difference} than it gave to saveIn, and retries get what ` +
      'was saved. Pass saveIn the same value, status and Location that the route sends.';
    return guard.warnOnce('IDEMPOTENCY_ANSWER_DIFFERS', message, 'saveIn');
  }
  // Any other response tells of the failure by itself.
  if (!claimsSuccess) return;
  const { kind, error } = conclusion;
  guard.warnOnce(error.code, `${error.message}.`);
  if (kind === 'failed') throw error;
}

module.exports = { allowSaveIn, settle };
