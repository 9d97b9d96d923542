'use strict';

const { Capture } = require('./capture');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Run } from '../../engine/run' */

/**
 * Settles `run` with the response that the handler is about to write.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 * @param {Run} run
 * @param {{ maxBodyBytes: number, keeps: (status: number) => boolean }} settings
 */
function watchResponse(req, res, run, { maxBodyBytes, keeps }) {
  new Capture(req, res, maxBodyBytes, (answer) => {
    const isSuccess = answer.status >= 200 && answer.status < 300;
    const isDecided = run.choice === 'keep' || run.choice === 'release';
    return run.settle(answer, isSuccess, isDecided || keeps(answer.status));
  });
}

module.exports = { watchResponse };
