'use strict';
// `store.resume`: runs a handler on a key whose client never came back.

const { Answer: Grade, Answerer, Handler } = require('../base/native');
const { IdempotencyInFlightError, inFlight } = require('../base/errors');
const { Context } = require('../engine/context');

/** @import { ResultMetadata, ResumeContext } from '../../index' */
/** @import { Engine } from '../engine/engine' */
/** @import { Answer } from '../engine/records' */
/** @import { Run } from '../engine/run' */

/**
 * Gives false if the key was lost before the handler could start.
 * @param {Engine} engine
 * @param {Run} run
 * @param {(context: ResumeContext) => unknown} handler
 * @param {(value: unknown) => Answer} answerOf
 */
async function finish(engine, run, handler, answerOf) {
  try {
    for (let confirming; (confirming = run.start());) await confirming;
  } catch (error) {
    if (error instanceof IdempotencyInFlightError) return false;
    throw error;
  }
  run.answerOf = answerOf;
  const metadata = /** @type {ResultMetadata | undefined} */ (run.request.metadata);
  let answer;
  try {
    answer = answerOf(await handler(Object.assign(new Context(run), { metadata })));
  } catch (error) {
    throw await run.fail(error);
  }
  run.note(Handler.Succeeded);
  const conclusion = await run.settle(Answerer.Handler, Grade.Success, answer);
  if (conclusion?.error) throw conclusion.error;
  if (run.lease.loss === 'FENCED') throw inFlight(engine.backend.leaseMs);
  if (answer.error && !conclusion?.save) throw engine.report(run.request, answer.error);
  return true;
}

module.exports = { finish };
