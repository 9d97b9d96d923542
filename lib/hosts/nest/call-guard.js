'use strict';

// What to do with one call of a mutation or a message handler: let it pass, answer it, or run it.

const { Observable, from, throwError } = require('rxjs');
const { IdempotencyError, inFlight, misuse, translated } = require('../../base/errors');
const { warnOnce } = require('../../base/events');
const { createSlot } = require('../../base/short-lived');
const { RequestContext } = require('../../engine/context');
const { checkedKey, checkedMetadata, checkedScope } = require('../../http/decision');
const { isSkipped, problemIn } = require('../../http/hooks');
const { isProblem, problemOf } = require('../../http/problems');
const { Call } = require('./call');
const { answerPast, passageOf, throughPassage } = require('./outermost');
const { repliesIn } = require('./replies');

/** @import { CallHandler, ExecutionContext } from '@nestjs/common' */
/** @import { Subscriber } from 'rxjs' */
/** @import { Problem, Ref } from '../../../index' */
/** @import { Slot } from '../../base/short-lived' */
/** @import { Outcome } from '../../engine/engine' */
/** @import { Settings } from '../../http/settings' */
/** @import { Passage } from './outermost' */

/** @typedef {(ref: Ref, more: { name?: string, waitMs: number, metadata: unknown }) => Outcome | Promise<Outcome>} Begin */

/** @typedef {Call | 'pass' | 'answered'} Decision */

/**
 * An interceptor that retries brings one call to the guard more than once.
 * @typedef {object} Visit
 * @property {Promise<Decision>} deciding
 * @property {Subscriber<unknown>} [listener] That of the latest attempt.
 */

/** @type {Slot<Passage, Visit>} */
const visits = createSlot();
/** @type {WeakMap<object, RequestContext>} By the `info` of a mutation. */
const contexts = new WeakMap();

const isMutation = (/** @type {ExecutionContext} */ it) => String(it.getType()) === 'graphql';

/**
 * What `@Idempotency()` gives. Its own `ExecutionContext` shares only the arguments with the guard's.
 * @param {ExecutionContext} context
 */
function idempotencyOf(context) {
  const args = context.getArgs();
  if (context.getType() === 'http') return args[0].idempotency;
  return isMutation(context) ? contexts.get(args[3]) : args.findLast(RequestContext.requestOf);
}

/** @type {(context: ExecutionContext, problem: Problem) => Error} */
function errorOf(context, { code, detail: message, retryAfter }) {
  const members = { code, ...(retryAfter && { retryAfter }) };
  if (isMutation(context))
    return new (require('graphql').GraphQLError)(message, { extensions: members });
  const { RpcException } = require('@nestjs/microservices');
  return Object.assign(new RpcException({ status: 'error', message, ...members }), members);
}

class CallGuard {
  #settings;
  #begin;
  #patterns;
  #name;

  /**
   * @param {Settings} settings
   * @param {Begin} begin
   * @param {unknown} patterns Those of a message handler, which unlike its name outlast a rewrite.
   * @param {string} [name] That of an event's listener, which has keys of its own.
   */
  constructor(settings, begin, patterns, name) {
    this.#settings = settings;
    this.#begin = begin;
    this.#patterns = patterns;
    this.#name = name;
  }

  /** @type {(context: ExecutionContext, next: CallHandler, isFiltered?: boolean) => Observable<unknown>} */
  intercept(context, next, isFiltered = true) {
    const passage = passageOf(context);
    if (!passage) return throughPassage(context, () => this.intercept(context, next, false));
    const visit = visits.get(passage) ?? { deciding: this.#decide(context, passage, isFiltered) };
    visits.set(passage, visit);
    return new Observable((subscriber) => {
      visit.listener = subscriber;
      /** @param {Decision} decision */
      const act = (decision) => {
        if (decision === 'answered') return subscriber.complete();
        if (subscriber.closed) return undefined;
        if (decision === 'pass') next.handle().subscribe(subscriber);
        else decision.handle(next, subscriber);
      };
      visit.deciding.then(act).catch((error) => subscriber.error(error));
    });
  }

  /** @type {(context: ExecutionContext, passage: Passage, isFiltered: boolean) => Promise<Decision>} */
  async #decide(context, passage, isFiltered) {
    try {
      const found = await this.#find(context);
      if (!found) return 'pass';
      if (found.verdict !== 'run') {
        if (found.json === undefined) throw inFlight(Number(found.leaseLeftMs), found.retryAfter);
        return (answerPast(passage, from(repliesIn(found.json))), 'answered');
      }
      await found.startAlone();
      // The client has left or a timeout has answered, and no interceptor goes on without them.
      const isAwaited = !passage.client.closed || visits.get(passage)?.listener?.closed === false;
      if (!isAwaited) return (found.withdraw(), 'answered');
      const [args, isField] = [context.getArgs(), isMutation(context)];
      const field = isField ? { context: args[2], info: args[3] } : undefined;
      const call = new Call(found, passage, field, isFiltered);
      if (isField) contexts.set(args[3], call.context);
      else args.push(call.context);
      return call;
    } catch (error) {
      if (!isProblem(error)) throw error;
      const refusal = await this.#refusalOf(context, error).catch((thrown) => thrown);
      return (
        answerPast(
          passage,
          throwError(() => refusal),
        ),
        'answered'
      );
    }
  }

  /** @param {ExecutionContext} context It gives nothing for a call that passes. */
  async #find(context) {
    const { skip, key: keyOf, scope: scopeOf, required, ttlMs, ...settings } = this.#settings;
    if (await isSkipped(skip, context)) return undefined;
    const given = (await keyOf?.(context)) ?? undefined;
    if (given === undefined && !required) return undefined;
    if (given === undefined) {
      throw new IdempotencyError('The call has no idempotency key', 'IDEMPOTENCY_KEY_MISSING');
    }
    const key = translated(() => checkedKey(given));
    const scope = scopeOf ? checkedScope(await scopeOf(context)) : '';
    // Unlike a request, a call has no caller by which its record could be told from another's.
    if (scopeOf && scope === '')
      throw misuse('Outside HTTP, "scope" must not give an empty string');
    const [payload, args, , info] = context.getArgs();
    const [handler, input] = isMutation(context)
      ? [info.fieldName, args]
      : [this.#patterns, payload];
    const content = settings.bodyFingerprint ? await settings.bodyFingerprint(context) : input;
    const fingerprint = settings.fingerprint ? [handler, content] : undefined;
    const metadata = checkedMetadata(await settings.metadata?.(context));
    return this.#begin(
      { key, scope, fingerprint, ttlMs },
      { name: this.#name, waitMs: settings.waitMs, metadata },
    );
  }

  /** @type {(context: ExecutionContext, error: IdempotencyError & { headers?: any }) => Promise<Error>} */
  async #refusalOf(context, error) {
    const { onRefusal, problemBaseUrl } = this.#settings;
    const problem = problemIn(problemOf(error, problemBaseUrl, error.headers?.['Retry-After']));
    // Nobody is sent the refusal of an event.
    if (this.#name && !onRefusal && problem.code !== 'IDEMPOTENCY_IN_FLIGHT') {
      warnOnce(this, problem.code, `${this.#name} did not run for an event: ${problem.detail}`);
    }
    if (!(await onRefusal?.(problem, context))) return errorOf(context, problem);
    throw misuse('Outside HTTP, the "onRefusal" function must throw or give nothing');
  }
}

module.exports = { CallGuard, idempotencyOf };
