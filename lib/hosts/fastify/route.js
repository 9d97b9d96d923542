'use strict';

// A plugin loads after the routes that follow its `register` call, so `onRoute` misses them, and it
// cannot put a hook before the app's own. So hooks go straight into a route's record, which Fastify
// reads on each request.

const { misuse } = require('../../base/errors');

/** @import { FastifyRequest } from 'fastify' */

/**
 * @typedef {object} RouteRecord
 * @property {{ idempotency?: unknown }} config
 * @property {Function} handler
 * @property {Function[] | null} preHandler
 * @property {Function[] | null} preSerialization
 * @property {Function[] | null} onSend
 */

/** @type {WeakMap<object, symbol | undefined>} By app: each copy of Fastify has its own symbols. */
const symbols = new WeakMap();

/**
 * @param {FastifyRequest} request
 * @returns {RouteRecord | undefined}
 */
function findRoute(request) {
  const { constructor } = request;
  if (!symbols.has(constructor)) {
    const own = Object.getOwnPropertySymbols(request);
    symbols.set(
      constructor,
      own.find((it) => it.description === 'fastify.context'),
    );
  }
  const symbol = symbols.get(constructor);
  return symbol && Reflect.get(request, symbol);
}

/** @param {FastifyRequest} request */
function routeOf(request) {
  const route = findRoute(request);
  if (route && 'onSend' in route && 'preHandler' in route && 'handler' in route) return route;
  throw misuse(`oncekey cannot guard a route on Fastify ${request.server.version}. It needs 5`);
}

/**
 * What a route says in `config.idempotency`.
 * @param {FastifyRequest} request
 * @returns {unknown}
 */
const optInOf = (request) => (findRoute(request) ?? request.routeOptions).config?.idempotency;

module.exports = { optInOf, routeOf };
