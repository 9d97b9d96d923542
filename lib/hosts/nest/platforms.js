'use strict';

// Nest's response is taken where its platform sends it, after every interceptor and filter. So a
// replay takes the place of whatever Nest goes on to send.

const { guessSender } = require('../../http/statuses');
const fastifyReply = require('../fastify/reply');
const fastifyRequest = require('../fastify/request');
const { LentReply } = require('../fastify/handler');
const { HandlerCall } = require('../node/handler-call');
const { respond } = require('../node/replay');
const { isOver, requestOf } = require('../node/request');
const { prepareForWrapping } = require('../node/shapes');
const { watchResponse } = require('../node/watch');

/** @import { ServerResponse } from 'node:http' */
/** @import { HttpRequest, HttpResponse } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { Route } from './routes' */

/**
 * The response as the handler has it, which shows the calls that are its own.
 * @typedef {object} Loan
 * @property {object} response
 * @property {() => void} onSilentReturn
 * @property {(value: unknown) => void} sendLate Answers with a result that came after a timeout.
 */

/**
 * @typedef {object} Platform
 * @property {(request: any, response: any) => HttpRequest} requestOf
 * @property {(request: any, response: any) => boolean} isOver
 * @property {(request: any, response: any, exchange: Exchange, route: Route) => Loan} watch
 * @property {(response: any, answerOf: () => HttpResponse) => void} answerWith In place of what is
 *   sent next.
 */

const WRITERS = ['writeHead', 'flushHeaders', 'write', 'end'];

/**
 * Files, events and some filters write straight to Node's response. Their first call is turned into
 * `answer`, and the rest are dropped.
 * @param {ServerResponse} res
 * @param {() => void} answer
 * @returns {() => void} Puts the response's methods back.
 */
function divertWrites(res, answer) {
  const own = WRITERS.map((name) => Object.getOwnPropertyDescriptor(res, name));
  const { writeHead } = res;
  let isAnswered = false;

  function restore() {
    for (const [at, name] of WRITERS.entries()) {
      if (own[at]) Object.defineProperty(res, name, own[at]);
      else Reflect.deleteProperty(res, name);
    }
  }

  /** @type {(name: string, args: unknown[]) => unknown} */
  function divert(name, args) {
    if (!isAnswered) {
      isAnswered = true;
      restore();
      answer();
      install();
    } else if (name === 'writeHead' && !res.headersSent) {
      // Earlier middleware has put the answer off, and sends it now.
      return Reflect.apply(writeHead, res, args);
    }
    return name === 'write' || res;
  }

  function install() {
    for (const name of WRITERS)
      Reflect.set(res, name, (/** @type {unknown[]} */ ...args) => divert(name, args));
  }

  install();
  return restore;
}

/** @type {Platform} */
const EXPRESS = {
  requestOf(req, res) {
    prepareForWrapping(req, res);
    return requestOf(req, res);
  },
  isOver,
  watch(req, res, exchange, { isFiltered, sendsEvents }) {
    const calls = watchResponse(req, res, exchange, guessSender, isFiltered());
    const call = new HandlerCall(calls);
    call.onStarted(true);
    // Nest sends the head of those for the handler, while it runs.
    if (sendsEvents) calls.current = undefined;
    const response = /** @type {import('express').Response} */ (call.res);
    return {
      response,
      onSilentReturn: () => call.onResolved(),
      sendLate(value) {
        if (value === null) response.send();
        else if (typeof value === 'object') response.json(value);
        else response.send(String(value));
      },
    };
  },
  answerWith(res, answerOf) {
    const answer = () => res.writableEnded || respond(res, answerOf());
    const restore = divertWrites(res, answer);
    const send = () => (restore(), answer(), res);
    Object.assign(res, { send, json: send, redirect: send, render: send });
  },
};

/** @type {Platform} */
const FASTIFY = {
  requestOf: fastifyRequest.requestOf,
  isOver: (request, reply) => isOver(request.raw, reply.raw),
  watch(_request, reply, exchange, { isFiltered }) {
    const lent = new LentReply(reply, exchange, isFiltered());
    return {
      response: lent.proxy,
      onSilentReturn: () => lent.onSilentReturn(),
      sendLate: (value) => lent.end(value),
    };
  },
  answerWith(reply, answerOf) {
    const restore = divertWrites(reply.raw, () => fastifyReply.respondPast(reply, answerOf()));
    fastifyReply.answerWith(reply, () => (restore(), answerOf()));
  },
};

const platformOf = (/** @type {any} */ response) => (response.hijack ? FASTIFY : EXPRESS);

module.exports = { platformOf };
