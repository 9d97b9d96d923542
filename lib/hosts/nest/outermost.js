'use strict';

// The guard is a handler's innermost interceptor, since only there can it see the handler end. Where
// there are others, this one goes around them all, so that the guard can answer past them.

const { Observable, Subscription } = require('rxjs');
const { createSlot } = require('../../base/short-lived');
const { METHOD_NAME } = require('./metadata');

/** @import { CallHandler, ExecutionContext } from '@nestjs/common' */
/** @import { ApplicationConfig } from '@nestjs/core' */
/** @import { Observer, Subscriber } from 'rxjs' */
/** @import { Slot } from '../../base/short-lived' */

/**
 * One call's way out through the interceptors.
 * @typedef {object} Passage
 * @property {Subscriber<unknown>} client
 * @property {Observer<unknown>} outlet Gets what they give. It is the client, until the guard steps in.
 * @property {Subscription} interceptors
 * @property {boolean} outlastsClient Whether they go on when the client has left.
 * @property {boolean} isOver Whether they have ended.
 */

/** @type {Slot<ExecutionContext, Passage>} */
const passages = createSlot();

/**
 * Undefined if the guard is the only interceptor. Those of a hybrid app's microservice are outside
 * even this one, and if they retry, that is a new call.
 * @param {ExecutionContext} context
 */
function passageOf(context) {
  const passage = passages.get(context);
  return passage?.isOver ? undefined : passage;
}

/**
 * @param {ExecutionContext} context
 * @param {() => Observable<unknown>} handle
 */
const throughPassage = (context, handle) =>
  new Observable((client) => {
    const interceptors = new Subscription();
    /** @type {Passage} */
    const passage = { client, outlet: client, interceptors, outlastsClient: false, isOver: false };
    passages.set(context, passage);
    interceptors.add(
      handle().subscribe({
        next: (value) => passage.outlet.next(value),
        error: (error) => ((passage.isOver = true), passage.outlet.error(error)),
        complete: () => ((passage.isOver = true), passage.outlet.complete()),
      }),
    );
    return () => void (passage.outlastsClient || interceptors.unsubscribe());
  });

/**
 * Ends the call with `answer` once the interceptors have ended, whatever they make of getting no value.
 * @param {Passage} passage
 * @param {Observable<unknown>} answer
 */
function answerPast(passage, answer) {
  const end = () => void answer.subscribe(passage.client);
  passage.outlet = { next() {}, error: end, complete: end };
}

const OUTERMOST = {
  /** @type {(context: ExecutionContext, next: CallHandler) => Observable<unknown>} */
  intercept: (context, next) =>
    passageOf(context) || !Reflect.hasMetadata(METHOD_NAME, context.getHandler())
      ? next.handle()
      : throughPassage(context, () => next.handle()),
};

/**
 * Puts it before the app's global interceptors, which are all added later. Any interceptor slows
 * every route, so in an app with no other it has no `intercept`, and Nest leaves it out.
 * @param {ApplicationConfig} config
 * @returns {() => boolean} Whether the app has others.
 */
function goBeforeGlobals(config) {
  const hasOthers = () =>
    config.getGlobalInterceptors().length + config.getGlobalRequestInterceptors().length > 1;
  const ifNeeded = { ...OUTERMOST };
  config.addGlobalInterceptor(ifNeeded);
  Object.defineProperty(ifNeeded, 'intercept', { get: () => hasOthers() && OUTERMOST.intercept });
  return hasOthers;
}

module.exports = { OUTERMOST, answerPast, goBeforeGlobals, passageOf, throughPassage };
