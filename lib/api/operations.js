'use strict';

// The store's methods for whoever is on call. They check their arguments, and ask the engine.

const native = require('../base/native');
const { misuse, translated } = require('../base/errors');
const { PLAIN } = require('../base/format');
const { losesContent } = require('../base/lost-content');
const { checkArgument, checkOptions, is, oneOf, rule, scopeText } = require('../base/options');
const { answerOf } = require('../engine/answers');
const { check } = require('../engine/check');
const { Operations } = require('../engine/operations');
const { finish } = require('./resume');

/** @import { Entry, IdempotencyStore, SavedResponse } from '../../index' */
/** @import { Engine } from '../engine/engine' */
/** @import { Target } from '../engine/operations' */
/** @import { Answer } from '../engine/records' */
/** @import { Refs } from './refs' */

const STATE = oneOf(
  'in_flight',
  'interrupted',
  'abandoned',
  'completed',
  'failed',
  'unavailable',
  'unreadable',
);
const LIST_RULES = {
  state: rule(
    `${STATE.expected}, or a list of them`,
    (given) => [given].flat().length > 0 && [given].flat().every(STATE.accepts),
  ),
  scope: rule('a string or a number', (value) => typeof scopeText(value) === 'string'),
};

/** @param {unknown} given */
function checkedScope(given) {
  const scope = scopeText(given);
  translated(() => native.checkScope(scope));
  return scope;
}

/** @type {(entry: Entry, given: SavedResponse | undefined) => SavedResponse | undefined} */
const responseFor = ({ request }, given) => given ?? (request ? {} : undefined);

/**
 * The answer that a late retry is to get: a response, or else the value itself.
 * @type {(method: string, value: unknown, response: SavedResponse | undefined) => Answer}
 */
function lateAnswerOf(method, value, response) {
  const isValue = !/function|symbol/.test(typeof value) && !(value instanceof Promise);
  const asResponse = () => {
    // An app that answers HTTP has loaded this by now, and no other needs it.
    const { PLAIN_ROUTE, savedAnswerOf } = require('../http/saved-answer');
    return savedAnswerOf(method, value, response, PLAIN_ROUTE, Infinity);
  };
  const answer = response === undefined ? answerOf(value, undefined) : asResponse();
  if (isValue && !answer.error && !losesContent(value)) return answer;
  throw misuse(`${method}() needs a value that JSON holds whole, or for an HTTP answer bytes`);
}

/**
 * @param {Engine} engine
 * @param {Refs} refs
 * @returns {Pick<IdempotencyStore, 'inspect' | 'forget' | 'resolve' | 'resume' | 'list' | 'forgetScope' | 'check'>}
 */
function operationsOf(engine, refs) {
  const { records } = engine;
  const { driver } = engine.backend;
  const operations = new Operations(engine);

  /**
   * @param {string} method
   * @param {Array<'recovery' | 'listing' | 'resolve' | 'saveSteps'>} features
   */
  function requireFeatures(method, ...features) {
    for (const feature of features) {
      const isThere = feature === 'recovery' ? !driver.lacks?.recovery : driver[feature];
      if (!isThere) throw misuse(`${method}() needs ${driver.needs?.[feature]}`);
    }
  }

  /**
   * @template T
   * @param {any} ref
   * @param {T} ifNone The result for an id that can name no record, such as another Redis key.
   * @param {(target: Target) => Promise<T>} call
   */
  async function onRecord(ref, ifNone, call) {
    const isById = ref?.key === undefined && ref?.id !== undefined;
    const request = isById ? undefined : refs.requestOf(ref);
    try {
      if (request) return await call({ id: records.rowKeyOf(request), request });
      const id = native.rowKeyOfStorageKey(PLAIN, ref.id);
      return native.mayNameRecord(records.format, id) ? await call({ id }) : ifNone;
    } catch (error) {
      throw engine.report(request, error);
    }
  }

  /** @type {(ref: unknown, value: unknown, options: { step: string }) => Promise<boolean>} */
  function resolveStep(ref, value, options) {
    requireFeatures('resolve', 'saveSteps');
    checkOptions('resolve, for a step', options, { step: is.text });
    const result = String(lateAnswerOf('resolve', value, undefined).body);
    return onRecord(ref, false, (target) => operations.resolveStep(target, options.step, result));
  }

  return {
    async inspect(ref) {
      requireFeatures('inspect', 'recovery');
      return onRecord(ref, { state: 'absent' }, (it) => operations.inspect(it));
    },

    async forget(ref) {
      requireFeatures('forget', 'recovery');
      return onRecord(ref, false, ({ id }) => operations.forget(id));
    },

    async resolve(ref, value, options) {
      if (options?.step !== undefined) return resolveStep(ref, value, options);
      requireFeatures('resolve', 'recovery', 'resolve');
      const response = /** @type {SavedResponse | undefined} */ (options);
      // First, so that misuse is refused whatever the key holds.
      lateAnswerOf('resolve', value, response);
      const answerFor = (/** @type {Entry} */ it) =>
        lateAnswerOf('resolve', value, responseFor(it, response));
      return onRecord(ref, false, (target) => operations.resolve(target, answerFor));
    },

    async resume(ref, handler, response) {
      requireFeatures('resume', 'saveSteps');
      checkArgument('resume: the handler', handler, is.function);
      // Now, while a wrong status or header costs nothing.
      if (typeof response !== 'function') lateAnswerOf('resume', null, response);
      const responseOf = typeof response === 'function' ? response : () => response;
      const begun = await onRecord(ref, undefined, (target) => operations.beginResuming(target));
      if (!begun) return false;
      const answerFor = (/** @type {any} */ value) =>
        lateAnswerOf('resume', value, responseFor(begun.entry, responseOf(value)));
      return finish(engine, begun.run, handler, answerFor);
    },

    async *list(filter = {}) {
      requireFeatures('list', 'recovery', 'listing');
      checkOptions('list', filter, LIST_RULES);
      const scope = filter.scope === undefined ? undefined : checkedScope(filter.scope);
      try {
        yield* operations.list({ states: filter.state && [filter.state].flat(), scope });
      } catch (error) {
        throw engine.report(undefined, error);
      }
    },

    async forgetScope(given) {
      requireFeatures('forgetScope', 'recovery', 'listing');
      // A variable that was never set must not free every unscoped key.
      if (!LIST_RULES.scope.accepts(given) || given === '') {
        throw misuse('forgetScope() needs a scope: a string that is not empty, or a number');
      }
      return operations.forgetScope(checkedScope(given)).catch((error) => {
        throw engine.report(undefined, error);
      });
    },

    check: () => check(engine),
  };
}

module.exports = { operationsOf };
