'use strict';

// Tells when a handler ends. One that calls `reply.send` ends there, whatever it returns. A hook's
// timer can call the same method, so the handler is given a proxy of the reply.

const { isStream } = require('../../base/is-stream');
const { UNAVAILABLE } = require('../../engine/records');
const { savedAnswerOf } = require('../../http/saved-answer');
const { isRefusal, isSuccess, isTimeout } = require('../../http/statuses');
const { isResponse } = require('../fetch/response');
const { isOver } = require('../node/request');
const { watchReply } = require('./reply');

/** @import { FastifyReply } from 'fastify' */
/** @import { Exchange, Sender } from '../../http/exchange' */
/** @import { Headers } from '../../http/saved-answer' */

/**
 * The reply of one guarded request, and the traps of the handler's proxy.
 * @implements {ProxyHandler<any>}
 */
class LentReply {
  hasSent = false;
  /** Whether the handler's promise waits for the response, and so says nothing of its own end. */
  isAwaited = false;
  /** Whether the handler's promise has yet to settle. */
  isPending = true;
  /** Whether it sent a timeout's status while it ran, as a timer of its own would. */
  #hasSentTimeout = false;
  /** Whether it then asked if the reply was sent, which its sender would not have to. */
  #hasAsked = false;
  /** @type {Headers | undefined} Those that it has set after a timeout. */
  #lateHeaders;
  #status;
  #reply;
  #exchange;
  #route;

  /**
   * @param {FastifyReply} reply
   * @param {Exchange} exchange
   * @param {boolean} [isFiltered] Whether a framework on top may change the handler's value.
   */
  constructor(reply, exchange, isFiltered = false) {
    const { raw, route } = watchReply(reply, exchange, isFiltered, (it) => this.#senderOf(it));
    this.raw = raw;
    /** @type {FastifyReply} */
    this.proxy = new Proxy(reply, this);
    this.#status = reply.statusCode;
    this.#reply = reply;
    this.#exchange = exchange;
    this.#route = route;
  }

  /**
   * Who has sent through the real reply. A plugin may do that for the handler.
   * @param {number} status
   * @returns {Sender}
   */
  #senderOf(status) {
    if (!isSuccess(status)) return isRefusal(status) ? 'handler' : 'other';
    return this.isPending && !this.isAwaited ? 'unclear' : 'handler';
  }

  /** @type {NonNullable<ProxyHandler<any>['get']>} */
  get(reply, name) {
    if (name === 'sent') this.#hasAsked = this.#hasSentTimeout;
    if (name === 'then') {
      this.isAwaited = true;
      if (this.#hasSentTimeout) this.onSilentReturn();
    }
    const isLate = this.#exchange.overtaking !== undefined;
    const note =
      name === 'send' ||
      name === 'hijack' ||
      name === 'code' ||
      name === 'status' ||
      (isLate && (name === 'header' || name === 'type'));
    if (!note) return reply[name];
    return (/** @type {any[]} */ ...args) => {
      this.#note(name, args);
      reply[name](...args);
      return this.proxy;
    };
  }

  /** @type {(name: string, args: any[]) => void} */
  #note(name, [first, second]) {
    if (name === 'send') {
      this.hasSent = true;
      this.#onSend(first);
    } else if (name === 'hijack') {
      this.hasSent = true;
    } else if (name === 'header' || name === 'type') {
      const [header, value] = name === 'type' ? ['content-type', first] : [first, second];
      (this.#lateHeaders ??= {})[String(header).toLowerCase()] = value;
    } else {
      this.#status = Number(first);
    }
  }

  /** @param {unknown} payload */
  #onSend(payload) {
    const [exchange, status] = [this.#exchange, this.#reply.statusCode];
    const isPlain = !(payload instanceof Error || isStream(payload) || isResponse(payload));
    const mayBeTimer = this.isPending && isTimeout(status) && isPlain;
    if (!mayBeTimer || exchange.overtaking) return this.end(payload);
    this.#hasSentTimeout = true;
    this.#status = 200;
    exchange.begin(status, 'unclear');
  }

  /** @param {any} payload What the handler has sent or returned. */
  end(payload) {
    const exchange = this.#exchange;
    if (payload instanceof Error) exchange.onThrow(payload);
    else if (exchange.overtaking) exchange.answerLate(this.#lateAnswerOf(payload));
    else exchange.onReturn(isResponse(payload) ? payload.status : this.#reply.statusCode);
  }

  /** @param {any} payload */
  #lateAnswerOf(payload) {
    const exchange = this.#exchange;
    const [route, status] = [this.#route(), isResponse(payload) ? payload.status : this.#status];
    if (isResponse(payload) || isStream(payload) || route.isFiltered(status)) {
      return { ...UNAVAILABLE, status };
    }
    const headers = { ...exchange.overtaking?.headers, ...this.#lateHeaders };
    if (payload === undefined) return exchange.answerOf(status, JSON.stringify(headers), '');
    if (typeof payload === 'string') headers['content-type'] ??= 'text/plain';
    const lateRoute = { ...route, status, headersWith: () => headers };
    return { ...savedAnswerOf('send', payload, {}, lateRoute, exchange.maxBodyBytes), status };
  }

  /** The handler's promise has resolved, and it has sent nothing. */
  onSilentReturn() {
    this.isPending = false;
    if (this.#hasSentTimeout) this.#exchange.onSilentReturn(!this.#hasAsked);
    else if (this.isAwaited) this.#exchange.onOutOfSight();
    else this.#exchange.onSilentReturn();
  }

  get hasSentTimeout() {
    return this.#hasSentTimeout;
  }
}

/**
 * @param {(reply: FastifyReply) => any} handle
 * @param {FastifyReply} reply
 * @param {Exchange} exchange
 */
function runHandler(handle, reply, exchange) {
  const lent = new LentReply(reply, exchange);

  /** @param {unknown} error */
  function fail(error) {
    exchange.onThrow(error);
    throw error;
  }

  /** @param {unknown} payload */
  function onResolved(payload) {
    const { hasSent, isAwaited, raw } = lent;
    const isSilent = payload === undefined && (isAwaited || exchange.overtaking);
    const isLate = lent.hasSentTimeout && payload !== undefined;
    if ((hasSent || isSilent || raw.isBegun) && !isLate) {
      lent.onSilentReturn();
      // A stream has written nothing yet, and Fastify would send an empty response over it.
      return hasSent && payload === undefined && !isAwaited ? reply : payload;
    }
    lent.end(payload);
    // Fastify sends no empty response to a client that has left, and the retry needs it.
    const isSkipped = payload === undefined && isOver(reply.request.raw, reply.raw);
    if (isSkipped && !exchange.isSettled) reply.send();
    return payload;
  }

  let result;
  try {
    result = handle(lent.proxy);
  } catch (error) {
    fail(error);
  }
  if (typeof result?.then === 'function') return Promise.resolve(result).then(onResolved, fail);
  lent.isPending = false;
  if (lent.hasSentTimeout) lent.onSilentReturn();
  else if (result === undefined) exchange.onOutOfSight();
  else lent.end(result);
  return result;
}

module.exports = { LentReply, runHandler };
