'use strict';

const { Inject, Injectable } = require('@nestjs/common');
const { ReplaySubject, of } = require('rxjs');
const { takeWhile } = require('rxjs/operators');
const { ignore } = require('../../base/events');
const { createSlot } = require('../../base/short-lived');
const { andThen } = require('../../http/and-then');
const { changedSince, snapshot } = require('../../http/header-changes');
const { platformOf } = require('./platforms');

/** @import { CallHandler, ExecutionContext } from '@nestjs/common' */
/** @import { Slot } from '../../base/short-lived' */
/** @import { Decision, HttpResponse } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { Route, Routes } from './routes' */

/**
 * One request. An outer interceptor that retries brings it to the guard more than once.
 * @typedef {object} Visit
 * @property {Decision | Promise<Decision>} decision
 * @property {boolean} isRepeat Whether the decision has been carried out before.
 * @property {number} running How many calls of the handler have not ended.
 */

/** @type {Slot<object, Visit>} */
const visits = createSlot();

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
}

/**
 * Runs the handler on a subscription of its own, which sees it end even if an outer interceptor,
 * such as a timeout, has stopped listening.
 * @param {ExecutionContext} context
 * @param {CallHandler} next
 * @param {Exchange} exchange
 * @param {Route} route
 * @param {Visit} visit
 */
function run(context, next, exchange, { sendsItself }, visit) {
  const [request, response] = context.getArgs();
  const platform = platformOf(response);
  const results = new ReplaySubject();
  // Nest drops a handler's Observable when its client leaves, and then sends nothing.
  const isDropped = () => !results.observed && platform.isOver(request, response);
  request.idempotency = exchange.context;
  if (visit.isRepeat) exchange.onRestart();
  else platform.watch(request, response, exchange, sendsItself);
  visit.isRepeat = true;
  visit.running++;
  // An endless Observable, as of events, would otherwise run on for nobody.
  const values = next.handle().pipe(takeWhile(() => !isDropped(), true));
  values.subscribe({
    next: (value) => results.next(value),
    error(error) {
      if (--visit.running === 0) {
        exchange.onThrow();
        if (isDropped()) exchange.fail(error);
      }
      results.error(error);
    },
    complete() {
      if (--visit.running === 0) {
        exchange.onReturn(sendsItself ? undefined : response.statusCode);
        if (isDropped() && !sendsItself) exchange.loseResult().catch(ignore);
      }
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
    const visit = visits.get(request) ?? {
      decision: route.guard.decide(platformOf(response).requestOf(request, response)),
      isRepeat: false,
      running: 0,
    };
    visits.set(request, visit);
    return andThen(visit.decision, (decision) => {
      switch (decision.action) {
        case 'pass':
          return next.handle();
        case 'drop':
          return of(undefined);
        case 'respond':
          if (!visit.isRepeat) replay(response, decision.response, route);
          visit.isRepeat = true;
          return of(undefined);
        case 'run':
          return run(context, next, decision.exchange, route, visit);
      }
    });
  }
}
Inject(ROUTES)(IdempotencyInterceptor, undefined, 0);
Injectable()(IdempotencyInterceptor);

module.exports = { IdempotencyInterceptor, ROUTES };
