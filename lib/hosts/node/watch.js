'use strict';

const { headOf } = require('../../http/header-changes');
const { guessSender } = require('../../http/statuses');
const { watchSignal } = require('../signal');
const { Capture } = require('./capture');
const { isDisconnected } = require('./departure');
const { Head } = require('./head');
const { routeOf } = require('./route');

/** @import { IncomingMessage, OutgoingHttpHeaders, ServerResponse } from 'node:http' */
/** @import { Answer } from '../../engine/records' */
/** @import { Exchange, Sender } from '../../http/exchange' */
/** @import { Calls } from './handler-call' */

/**
 * Whether the handler took the request's `signal`, where it has one, and the client has left.
 * @param {object} request Node's, or a framework's own.
 * @param {IncomingMessage} req
 */
function watchAbort(request, req) {
  if (!('signal' in request)) return undefined;
  const isHeeded = watchSignal(request);
  return () => isHeeded() && isDisconnected(req);
}

/**
 * Settles the key with the response that an Express handler is about to write.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 * @param {Exchange} exchange
 * @param {(status: number) => Sender} senderOf For when no function has a proxy of `res`.
 * @param {boolean} [isFiltered] Whether a framework on top may change the handler's value.
 * @returns {Calls}
 */
function watchResponse(req, res, exchange, senderOf = guessSender, isFiltered = false) {
  const head = new Head(req, res);
  /** @type {Calls} */
  const calls = {
    res,
    exchange,
    route: () => routeOf(res, head, isFiltered || capture.isWrapped),
    current: undefined,
  };
  const capture = new Capture(req, res, head, exchange, {
    senderOf: (status) => calls.current?.senderOf(status) ?? senderOf(status),
    isHandlerSeen: () => calls.current !== undefined,
    answerOf: (answer) => answer,
  });
  exchange.attach(calls.route, watchAbort(req, req));
  return calls;
}

/**
 * The same for a response that is written past a framework. When the framework makes one, have the
 * result await its delivery.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 * @param {Exchange} exchange
 * @param {OutgoingHttpHeaders} before The headers from outside the guard.
 * @param {(status: number) => Sender} senderOf
 */
const watchRawWrites = (req, res, exchange, before, senderOf) =>
  new Capture(req, res, new Head(req, res, before), exchange, {
    senderOf,
    isHandlerSeen: () => true,
    answerOf: (answer) => ({ ...answer, head: headOf(JSON.parse(answer.head ?? '{}'), 'raw') }),
  });

module.exports = { watchAbort, watchRawWrites, watchResponse };
