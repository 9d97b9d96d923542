'use strict';

// Express does not say when a handler ends, or how. So the functions that come after a guard are
// wrapped, where Express keeps them, when a guarded request first reaches them.

const { misuse } = require('../../base/errors');
const { createSlot, shortLived } = require('../../base/short-lived');
const { HandlerCall, realOf } = require('./handler-call');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Calls } from './handler-call' */
/** @typedef {{ handle: any, route?: { stack: Layer[] } }} Layer */
/** @typedef {(error?: unknown) => unknown} Next */

/** @type {import('../../base/short-lived').Slot<IncomingMessage, Calls>} */
const callsOf = createSlot();
/** @type {import('../../base/short-lived').Slot<IncomingMessage, any>} */
const routes = createSlot();
/** @type {WeakMap<Function, Function>} The app's own function, by its wrapper. */
const originals = new WeakMap();
/** @type {WeakSet<Layer[]>} */
const followedRoutes = new WeakSet();

/**
 * @param {Calls} calls
 * @param {Function} handle
 * @param {IncomingMessage} req
 * @param {Next} next
 */
function callHandler(calls, handle, req, next) {
  const { exchange } = calls;
  const call = new HandlerCall(calls);
  /** @type {unknown} */
  let passed;
  /** @type {Next} */
  const passOn = (error) => {
    passed = error;
    if (call.isCurrent) {
      calls.current = undefined;
      if (error && error !== 'route' && error !== 'router') exchange.onThrow(error);
      else exchange.onOutOfSight();
    }
    return next(error);
  };
  const fail = (/** @type {unknown} */ error) => {
    if (call.isCurrent) exchange.onThrow(error);
    throw error;
  };
  // A wrapper may have passed the rejection on already, and Express 4 would leave ours unhandled.
  const reject = (/** @type {unknown} */ error) => (error && error === passed) || fail(error);
  // An error handler can let the request go on.
  if (exchange.hasThrown) exchange.onRetry();
  else exchange.onStart();
  let result;
  try {
    result = handle(req, call.res, passOn);
  } catch (error) {
    fail(error);
  }
  const isPending = typeof result?.then === 'function';
  call.onStarted(isPending);
  if (!call.isCurrent || exchange.hasEnded) return result;
  if (isPending) return result.then(() => call.onResolved(), reject);
  exchange.onOutOfSight();
  return result;
}

/** Error handlers take four arguments. A router or an app has layers of its own. */
const isPlain = (/** @type {Layer} */ { handle, route }) =>
  !route && handle.length < 4 && !handle.stack && !handle.handle && handle.name !== 'mounted_app';

/** @param {Layer} layer */
function follow(layer) {
  const { handle } = layer;
  if (!isPlain(layer) || originals.has(handle)) return;
  /** @type {(req: IncomingMessage, res: ServerResponse, next: Next) => unknown} */
  const wrapper = (req, res, next) => {
    const calls = callsOf.get(req);
    const isGuarded = calls !== undefined && calls.res === realOf(res);
    return isGuarded ? callHandler(calls, handle, req, next) : handle(req, res, next);
  };
  Object.defineProperty(Object.assign(wrapper, handle), 'name', { value: handle.name });
  // express-async-errors has a setter here, which would wrap the function a second time.
  const member = { value: wrapper, writable: true, enumerable: true, configurable: true };
  Object.defineProperty(layer, 'handle', member);
  originals.set(wrapper, handle);
}

/** @param {Layer['route']} route */
function followRoute(route) {
  if (!Array.isArray(route?.stack) || followedRoutes.has(route.stack)) return;
  followedRoutes.add(route.stack);
  route.stack.forEach(follow);
}

/** @param {Layer} layer */
const followAll = (layer) =>
  Array.isArray(layer.handle.stack) ? layer.handle.stack.forEach(followAll) : follow(layer);

/**
 * Wraps what `app.use` has mounted after `guard`.
 * @param {Layer[]} stack
 * @param {Function} guard
 */
function followAfter(stack, guard) {
  for (const [at, { handle }] of stack.entries()) {
    if ((originals.get(handle) ?? handle) === guard) return stack.slice(at + 1).forEach(followAll);
    if (Array.isArray(handle.stack)) followAfter(handle.stack, guard);
  }
}

/** The router sets this just before it calls a route's functions. */
const ROUTE = {
  configurable: true,
  enumerable: true,
  /** @this {IncomingMessage} */
  get() {
    return routes.get(this);
  },
  /**
   * @this {IncomingMessage}
   * @param {Layer['route']} route
   */
  set(route) {
    followRoute(route);
    routes.set(this, route);
  },
};

/**
 * The route that a middleware was put on. One that `app.use` mounted gets the router's own `next`.
 * @param {any} req
 * @param {Next} next
 * @returns {{ stack: Layer[], methods: Record<string, boolean> } | undefined}
 */
const ownRouteOf = (req, next) => (next === req.next ? undefined : req.route);

/**
 * Express has no public way to its layers. If they are not where they were, a timeout could pass for
 * the handler, so the request is refused before it has a key.
 * @param {any} req
 * @param {Next} next
 */
function checkLayers(req, next) {
  if (typeof req.next !== 'function') return;
  const holder = ownRouteOf(req, next) ?? routerOf(req.app);
  if (!holder || Array.isArray(holder.stack)) return;
  throw misuse('oncekey cannot see the routes of this version of Express. It needs 4 or 5');
}

/** @param {any} app Express 4 has the first, and throws at the second. */
const routerOf = (app) => (typeof app === 'function' ? (app._router ?? app.router) : undefined);

/**
 * Gives the function that has the rest of a request's chain report to its exchange.
 * @param {Function} guard
 * @returns {(req: any, next: Next, calls: Calls) => void}
 */
function followerOf(guard) {
  const apps = new WeakSet();
  return shortLived((req, next, calls) => {
    const { app, route } = req;
    if (typeof req.next !== 'function') return;
    callsOf.set(req, calls);
    Object.defineProperty(req, 'route', ROUTE);
    routes.set(req, route);
    if (ownRouteOf(req, next)) return followRoute(route);
    if (typeof app !== 'function' || apps.has(app)) return;
    apps.add(app);
    followAfter(routerOf(app).stack, guard);
  });
}

module.exports = { checkLayers, followerOf, ownRouteOf };
