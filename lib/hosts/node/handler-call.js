'use strict';

// A timeout and a handler answer through the same `res`, and only one of them may free the key. So
// each function of a guarded route is given a proxy of `res`, which shows the calls that are its own.

const { EventEmitter } = require('node:events');
const { isProxy } = require('node:util').types;
const { shortLived } = require('../../base/short-lived');
const { isRefusal, isSuccess, isTimeout } = require('../../http/statuses');
const { bytesIn, callbackIn, isChunk } = require('../body');
const { standInFor } = require('./stand-in');

/** @import { ServerResponse } from 'node:http' */
/** @import { Exchange, Sender } from '../../http/exchange' */
/** @import { Route } from '../../http/saved-answer' */

/**
 * What the calls of one request share.
 * @typedef {object} Calls
 * @property {ServerResponse} res
 * @property {Exchange} exchange
 * @property {() => Route} route
 * @property {HandlerCall | undefined} current The one that has the request, and has not passed it on.
 */

/** With any of these the handler has given its answer, even if sending it then fails or is put off. */
const SENDERS = new Set([
  'json',
  'jsonp',
  'send',
  'sendStatus',
  'redirect',
  'render',
  'write',
  'end',
]);
/** @type {(name: string, args: unknown[]) => boolean} With a callback, `render` only makes text. */
const isSending = (name, args) => SENDERS.has(name) && !(name === 'render' && callbackIn(args));
/** These answer later, with 404 if there is no such file. */
const FILE_SENDERS = new Set(['sendFile', 'download']);
const SENT_FLAGS = new Set(['headersSent', 'writableEnded', 'finished']);
/** A proxy gives its response under this name. */
const REAL = Symbol('oncekey.response');

/** @param {any} res Asking any other object would search its long chain of prototypes. */
const realOf = (res) => (isProxy(res) ? (res[REAL] ?? res) : res);

/**
 * One call of a handler or a middleware, and the traps of its proxy.
 * @implements {ProxyHandler<any>}
 */
class HandlerCall {
  /** @type {'starting' | 'pending' | 'returned'} */
  #phase = 'starting';
  #isCallingRes = false;
  #isSendingFile = false;
  /** Whether it sent a timeout's status itself, as a wrapper around the handler would. */
  #hasSentTimeout = false;
  /** Whether it then asked if the response was sent, which its sender would not have to. */
  #hasAsked = false;
  /** The status that it has set. */
  #status;
  /** @type {ServerResponse | undefined} */
  #standIn;
  #calls;

  /** @param {Calls} calls */
  constructor(calls) {
    this.#calls = calls;
    this.#status = calls.exchange.overtaking ? 200 : calls.res.statusCode;
    /** @type {ServerResponse} */
    this.res = new Proxy(calls.res, this);
    calls.current = this;
  }

  get isCurrent() {
    return this.#calls.current === this;
  }

  /** @param {boolean} isPending Whether it gave a promise. */
  onStarted(isPending) {
    this.#phase = isPending ? 'pending' : 'returned';
  }

  onResolved() {
    this.#phase = 'returned';
    if (this.isCurrent)
      this.#calls.exchange.onSilentReturn(this.#hasSentTimeout && !this.#hasAsked);
  }

  /**
   * Who is sending a head at this moment.
   * @param {number} status
   * @returns {Sender}
   */
  senderOf(status) {
    if (this.#isSendingFile && status >= 500) this.#calls.exchange.onReturn(this.#status);
    if (this.#phase === 'starting' || this.#isSendingFile || isRefusal(status)) return 'handler';
    if (this.#phase === 'returned')
      return this.#isCallingRes || isSuccess(status) ? 'handler' : 'other';
    if (!this.#isCallingRes) return isTimeout(status) ? 'other' : 'unclear';
    this.#hasSentTimeout = isTimeout(status);
    return this.#hasSentTimeout ? 'unclear' : 'handler';
  }

  /** @type {NonNullable<ProxyHandler<any>['get']>} */
  get(res, name) {
    if (name === REAL) return res;
    const value = res[name];
    if (typeof value !== 'function') {
      if (this.#hasSentTimeout && SENT_FLAGS.has(/** @type {string} */ (name)))
        this.#hasAsked = true;
      return value;
    }
    if (name === 'app' || name === 'constructor' || isFrozen(res, name)) return value;
    const apply = (
      /** @type {Function} */ _method,
      /** @type {unknown} */ self,
      /** @type {any[]} */ args,
    ) =>
      realOf(self) === res
        ? this.#call(String(name), value, args)
        : Reflect.apply(value, self, args);
    return new Proxy(value, { apply });
  }

  /** @type {NonNullable<ProxyHandler<any>['set']>} */
  set(res, name, value) {
    if (name !== 'statusCode') return Reflect.set(res, name, value);
    this.#status = value;
    return Reflect.set(this.#isLate ? this.#useStandIn() : res, name, value);
  }

  get #isLate() {
    const { exchange, res } = this.#calls;
    return exchange.overtaking !== undefined && this.isCurrent && res.writableEnded;
  }

  /** @type {(name: string, method: Function, args: any[]) => unknown} */
  #call(name, method, args) {
    const { exchange, res } = this.#calls;
    if (this.#isLate && !(name in EventEmitter.prototype))
      return this.#callLate(name, method, args);
    const wasCalling = this.#isCallingRes;
    this.#isCallingRes = true;
    try {
      const result = Reflect.apply(method, res, args);
      return realOf(result) === res ? this.res : result;
    } finally {
      this.#isCallingRes = wasCalling;
      if (!exchange.overtaking && this.isCurrent) {
        this.#status = res.statusCode;
        this.#isSendingFile ||= FILE_SENDERS.has(name);
        if (isSending(name, args)) exchange.onReturn(this.#status);
      }
    }
  }

  /**
   * The real response would throw, and the answer for the retry would be lost.
   * @type {(name: string, method: Function, args: any[]) => unknown}
   */
  #callLate(name, method, args) {
    const { exchange, res, route } = this.#calls;
    const standIn = this.#useStandIn();
    const { statusCode } = standIn;
    const isStreamed = name === 'write' || FILE_SENDERS.has(name);
    if (isStreamed || (isSending(name, args) && route().isFiltered(statusCode))) {
      exchange.answerLate(exchange.answerOf(statusCode, '{}', undefined));
      return Reflect.apply(method, res, args);
    }
    const isItsOwn = Object.hasOwn(standIn, name);
    // Node's other methods, such as `destroy`, belong to the real response.
    const target = isItsOwn || !(name in res.constructor.prototype) ? standIn : res;
    const result = Reflect.apply(isItsOwn ? Reflect.get(standIn, name) : method, target, args);
    return result === target ? this.res : result;
  }

  #useStandIn() {
    if (this.#standIn) return this.#standIn;
    const { exchange, res } = this.#calls;
    const { status, headers } = /** @type {NonNullable<Exchange['overtaking']>} */ (
      exchange.overtaking
    );
    const standIn = standInFor(res, this.#status === status ? 200 : this.#status, headers);
    standIn.end = shortLived((/** @type {any[]} */ ...args) => {
      // An `end()` to tidy up after its own 503 is no answer.
      if (this.#hasSentTimeout && !isChunk(args[0]) && standIn.statusCode === 200) return standIn;
      const body = isChunk(args[0]) ? bytesIn(args) : '';
      exchange.answerLate(
        exchange.answerOf(standIn.statusCode, JSON.stringify(standIn.getHeaders()), body),
      );
      const callback = callbackIn(args);
      if (callback) process.nextTick(callback);
      return standIn;
    });
    return (this.#standIn = standIn);
  }
}

/**
 * A proxy may not give anything else for a property that cannot change.
 * @param {object} res
 * @param {string | symbol} name
 */
const isFrozen = (res, name) =>
  Object.hasOwn(res, name) && Object.getOwnPropertyDescriptor(res, name)?.writable === false;

module.exports = { HandlerCall, realOf };
