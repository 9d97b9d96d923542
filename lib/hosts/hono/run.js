'use strict';

const { misuse } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { shortLived } = require('../../base/short-lived');
const { ofAnswering } = require('../../base/thrown');
const { UNAVAILABLE } = require('../../engine/records');
const { changesToStore } = require('../../http/header-changes');
const { isTimeout } = require('../../http/statuses');
const { WEB_ROUTE } = require('../fetch/handler');
const { watchLeaving } = require('../fetch/request');
const { isResponse, lateAnswerIn, settleResponse } = require('../fetch/response');
const { Onion, follow } = require('../onion');
const { takeLastWord } = require('./last-word');

/** @import { Context, Next } from 'hono' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { NodeCall } from '../fetch/node-server' */
/** @import { Outcome } from '../onion' */

/** Marks `RESPONSE_ALREADY_SENT`, which stands for what the handler writes to Node's response. */
const SENT_PAST_HONO = 'x-hono-already-sent';

/** The headers set so far. Reading `c.res` would make Hono copy the handler's response later. */
const headersOf = (/** @type {Context} */ c) => c.newResponse(null).headers;

/**
 * @param {Context} c
 * @param {Response} response
 */
function replaceResponse(c, response) {
  // Hono would put the headers of the old one on top.
  c.res = undefined;
  c.res = response;
}

/**
 * The entries of the handlers that come after the present one. A request has the list that Hono
 * calls them from under the one symbol of its class. Without it, a timeout could pass for the handler.
 * @param {Context} c
 * @returns {any[][]}
 */
function laterHandlers({ req }) {
  const [symbol] = Object.getOwnPropertySymbols(Object.getPrototypeOf(req));
  const matches = symbol && Reflect.get(req, symbol)?.[0];
  if (Array.isArray(matches)) return matches.slice(req.routeIndex + 1).map(([entry]) => entry);
  throw misuse('oncekey cannot see the handlers of this version of Hono. It needs 4.8 or 5');
}

/**
 * That of the response which a handler returned. A sub-app returns what its `onError` made of a throw.
 * @param {any} value
 * @param {Context} c
 */
const statusOf = (value, c) =>
  isResponse(value) && !(c.error && value === c.res) ? value.status : 0;

/** @param {Context} c Its `json()` throws at a result that will not serialise, when the work is done. */
function watchJson(c) {
  const { json } = c;
  const value = shortLived((/** @type {any[]} */ ...args) => {
    try {
      return Reflect.apply(json, c, args);
    } catch (error) {
      throw ofAnswering(error);
    }
  });
  Object.defineProperty(c, 'json', { value, configurable: true, writable: true });
}

/** Runs the rest of a Hono chain, and tells the exchange what happens. */
class HonoRun {
  /** Whether a timeout's response has left, and `c.res` is the handler's again. */
  #hasTimeoutLeft = false;
  #before;
  #leaving;
  #onion;
  #c;
  #exchange;

  /**
   * @param {Context} c
   * @param {Exchange} exchange
   * @param {any[][]} later From `laterHandlers`.
   * @param {NodeCall | undefined} call
   */
  constructor(c, exchange, later, call) {
    this.#c = c;
    this.#exchange = exchange;
    this.#before = Object.fromEntries(headersOf(c));
    this.#onion = new Onion(c, (value) => statusOf(value, c));
    const leaving = (this.#leaving = watchLeaving(c.req.raw, call));
    c.set('idempotency', exchange.context);
    const route = () => ({
      ...WEB_ROUTE,
      status: c.newResponse(null).status,
      isFiltered: () => this.#onion.entered > 1 || this.#onion.isOpaque,
      headersWith: (/** @type {object} */ given) =>
        this.#changesIn({ ...Object.fromEntries(headersOf(c)), ...given }),
    });
    exchange.attach(route, () => leaving.isHeeded() && leaving.departure.aborted);
    exchange.awaitDelivery();
    for (const entry of later) follow(entry, 0, false);
    takeLastWord(c, (response) => this.#deliver(response));
    watchJson(c);
    // What is thrown and is no Error passes Hono by, and the server answers.
    const outgoing = c.env?.outgoing;
    outgoing?.once?.('finish', () => {
      if (exchange.hasEnded) Promise.resolve(exchange.deliver(outgoing.statusCode)).catch(ignore);
    });
  }

  /** @param {any} headers */
  #changesIn(headers) {
    return changesToStore(headers, this.#before);
  }

  /** @param {Response} response The one that the app is about to return. */
  #deliver(response) {
    const [c, exchange] = [this.#c, this.#exchange];
    const settling = exchange.deliver(response.status);
    if (exchange.overtaking && !exchange.hasEnded) {
      // Otherwise Hono would drop the handler's response, or mix the timeout's into it.
      c.res = undefined;
      c.finalized = false;
      this.#hasTimeoutLeft = true;
    }
    const failed = () => new Response('Internal Server Error', { status: 500 });
    return settling instanceof Promise ? settling.then(() => response, failed) : response;
  }

  /** @param {Next} next */
  async run(next) {
    const [c, exchange, onion] = [this.#c, this.#exchange, this.#onion];
    try {
      // An error is usually turned into a response before it gets here.
      await next();
    } catch (/** @type {any} */ error) {
      if (onion.pending > 0) throw (this.#awaitLateEnd(error?.status ?? 500), error);
      onion.report(exchange, { isThrow: true, value: error }, 0);
      throw await exchange.fail(error);
    }
    const { error, env, finalized } = c;
    const outcome = { isThrow: error !== undefined, value: error };
    const status = finalized ? c.res.status : 0;
    const isSentPast = finalized && c.res.headers.has(SENT_PAST_HONO);
    const sentStatus = env?.outgoing?.headersSent ? env.outgoing.statusCode : 0;
    if (sentStatus >= 400 && !isSentPast) exchange.begin(sentStatus, 'other');

    if (onion.pending > 0) {
      this.#awaitLateEnd(status);
    } else if (exchange.overtaking) {
      // An error on the context may be the timeout's.
      await this.#endLate({ isThrow: false, value: finalized && this.#lateResponse() });
    } else if (
      isTimeout(
        onion.isOpaque ? status : onion.entered === 0 && error && Reflect.get(error, 'status'),
      )
    ) {
      exchange.onOutOfSight();
      exchange.begin(status, 'other');
    } else if (!finalized) {
      await exchange.loseResult();
    } else if (isSentPast || sentStatus) {
      exchange.onReturn(sentStatus || status);
      await exchange.answerWith(sentStatus || status, '{}', undefined);
    } else {
      onion.report(exchange, outcome, status);
      const changesIn = (/** @type {object} */ headers) => this.#changesIn(headers);
      replaceResponse(c, await settleResponse(exchange, c.res, changesIn, () => this.#leaving));
    }
  }

  /** @param {number} status That of whatever has stopped waiting for the handler. */
  #awaitLateEnd(status) {
    this.#exchange.begin(status, 'other');
    this.#onion.onIdle = shortLived((last) => void this.#endLate(last));
  }

  #lateResponse() {
    const c = this.#c;
    return (this.#hasTimeoutLeft || !c.error) && c.finalized ? c.res : undefined;
  }

  /** @param {Outcome} last Of the last function to end after a timeout. */
  async #endLate(last) {
    const [exchange, onion] = [this.#exchange, this.#onion];
    const own = this.#hasTimeoutLeft ? this.#lateResponse() : undefined;
    const response = isResponse(last.value) ? /** @type {Response} */ (last.value) : own;
    const status = response ? response.status : 0;
    onion.report(exchange, last, status);
    const isWhole = response && !last.isThrow && onion.leftEarly <= 1;
    const answer = isWhole && (await lateAnswerIn(response, exchange).catch(ignore));
    exchange.answerLate(answer || { ...UNAVAILABLE, status });
  }
}

module.exports = { HonoRun, headersOf, laterHandlers, replaceResponse };
