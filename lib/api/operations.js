'use strict';

// The store's methods for whoever is on call. They check their arguments, and ask the engine.

const native = require('../base/native');
const { misuse, translated } = require('../base/errors');
const { PLAIN } = require('../base/format');
const { losesContent } = require('../base/lost-content');
const { checkOptions, oneOf, rule, scopeText } = require('../base/options');
const { check } = require('../engine/check');
const { Operations } = require('../engine/operations');
const { PLAIN_ROUTE, savedAnswerOf } = require('../http/saved-answer');
const { answerOf } = require('./values');

/** @import { Entry, IdempotencyStore, SavedResponse } from '../../index' */
/** @import { Engine } from '../engine/engine' */
/** @import { Target } from '../engine/operations' */
/** @import { Refs } from './refs' */

const LIST_RULES = {
  state: oneOf('in_flight', 'abandoned', 'completed', 'failed', 'unavailable', 'unreadable'),
  scope: rule('a string or a number', (value) => typeof scopeText(value) === 'string'),
};

/** @param {unknown} given */
function checkedScope(given) {
  const scope = scopeText(given);
  translated(() => native.checkScope(scope));
  return scope;
}

/**
 * @param {unknown} value
 * @param {SavedResponse | undefined} response
 */
function resolution(value, response) {
  const make = (/** @type {boolean} */ isHttp) => {
    const isValue = !/function|symbol/.test(typeof value) && !(value instanceof Promise);
    const answer = isHttp
      ? savedAnswerOf('resolve', value, response, PLAIN_ROUTE, Infinity)
      : answerOf(value, undefined);
    if (isValue && !answer.error && !losesContent(value)) return answer;
    throw misuse('resolve() needs a value that JSON holds whole, or for an HTTP answer bytes');
  };
  // Made now, so that misuse is refused whatever the key holds.
  const given = make(response !== undefined);
  return (/** @type {Entry} */ { request }) => (request && !response ? make(true) : given);
}

/**
 * @param {Engine} engine
 * @param {Refs} refs
 * @returns {Pick<IdempotencyStore, 'inspect' | 'forget' | 'resolve' | 'list' | 'forgetScope' | 'check'>}
 */
function operationsOf(engine, refs) {
  const { records } = engine;
  const { driver } = engine.backend;
  const operations = new Operations(engine);

  /**
   * @param {string} method
   * @param {Array<'recovery' | 'listing' | 'resolve'>} features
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

  return {
    async inspect(ref) {
      requireFeatures('inspect', 'recovery');
      return onRecord(ref, { state: 'absent' }, (it) => operations.inspect(it));
    },

    async forget(ref) {
      requireFeatures('forget', 'recovery');
      return onRecord(ref, false, ({ id }) => operations.forget(id));
    },

    async resolve(ref, value, response) {
      requireFeatures('resolve', 'recovery', 'resolve');
      const answerFor = resolution(value, response);
      return onRecord(ref, false, (target) => operations.resolve(target, answerFor));
    },

    async *list(filter = {}) {
      requireFeatures('list', 'recovery', 'listing');
      checkOptions('list', filter, LIST_RULES);
      const scope = filter.scope === undefined ? undefined : checkedScope(filter.scope);
      try {
        yield* operations.list({ state: filter.state, scope });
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
