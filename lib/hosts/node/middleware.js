'use strict';

// Carries out the decision on Node's own request and response: Express, connect or a bare server.

const { warn } = require('../../base/events');
const { respond } = require('./replay');
const { requestOf } = require('./request');
const { prepareForWrapping } = require('./shapes');
const { watchResponse } = require('./watch');

/** @import { ServerResponse } from 'node:http' */
/** @import { Guard } from '../../http/decision' */
/** @import { Request } from './request' */
/** @typedef {(error?: unknown) => unknown} Next */

/**
 * Calls the rest of the chain. Express catches what that throws. On a bare server it would become
 * an unhandled rejection of ours, and leave the key reserved.
 * @param {ServerResponse} res
 * @param {Next} next
 * @param {[error?: unknown]} args
 */
function proceed(res, next, ...args) {
  const onError = (/** @type {any} */ error) => {
    warn('IDEMPOTENCY_HANDLER_THREW', 'A request handler threw', error?.stack);
    if (res.writableEnded) return;
    if (res.headersSent) res.destroy();
    else res.writeHead(500, { 'Content-Length': 0 }).end();
  };
  try {
    const result = /** @type {any} */ (next(...args));
    if (typeof result?.then === 'function') result.then(undefined, onError);
  } catch (error) {
    onError(error);
  }
}

/**
 * @param {Guard} guard
 * @returns {(req: Request, res: ServerResponse, next: Next) => Promise<void>}
 */
function middlewareOf(guard) {
  return async (req, res, next) => {
    let decision;
    try {
      prepareForWrapping(req, res);
      decision = guard.decide(requestOf(req, res));
      if (decision instanceof Promise) decision = await decision;
    } catch (error) {
      // `next()` with nothing, or with 'route', would run a handler.
      return proceed(res, next, Object(error) === error ? error : new Error(String(error)));
    }
    switch (decision.action) {
      case 'pass':
        return proceed(res, next);
      case 'respond':
        return respond(res, decision.response);
      case 'run':
        req.idempotency = decision.exchange.context;
        // Nothing tells when the handler ends, so any response is taken for its own.
        decision.exchange.onReturn();
        watchResponse(req, res, decision.exchange);
        return proceed(res, next);
    }
  };
}

module.exports = { middlewareOf };
