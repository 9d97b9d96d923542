'use strict';

// Tells when a handler ends. One that calls `reply.send` ends there, whatever it returns. A hook's
// timer can call the same method, so the handler is given a proxy of the reply.

const { isResponse } = require('../fetch/response');
const { isOver } = require('../node/request');
const { watchReply } = require('./reply');

/** @import { FastifyReply } from 'fastify' */
/** @import { Exchange } from '../../http/exchange' */

/**
 * @param {(reply: FastifyReply) => any} handle
 * @param {FastifyReply} reply
 * @param {Exchange} exchange
 */
function runHandler(handle, reply, exchange) {
  const raw = watchReply(reply, exchange);
  let [hasSent, awaitsReply] = [false, false];

  /** @param {any} payload */
  function end(payload) {
    if (payload instanceof Error) exchange.onThrow();
    else exchange.onReturn(isResponse(payload) ? payload.status : reply.statusCode);
  }

  /** @param {unknown} error */
  function fail(error) {
    exchange.onThrow();
    throw error;
  }

  /** @param {unknown} payload */
  function onResolved(payload) {
    // A stream has written nothing yet, and Fastify would send an empty response over it.
    if (hasSent && payload === undefined && !awaitsReply) return reply;
    if (hasSent || (payload === undefined && awaitsReply)) return payload;
    if (raw.isBegun) return (exchange.onReturn(), payload);
    end(payload);
    // Fastify sends no empty response to a client that has left, and the retry needs it.
    const isSkipped = payload === undefined && isOver(reply.request.raw, reply.raw);
    if (isSkipped && !exchange.isAnswered) reply.send();
    return payload;
  }

  /** @type {Record<PropertyKey, Function | undefined>} */
  const own = {
    send: (/** @type {unknown} */ payload) => (
      (hasSent = true),
      end(payload),
      reply.send(payload),
      proxy
    ),
    hijack: () => ((hasSent = true), exchange.onReturn(), reply.hijack(), proxy),
  };
  const proxy = new Proxy(reply, {
    get(target, name) {
      if (name === 'then') awaitsReply = true;
      return name === 'send' || name === 'hijack' ? own[name] : Object(target)[name];
    },
  });

  let result;
  try {
    result = handle(proxy);
  } catch (error) {
    fail(error);
  }
  if (typeof result?.then === 'function') return Promise.resolve(result).then(onResolved, fail);
  if (result !== undefined) end(result);
  return result;
}

module.exports = { runHandler };
