'use strict';

const { allowSaveIn, settle } = require('../../http/settle');
const { Capture } = require('./capture');
const { routeOf } = require('./route');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Answer } from '../../engine/records' */
/** @import { Run } from '../../engine/run' */
/** @import { Guard } from '../../http/decision' */

/**
 * Settles `run` with the response that the handler is about to write.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 * @param {Run} run
 * @param {Guard} guard
 */
function watchResponse(req, res, run, guard) {
  /** @param {Answer} answer */
  function onAnswer(answer) {
    // connect-timeout has answered in place of a handler that may still be working.
    if (run.choice === undefined && Object(req).timedout) run.abandon();
    return settle(guard, run, answer);
  }

  // A begun response means that the work is done. If the lease ended while the rest of it is
  // awaited, a retry would do that work again.
  function onWait() {
    run.holdLease();
    return run.canRenew ? Infinity : run.leaseLeftMs / 2;
  }

  const capture = new Capture(req, res, guard.settings.maxBodyBytes, onAnswer, onWait);
  allowSaveIn(guard, run, () => routeOf(res, capture.head));
}

module.exports = { watchResponse };
