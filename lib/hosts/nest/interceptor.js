'use strict';

const { Inject, Injectable } = require('@nestjs/common');
const { ReplaySubject, of } = require('rxjs');
const { ignore } = require('../../base/events');
const { andThen } = require('../../http/and-then');
const { changedSince, snapshot } = require('../../http/header-changes');
const { platformOf } = require('./platforms');

/** @import { CallHandler, ExecutionContext } from '@nestjs/common' */
/** @import { HttpResponse } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { Route, Routes } from './routes' */

/** Nest prints this name when it cannot find the provider. */
const ROUTES = 'IdempotencyModule.forRoot()';

/** Nest sets these as it sends what the replay replaces. */
const SET_BY_SENDING = ['content-type', 'content-length', 'content-disposition', 'location'];

/**
 * Interceptors outside the guard still run, and the headers that they set are the retry's own.
 * @param {any} response
 * @param {HttpResponse} answer
 * @param {Route} route
 */
function replay(response, answer, route) {
  const before = snapshot(response);
  platformOf(response).answerWith(response, () => {
    for (const name in changedSince(snapshot(response), before)) {
      if (!SET_BY_SENDING.includes(name)) {
        delete answer.headers[name];
        continue;
      }
      response.removeHeader(name);
      if (name in before) response.header(name, before[name]);
    }
    return answer;
  });
  if (route.sendsItself) response.send();
  return of(undefined);
}

/**
 * Runs the handler on a subscription of its own, which sees it end even if an outer interceptor,
 * such as a timeout, has stopped listening.
 * @param {any} request
 * @param {any} response
 * @param {CallHandler} next
 * @param {Exchange} exchange
 * @param {Route} route
 */
function run(request, response, next, exchange, { sendsItself }) {
  const platform = platformOf(response);
  const results = new ReplaySubject();
  // Nest drops a handler's Observable when its client leaves, and then sends nothing.
  const isDropped = () => !results.observed && platform.isOver(request, response);
  request.idempotency = exchange.context;
  platform.watch(request, response, exchange, sendsItself);
  next.handle().subscribe({
    next: (value) => results.next(value),
    error(error) {
      exchange.onThrow();
      if (isDropped()) exchange.fail(error);
      results.error(error);
    },
    complete() {
      exchange.onReturn(sendsItself ? undefined : response.statusCode);
      if (isDropped() && !sendsItself) exchange.loseResult().catch(ignore);
      results.complete();
    },
  });
  return results;
}

class IdempotencyInterceptor {
  #routes;

  /** @param {Routes} routes */
  constructor(routes) {
    this.#routes = routes;
  }

  /**
   * @param {ExecutionContext} context
   * @param {CallHandler} next
   */
  intercept(context, next) {
    const route = this.#routes.find(context);
    if (!route) return next.handle();
    const [request, response] = context.getArgs();
    const described = platformOf(response).requestOf(request, response);
    return andThen(route.guard.decide(described), (decision) => {
      switch (decision.action) {
        case 'pass':
          return next.handle();
        case 'drop':
          return of(undefined);
        case 'respond':
          return replay(response, decision.response, route);
        case 'run':
          return run(request, response, next, decision.exchange, route);
      }
    });
  }
}
Inject(ROUTES)(IdempotencyInterceptor, undefined, 0);
Injectable()(IdempotencyInterceptor);

module.exports = { IdempotencyInterceptor, ROUTES };
