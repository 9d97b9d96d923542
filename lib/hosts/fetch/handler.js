'use strict';

const { IdempotencyInFlightError } = require('../../base/errors');
const { PLAIN_ROUTE } = require('../../http/saved-answer');
const { nodeCallOf } = require('./node-server');
const { decide, requestOf, watchLeaving } = require('./request');
const { isResponse, responseOf, settleResponse, unsent } = require('./response');

/** @import { Guard } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { NodeCall } from './node-server' */
/** @import { Route } from '../../http/saved-answer' */

/** @type {Route} As `Response.json` would make it. */
const WEB_ROUTE = { ...PLAIN_ROUTE, typeOfText: (type) => type };

/** @type {WeakSet<object>} The contexts of handlers that have ended. They guard no later call. */
const ended = new WeakSet();

/**
 * @param {Exchange} exchange
 * @param {Request & { idempotency?: unknown }} request
 * @param {NodeCall | undefined} call
 * @param {() => unknown} handle
 */
async function run(exchange, request, call, handle) {
  request.idempotency = exchange.context;
  const leaving = watchLeaving(request, call);
  exchange.attach(
    () => WEB_ROUTE,
    () => leaving.isHeeded() && leaving.departure.aborted,
  );
  /** @type {any} */
  let response;
  try {
    response = await handle();
  } catch (thrown) {
    const error = await exchange.fail(thrown);
    // No framework is there to make a 409 of it.
    if (error instanceof IdempotencyInFlightError) return error.getResponse();
    throw error;
  } finally {
    ended.add(exchange.context);
  }
  if (!isResponse(response)) return (await exchange.loseResult(), response);
  exchange.onReturn(response.status);
  return settleResponse(
    exchange,
    response,
    (headers) => headers,
    () => leaving,
  );
}

/**
 * @param {Guard} guard
 * @param {Function} handler
 */
const guardHandler = (guard, handler) =>
  /**
   * @this {unknown}
   * @param {Request} request
   * @param {unknown[]} rest
   */
  async function guarded(request, ...rest) {
    const call = nodeCallOf(request, rest[0]);
    const described = requestOf(request, rest[0], call);
    if (ended.has(/** @type {object} */ (described.context))) described.context = undefined;
    const decision = await decide(guard, request, described);
    const handle = () => handler.call(this, request, ...rest);
    switch (decision.action) {
      case 'pass':
        return handle();
      case 'drop':
        return unsent();
      case 'respond':
        return responseOf(decision.response, request);
      case 'run':
        return run(decision.exchange, request, call, handle);
    }
  };

module.exports = { WEB_ROUTE, guardHandler };
