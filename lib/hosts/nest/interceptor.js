'use strict';

const { Inject, Injectable, StreamableFile } = require('@nestjs/common');
const { EMPTY, ReplaySubject, of } = require('rxjs');
const { takeWhile } = require('rxjs/operators');
const { IdempotencyInFlightError } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { createSlot } = require('../../base/short-lived');
const { UNAVAILABLE } = require('../../engine/records');
const { andThen } = require('../../http/and-then');
const { changedSince, snapshot } = require('../../http/header-changes');
const { CallGuard } = require('./call-guard');
const { answerPast, passageOf } = require('./outermost');
const { platformOf } = require('./platforms');

/** @import { CallHandler, ExecutionContext } from '@nestjs/common' */
/** @import { Slot } from '../../base/short-lived' */
/** @import { Decision, HttpResponse } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { Loan } from './platforms' */
/** @import { Route, Routes } from './routes' */

/**
 * One request. An outer interceptor that retries brings it to the guard more than once.
 * @typedef {object} Visit
 * @property {Decision | Promise<Decision>} decision
 * @property {boolean} isRepeat Whether the decision has been carried out before.
 * @property {number} running How many calls of the handler have not ended.
 * @property {boolean} hasSucceeded Whether one of them has returned.
 * @property {Loan | undefined} loan
 */

/** @type {Slot<object, Visit>} By the response. */
const visits = createSlot();

/** Nest prints this name when it cannot find the provider. */
const ROUTES = 'IdempotencyModule.forRoot()';

/**
 * Ends a call with no value for any interceptor. Nest then sends nothing, or what takes its place.
 * @param {ExecutionContext} context
 */
function endEmpty(context) {
  const passage = passageOf(context);
  if (!passage) return of(undefined);
  answerPast(passage, of(undefined));
  return EMPTY;
}

/**
 * @param {any} response
 * @param {HttpResponse} answer
 * @param {Route} route
 */
function replay(response, answer, route) {
  const before = snapshot(response);
  platformOf(response).answerWith(response, () => {
    // Nest has set these, such as a redirect's Location, for the response that it meant to send.
    for (const name in changedSince(snapshot(response), before)) {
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
function run(context, next, exchange, route, visit) {
  const [request, response] = context.getArgs();
  const platform = platformOf(response);
  const results = new ReplaySubject();
  // Nest drops a handler's Observable when its client leaves, and then sends nothing.
  const isDropped = () => !results.observed && platform.isOver(request, response);
  request.idempotency = exchange.context;
  if (visit.isRepeat) exchange.onRetry();
  const loan = (visit.loan ??= platform.watch(request, response, exchange, route));
  const passage = passageOf(context);
  if (passage) {
    const { client } = passage;
    passage.outlet = {
      next: (value) => client.next(value),
      error: (error) => (exchange.onFailureOutside(), client.error(error)),
      complete: () => client.complete(),
    };
  }
  visit.isRepeat = true;
  visit.running++;
  /** @type {unknown} */
  let result;

  function onSuccess() {
    if (route.sendsItself || exchange.overtaking?.grace) return loan.onSilentReturn();
    if (exchange.overtaking) return answerLate(result, exchange, loan);
    exchange.onReturn(response.statusCode);
    if (isDropped()) exchange.loseResult().catch(ignore);
  }

  // An endless Observable, as of events, would otherwise run on for nobody.
  const values = next.handle().pipe(takeWhile(() => !isDropped(), true));
  values.subscribe({
    next: (value) => results.next((result = value)),
    error(error) {
      if (--visit.running === 0) {
        // An earlier call, which a timeout had given up on, has done the work.
        if (visit.hasSucceeded) exchange.onReturn(200);
        else exchange.onThrow(error);
        if (isDropped() || exchange.overtaking) exchange.fail(error);
      }
      // Nest takes the status of such an error, and not its headers.
      if (error instanceof IdempotencyInFlightError && !platform.isOver(request, response)) {
        response.header('Retry-After', error.headers['Retry-After']);
      }
      results.error(error);
    },
    complete() {
      visit.hasSucceeded = true;
      if (--visit.running === 0) onSuccess();
      results.complete();
    },
  });
  return results;
}

/**
 * @param {unknown} result The handler's, which came after a timeout.
 * @param {Exchange} exchange
 * @param {Loan} loan
 */
function answerLate(result, exchange, loan) {
  try {
    if (result !== undefined && !(result instanceof StreamableFile)) loan.sendLate(result);
  } catch {
    // It will not serialise, or the timeout's response is still on its way.
  }
  exchange.answerLate(UNAVAILABLE);
}

/**
 * What a handler that takes `@Res()` is given for `response`.
 * @param {unknown} response
 */
const lentResponseOf = (response) =>
  (typeof response === 'object' && response && visits.get(response)?.loan?.response) || response;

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
    if (route instanceof CallGuard) return route.intercept(context, next);
    const [request, response] = context.getArgs();
    const decide = () => {
      const described = platformOf(response).requestOf(request, response);
      described.routeMethods = route.methods;
      return route.guard.decide(described);
    };
    const visit = visits.get(response) ?? {
      decision: decide(),
      isRepeat: false,
      running: 0,
      hasSucceeded: false,
      loan: undefined,
    };
    visits.set(response, visit);
    return andThen(visit.decision, (decision) => {
      switch (decision.action) {
        case 'pass':
          return next.handle();
        case 'drop':
          return endEmpty(context);
        case 'respond':
          if (!visit.isRepeat) replay(response, decision.response, route);
          visit.isRepeat = true;
          return endEmpty(context);
        case 'run':
          return run(context, next, decision.exchange, route, visit);
      }
    });
  }
}
Inject(ROUTES)(IdempotencyInterceptor, undefined, 0);
Injectable()(IdempotencyInterceptor);

module.exports = { IdempotencyInterceptor, ROUTES, lentResponseOf };
