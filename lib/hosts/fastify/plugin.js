'use strict';

const { misuse } = require('../../base/errors');
const { createSlot, shortLived } = require('../../base/short-lived');
const { covers } = require('../../http/settings');
const { runHandler } = require('./handler');
const { isOptIn, markAsRegistered } = require('./registration');
const { answerWith, hookSending, isAnswered } = require('./reply');
const { BodyTap, requestOf } = require('./request');
const { optInOf, routeOf } = require('./route');

/** @import { FastifyInstance, FastifyReply, FastifyRequest } from 'fastify' */
/** @import { Slot } from '../../base/short-lived' */
/** @import { Decision, Guard } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { RouteRecord } from './route' */

/** On an instance, and so on those inside it: the function that makes a route's guard. */
const GUARD_OF = Symbol('oncekey.guardOf');

/** @type {WeakSet<object>} */
const hookedApps = new WeakSet();
/** @type {WeakMap<RouteRecord, Guard>} */
const guards = new WeakMap();
/** @type {Slot<FastifyRequest, BodyTap>} */
const taps = createSlot();
/** @type {Slot<FastifyRequest, Exchange>} */
const exchanges = createSlot();

const methodsOf = (/** @type {FastifyRequest} */ request) => [request.routeOptions.method].flat();

/**
 * @param {Guard} guard
 * @returns {(request: FastifyRequest, reply: FastifyReply, done: (error?: unknown) => void) => void}
 */
const preHandlerOf = (guard) => (request, reply, done) => {
  /** @param {Decision} decision */
  function act(decision) {
    if (decision.action === 'respond') {
      if (isAnswered(reply)) return;
      answerWith(reply, () => decision.response);
      return void reply.send();
    }
    if (decision.action === 'run') {
      request.idempotency = decision.exchange.context;
      exchanges.set(request, decision.exchange);
    }
    if (decision.action !== 'drop') done();
  }
  // `done()` with nothing would run the handler.
  const fail = (/** @type {unknown} */ error) => done(error || new Error(String(error)));

  let decision;
  try {
    const described = requestOf(request, reply, taps.get(request));
    described.routeMethods = shortLived(() => methodsOf(request));
    decision = guard.decide(described);
  } catch (error) {
    return fail(error);
  }
  if (decision instanceof Promise) decision.then(act).catch(fail);
  else act(decision);
};

/**
 * Puts the guard after all of a route's hooks, on its first request.
 * @param {FastifyRequest} request
 * @param {RouteRecord} route
 */
function arm(request, route) {
  const guardOf = Reflect.get(request.server, GUARD_OF);
  if (!guardOf) {
    throw misuse(
      'This route has "config.idempotency", but oncekey/fastify is registered inside another ' +
        'plugin. Register it on the app, or in a plugin around this route',
    );
  }
  /** @type {Guard} */
  const guard = guardOf(route.config.idempotency);
  const { handler } = route;
  hookSending(route);
  route.preHandler = [...(route.preHandler ?? []), preHandlerOf(guard)];
  const guarded = (/** @type {FastifyRequest} */ own, /** @type {FastifyReply} */ reply) => {
    const exchange = exchanges.get(own);
    const handle = (/** @type {FastifyReply} */ given) => handler.call(route, own, given);
    return exchange ? runHandler(handle, reply, exchange) : handle(reply);
  };
  route.handler = guarded;
  guards.set(route, guard);
  return guard;
}

/** @type {(request: FastifyRequest, reply: FastifyReply, done: () => void) => void} */
function onRequest(request, _reply, done) {
  if (isOptIn(optInOf(request))) {
    const route = routeOf(request);
    const { settings } = guards.get(route) ?? arm(request, route);
    const routeMethods = () => methodsOf(request);
    if (settings.readsBody && covers(settings, { method: request.method, routeMethods })) {
      taps.set(request, new BodyTap(request.raw, settings.maxRequestBytes));
    }
  }
  done();
}

/**
 * @param {FastifyInstance} instance
 * @param {(routeOptions: unknown) => Guard} guardOf
 */
function install(instance, guardOf) {
  instance.decorate(GUARD_OF, guardOf);
  // The routes that it sees have their options checked at start.
  instance.addHook('onRoute', function ({ config }) {
    const optIn = config?.idempotency;
    if (isOptIn(optIn)) Reflect.get(this, GUARD_OF)(optIn);
  });
  // On the app itself, so that no route that opts in is missed.
  let app = instance;
  while (Object.getPrototypeOf(app).addHook) app = Object.getPrototypeOf(app);
  if (!hookedApps.has(app)) app.addHook('onRequest', onRequest);
  hookedApps.add(markAsRegistered(app));
}

module.exports = { install };
