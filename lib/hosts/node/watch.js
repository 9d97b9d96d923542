'use strict';

const { headOf } = require('../../http/forms');
const { Capture } = require('./capture');
const { Head } = require('./head');
const { routeOf } = require('./route');

/** @import { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http' */
/** @import { Answer } from '../../engine/records' */
/** @import { Exchange } from '../../http/exchange' */

/**
 * Settles the key with the response that an Express handler is about to write.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 * @param {Exchange} exchange
 * @param {boolean} [mayBeOwn] As in `Exchange.answer`.
 */
function watchResponse(req, res, exchange, mayBeOwn) {
  const head = new Head(req, res);
  exchange.allowSaveIn(() => routeOf(res, head));
  return new Capture(req, res, head, exchange, (answer) => {
    // connect-timeout has answered in place of a handler that may still be working.
    if (Object(req).timedout) exchange.doubt();
    return exchange.answer(answer, mayBeOwn);
  });
}

/**
 * The same for a response that is written past a framework. Stop it when the framework sends one.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 * @param {Exchange} exchange
 * @param {OutgoingHttpHeaders} before The headers from outside the guard.
 */
function watchRawWrites(req, res, exchange, before) {
  const marked = (/** @type {Answer} */ { head = '{}' }) => headOf(JSON.parse(head), 'raw');
  return new Capture(req, res, new Head(req, res, before), exchange, (answer) =>
    exchange.answer({ ...answer, head: marked(answer) }, true),
  );
}

module.exports = { watchRawWrites, watchResponse };
