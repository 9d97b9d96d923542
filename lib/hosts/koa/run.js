'use strict';

const { ignore } = require('../../base/events');
const { shortLived } = require('../../base/short-lived');
const { setImmediate } = require('../../base/timers');
const { UNAVAILABLE } = require('../../engine/records');
const { changesToStore, headOf, snapshot } = require('../../http/header-changes');
const { PLAIN_ROUTE } = require('../../http/saved-answer');
const { guessSender, isSuccess, isTimeout } = require('../../http/statuses');
const { departureOf } = require('../node/request');
const { standInFor } = require('../node/stand-in');
const { watchAbort, watchRawWrites } = require('../node/watch');
const { Onion } = require('../onion');
const { relayStream } = require('../streams');
const { answerIn, streamOf } = require('./response');

/** @import { Context, Next } from 'koa' */
/** @import { Exchange, Sender } from '../../http/exchange' */
/** @import { Outcome } from '../onion' */

/** The status that Koa gives every response to begin with. */
const UNANSWERED = 404;

const isUnanswered = (/** @type {Context['response']} */ { status, body }) =>
  status === UNANSWERED && body === undefined;

const successIn = (/** @type {Context} */ { status, body }) =>
  body !== undefined && isSuccess(status) ? status : 0;

/** Runs the rest of a Koa chain, and tells the exchange what happens. */
class KoaRun {
  /** Whether the handler may still be running, with no way to see it end. */
  #isOutOfSight = false;
  /** @type {Context['response'] | undefined} What a handler answers to after a timeout. */
  #lateResponse;
  #isHandlerNext;
  #response;
  #before;
  #raw;
  #onion;
  #ctx;
  #exchange;

  /**
   * @param {Context} ctx
   * @param {Exchange} exchange
   * @param {boolean} isHandlerNext Whether no middleware stands between the guard and the handler.
   */
  constructor(ctx, exchange, isHandlerNext) {
    const { req, res, onerror } = ctx;
    this.#ctx = ctx;
    this.#exchange = exchange;
    this.#isHandlerNext = isHandlerNext;
    this.#response = ctx.response;
    this.#before = snapshot(res);
    this.#raw = watchRawWrites(req, res, exchange, this.#before, (it) => this.#onHead(it));
    this.#onion = new Onion(
      ctx,
      () => ctx.status,
      () => successIn(ctx),
    );
    ctx.state.idempotency = exchange.context;
    ctx.onerror = shortLived((error) => this.#onError(onerror, error));
    const route = () => ({
      ...PLAIN_ROUTE,
      status: isUnanswered(ctx.response) ? 200 : ctx.status,
      isFiltered: () => this.#onion.entered > 1 || this.#isChainUnseen,
      headersWith: (/** @type {object} */ given) => this.#changesWith(given),
    });
    exchange.attach(route, watchAbort(req, req));
  }

  #changesWith(given = {}) {
    return changesToStore(Object.assign(snapshot(this.#ctx.res), given), this.#before);
  }

  /** Whether functions that are not wrapped may stand between the guard and the handler. */
  get #isChainUnseen() {
    return this.#onion.entered === 0 ? !this.#isHandlerNext : this.#onion.isOpaque;
  }

  /** @param {Next} next */
  async run(next) {
    const [exchange, onion] = [this.#exchange, this.#onion];
    /** @type {Outcome} */
    const outcome = { isThrow: false, value: undefined };
    try {
      await next();
    } catch (error) {
      Object.assign(outcome, { isThrow: true, value: error });
    }
    const status = outcome.isThrow ? (outcome.value?.status ?? 500) : this.#ctx.status;
    if (onion.pending > 0) {
      exchange.begin(status, 'other');
      onion.onIdle = shortLived((last) => void this.#endLate(last));
    } else if (exchange.overtaking) {
      await this.#endLate(outcome);
    } else if (this.#isChainUnseen && isTimeout(status)) {
      this.#isOutOfSight = true;
      exchange.onOutOfSight();
      exchange.begin(status, 'other');
    } else {
      await this.#end(outcome);
    }
    if (outcome.isThrow) throw outcome.value;
  }

  /** @param {Outcome} outcome Of the whole chain after the guard. */
  async #end(outcome) {
    const [ctx, exchange, raw] = [this.#ctx, this.#exchange, this.#raw];
    const isRaw = raw.isBegun || (ctx.respond === false && !outcome.isThrow);
    if (isRaw) return exchange.onSilentReturn();
    // Outer middleware may yet make an answer of what the handler left in `ctx.state`.
    const isLeftToOthers = !outcome.isThrow && isUnanswered(ctx.response);
    if (this.#isChainUnseen && successIn(ctx)) exchange.onReturn(ctx.status);
    else this.#onion.report(exchange, outcome, isLeftToOthers ? 0 : ctx.status);
    if (isLeftToOthers) return undefined;
    // Koa 2, which has no `back`, sends nothing to a client that has left.
    raw.awaitDelivery(!outcome.isThrow && !('back' in ctx));
    if (outcome.isThrow) return exchange.answer(UNAVAILABLE);
    const source = streamOf(ctx.response);
    if (!source)
      return exchange.answer(await answerIn(ctx.response, this.#changesWith(), exchange));

    const { req, res, status } = ctx;
    const [head, length] = [headOf(this.#changesWith(), 'stream'), res.getHeader('content-length')];
    const departure = departureOf(req, res);
    ctx.body = relayStream(source, exchange, { status, head, length, departure });
    // Koa drops it when one stream replaces another.
    if (length !== undefined) res.setHeader('Content-Length', length);
    return undefined;
  }

  /** @param {Outcome} outcome Of the last function to end after a timeout. */
  async #endLate(outcome) {
    const [exchange, response] = [this.#exchange, this.#lateResponse];
    this.#ctx.response = this.#response;
    const hasAnswered = response !== undefined && !isUnanswered(response);
    if (!hasAnswered && !outcome.isThrow && !this.#onion.handlerEnd?.isThrow) {
      return exchange.onSilentReturn();
    }
    const status = hasAnswered ? response.status : 0;
    this.#onion.report(exchange, outcome, status);
    const isWhole = hasAnswered && !outcome.isThrow && this.#onion.leftEarly <= 1;
    if (!isWhole) return exchange.answerLate({ ...UNAVAILABLE, status });
    exchange.answerLate(await answerIn(response, response.res.getHeaders(), exchange));
  }

  /**
   * Node's response is about to get a head: from Koa, or from a handler that writes past it.
   * @param {number} status
   * @returns {Sender}
   */
  #onHead(status) {
    const { respond, body } = this.#ctx;
    const isWrittenPast = respond === false || (body === undefined && isSuccess(status));
    /** @type {Sender} */
    const sender = isWrittenPast ? guessSender(status) : body === undefined ? 'unclear' : 'other';
    this.#exchange.begin(status, sender);
    this.#takeLateAnswer();
    return sender;
  }

  /**
   * Koa sends no error to a client that has left, and the key must still be settled.
   * @param {Context['onerror']} onerror
   * @param {any} error
   */
  #onError(onerror, error) {
    const ctx = this.#ctx;
    const { response } = ctx;
    const isSwapped = response !== this.#response;
    ctx.response = this.#response;
    onerror.call(ctx, error);
    if (isSwapped) ctx.response = response;
    if (!error || ctx.res.headersSent || error === ctx.req.socket?.errored) return;
    Promise.resolve(this.#exchange.deliver(500)).catch(ignore);
    this.#takeLateAnswer();
  }

  /** Koa ignores a status or a header once the head is sent, so the handler gets a new response. */
  #takeLateAnswer() {
    const [ctx, exchange] = [this.#ctx, this.#exchange];
    if (!exchange.overtaking || exchange.hasEnded || this.#lateResponse) return;
    const { app, req, request, res } = ctx;
    const standIn = standInFor(res, UNANSWERED, exchange.overtaking.headers);
    const response = Object.assign(Object.create(app.response), { app, req, request, ctx });
    this.#lateResponse = Object.assign(response, { res: standIn });
    /** @type {ProxyHandler<object>} The body is the last thing that a handler sets. */
    const endAtBody = {
      set: (target, name, value) => {
        const end = () => this.#endLate({ isThrow: false, value: undefined });
        if (name === 'body') setImmediate(end);
        return Reflect.set(target, name, value);
      },
    };
    ctx.response = this.#isOutOfSight ? new Proxy(response, endAtBody) : response;
  }
}

module.exports = { KoaRun };
