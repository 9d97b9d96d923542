'use strict';

const { Capture } = require('./capture');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Answer } from '../../engine/records' */
/** @import { Run } from '../../engine/run' */

/**
 * Settles `run` with the response that the handler is about to write.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 * @param {Run} run
 * @param {{ maxBodyBytes: number, keeps: (status: number) => boolean }} settings
 */
function watchResponse(req, res, run, { maxBodyBytes, keeps }) {
  /** @param {Answer} answer */
  function settle(answer) {
    // connect-timeout has answered in place of a handler that may still be working.
    if (run.choice === undefined && Object(req).timedout) run.abandon();
    const isSuccess = answer.status >= 200 && answer.status < 300;
    const isDecided = run.choice === 'keep' || run.choice === 'release';
    return run.settle(answer, isSuccess, isDecided || keeps(answer.status));
  }

  // A begun response means that the work is done. If the lease ended while the rest of it is
  // awaited, a retry would do that work again.
  function onWait() {
    run.holdLease();
    return run.canRenew ? Infinity : run.leaseLeftMs / 2;
  }

  new Capture(req, res, maxBodyBytes, settle, onWait);
}

module.exports = { watchResponse };
