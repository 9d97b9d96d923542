'use strict';

// Nest's response is taken where its platform sends it, after every interceptor and filter. So a
// replay takes the place of whatever Nest goes on to send.

const fastifyReply = require('../fastify/reply');
const fastifyRequest = require('../fastify/request');
const { respond } = require('../node/replay');
const { isOver, requestOf } = require('../node/request');
const { watchResponse } = require('../node/watch');

/** @import { HttpRequest, HttpResponse } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */

/**
 * @typedef {object} Platform
 * @property {(request: any, response: any) => HttpRequest} requestOf
 * @property {(request: any, response: any) => boolean} isOver
 * @property {(request: any, response: any, exchange: Exchange, mayBeOwn: boolean) => void} watch
 * @property {(response: any, answerOf: () => HttpResponse) => void} answerWith On the next `send`.
 */

/** @type {Platform} */
const EXPRESS = {
  requestOf,
  isOver,
  watch: watchResponse,
  answerWith(res, answerOf) {
    const send = () => (res.writableEnded || respond(res, answerOf()), res);
    Object.assign(res, { send, json: send, redirect: send, render: send });
  },
};

/** @type {Platform} */
const FASTIFY = {
  requestOf: fastifyRequest.requestOf,
  isOver: (request, reply) => isOver(request.raw, reply.raw),
  watch(_request, reply, exchange, mayBeOwn) {
    fastifyReply.watchReply(reply, exchange, mayBeOwn);
    if (!mayBeOwn) return;
    // A handler that returns its reply has ended, though its promise waits for the response.
    const { then } = reply;
    reply.then = (/** @type {unknown[]} */ ...args) => (
      exchange.onReturn(),
      then.apply(reply, args)
    );
  },
  answerWith: fastifyReply.answerWith,
};

const platformOf = (/** @type {any} */ response) => (response.hijack ? FASTIFY : EXPRESS);

module.exports = { platformOf };
