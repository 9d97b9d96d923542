'use strict';

const { chunkOf } = require('../../base/fingerprint');
const { shortLived } = require('../../base/short-lived');
const { requestOf } = require('../node/request');
const { asGuard, follow } = require('../onion');
const { replay } = require('./response');
const { KoaRun } = require('./run');

/** @import { Context, Middleware, Next } from 'koa' */
/** @import { Guard, HttpRequest } from '../../http/decision' */
/** @typedef {{ stack: Function[], methods: string[] }} RouterLayer */

/**
 * @param {Context} ctx
 * @returns {HttpRequest}
 */
function describe(ctx) {
  const request = requestOf(ctx.req, ctx.res, ctx.request);
  const { body } = request;
  request.body = shortLived((maxBytes) => {
    // A validator may have changed the parsed body, but not the text that the parser kept.
    const sent = ctx.req.readableEnded && chunkOf(Reflect.get(ctx.request, 'rawBody'));
    return sent ? { sent: [sent], isKept: true } : body(maxBytes);
  });
  request.holders = shortLived(() => [ctx.state, ctx, ctx.request, ctx.req]);
  request.subject = ctx;
  request.context = ctx.state.idempotency;
  return request;
}

/** @param {Function[]} stack */
const followAll = (stack) => stack.forEach((_, at) => follow(stack, at, true));

/**
 * Wraps the app's middleware after `guard`, and the routes of the routers among them.
 * @param {any[]} middleware
 * @param {Function} guard
 */
function followApp(middleware, guard) {
  for (let at = middleware.indexOf(guard) + 1; at > 0 && at < middleware.length; at++) {
    /** @type {RouterLayer[] | undefined} */
    const layers = middleware[at].router?.stack;
    if (Array.isArray(layers)) for (const { stack } of layers) followAll(stack);
    else follow(middleware, at, false);
  }
}

/**
 * Wraps the functions of the route that the guard is on. The router has listed them for this request
 * already, so the first request goes unseen. Returns true if only the handler follows the guard.
 * @param {Context} ctx
 * @param {Function} guard
 */
function followRoute({ matched, method }, guard) {
  if (!Array.isArray(matched)) return false;
  const stacks = /** @type {RouterLayer[]} */ (matched)
    .filter(({ methods }) => methods.length === 0 || methods.includes(method))
    .map(({ stack }) => stack);
  stacks.forEach(followAll);
  return stacks.flat().at(-2) === guard;
}

/**
 * @param {Guard} guard
 * @returns {Middleware<any, any>}
 */
function middlewareOf(guard) {
  const apps = new WeakSet();

  /** @type {(ctx: Context, next: Next) => Promise<unknown>} */
  async function idempotency(ctx, next) {
    let decision;
    try {
      decision = await guard.decide(describe(ctx));
    } catch (error) {
      // Koa takes a rejection with nothing for no error, and never answers.
      throw error ?? new Error(String(error));
    }
    if (decision.action === 'pass') return next();
    if (decision.action === 'respond') return replay(ctx, decision.response);
    if (decision.action !== 'run') return undefined;
    if (!apps.has(ctx.app)) followApp(ctx.app.middleware, idempotency);
    apps.add(ctx.app);
    return new KoaRun(ctx, decision.exchange, followRoute(ctx, idempotency)).run(next);
  }
  return asGuard(idempotency);
}

module.exports = { middlewareOf };
