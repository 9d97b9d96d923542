'use strict';

// Carries out the decision on Node's own request and response: Express, connect or a bare server.

const { METHODS } = require('node:http');
const { warn } = require('../../base/events');
const { shortLived } = require('../../base/short-lived');
const { guessSender } = require('../../http/statuses');
const { checkLayers, followerOf, ownRouteOf } = require('./express-layers');
const { realOf } = require('./handler-call');
const { respond } = require('./replay');
const { requestOf } = require('./request');
const { prepareForWrapping } = require('./shapes');
const { watchResponse } = require('./watch');

/** @import { ServerResponse } from 'node:http' */
/** @import { Guard } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { Request } from './request' */
/** @typedef {(error?: unknown) => unknown} Next */

/**
 * Calls the rest of the chain, and gives its promise if it has one. Express catches what that throws.
 * On a bare server it would become an unhandled rejection of ours, and leave the key reserved.
 * @param {ServerResponse} res
 * @param {() => any} next
 * @param {Exchange} [exchange]
 * @returns {Promise<unknown> | undefined}
 */
function proceed(res, next, exchange) {
  const onError = (/** @type {any} */ error) => {
    warn('IDEMPOTENCY_HANDLER_THREW', 'A request handler threw', error?.stack);
    exchange?.onThrow(error);
    if (res.writableEnded) return;
    if (res.headersSent) res.destroy();
    else res.writeHead(500, { 'Content-Length': 0 }).end();
  };
  try {
    const result = next();
    if (typeof result?.then === 'function') return result.then(undefined, onError);
  } catch (error) {
    onError(error);
  }
  return undefined;
}

/**
 * Passes on a fault of the app, such as a `scope` that failed.
 * @param {ServerResponse} res
 * @param {Next} next
 * @param {unknown} thrown
 */
function fail(res, next, thrown) {
  // `next()` with nothing, or with 'route', would run a handler.
  const error = Object(thrown) === thrown ? thrown : new Error(String(thrown));
  // So would a bare server's `() => handler(req, res)`.
  const ignoresErrors =
    next.length === 0 && typeof Reflect.get(res.req ?? {}, 'next') !== 'function';
  proceed(res, () => (ignoresErrors ? Promise.reject(error) : next(error)));
}

/**
 * @param {Guard} guard
 * @returns {(req: any, res: any, next: Next) => Promise<void>} The public types ask less than Node's.
 */
function middlewareOf(guard) {
  const follow = followerOf(idempotency);

  /** @type {(req: Request, res: ServerResponse, next: Next, exchange: Exchange) => void} */
  function run(req, res, next, exchange) {
    let isStarting = true;
    req.idempotency = exchange.context;
    const senderOf = (/** @type {number} */ status) => {
      // An error handler may give connect-timeout's error any status.
      if (req.timedout) return 'other';
      return isStarting ? 'handler' : guessSender(status);
    };
    const calls = watchResponse(req, res, exchange, senderOf);
    follow(req, next, calls);
    exchange.onOutOfSight();
    const running = proceed(res, next, exchange);
    isStarting = false;
    if (!running || calls.current) return;
    exchange.onStart();
    running.then(() => exchange.onSilentReturn());
  }

  /** @type {(req: Request, res: ServerResponse, next: Next) => Promise<void>} */
  async function idempotency(req, given, next) {
    const res = realOf(given);
    let decision;
    try {
      prepareForWrapping(req, res);
      checkLayers(req, next);
      const request = requestOf(req, res);
      request.routeMethods = shortLived(() => methodsOf(ownRouteOf(req, next)));
      decision = guard.decide(request);
      if (decision instanceof Promise) decision = await decision;
    } catch (error) {
      return fail(res, next, error);
    }
    if (decision.action === 'pass') proceed(res, next);
    else if (decision.action === 'respond') respond(given, decision.response);
    else if (decision.action === 'run') run(req, res, next, decision.exchange);
  }
  return idempotency;
}

/** @param {ReturnType<typeof ownRouteOf>} route */
const methodsOf = (route) =>
  route &&
  (route.methods._all ? METHODS : Object.keys(route.methods).map((it) => it.toUpperCase()));

module.exports = { middlewareOf };
