'use strict';

const { misuse } = require('../base/errors');
const { checkArgument, checkOptions, is, keyText, rule, scopeText } = require('../base/options');

/** @import { Ref, ResultMetadata, WrapOptions } from '../../index' */
/** @import { Refs } from './refs' */

/** With the longest scope and key, that still makes a storage key of under 4,096 characters. */
const LONGEST_NAME = 128;

const RULES = {
  name: rule(
    `a string of 1 to ${LONGEST_NAME} characters`,
    (it) => is.text.accepts(it) && it.length <= LONGEST_NAME && it.isWellFormed(),
  ),
  key: is.function,
  scope: is.function,
  fingerprint: is.function,
  metadata: is.function,
  ttlMs: is.duration,
};

/**
 * @param {Function} fn
 * @param {WrapOptions<any>} options
 * @param {Refs} refs
 * @param {(ref: Ref, handler: () => unknown, metadata: ResultMetadata | undefined)
 *   => Promise<{ value: any }>} execute
 */
function wrap(fn, options, refs, execute) {
  checkArgument('wrap: the first argument', fn, is.function);
  checkOptions('wrap', options, RULES, ['name', 'key']);
  const { name, key, scope, fingerprint, metadata, ttlMs } = options;

  /**
   * @param {string} option
   * @param {Function | undefined} read
   * @param {unknown[]} args
   */
  function valueOf(option, read, args) {
    const value = read?.(...args);
    if (typeof value?.then !== 'function') return value;
    value.then(undefined, () => {});
    throw misuse(`wrap: the "${option}" function must be synchronous`);
  }

  /** @param {unknown[]} args */
  function ref(...args) {
    // A scope function that gives `undefined` is refused, or all such callers would share keys.
    const given = scope ? scopeText(valueOf('scope', scope, args)) : '';
    const names = { name, scope: given, key: keyText(valueOf('key', key, args)) };
    return { id: refs.idOf(names), ...names };
  }

  /**
   * @this {unknown}
   * @param {unknown[]} args
   */
  async function guarded(...args) {
    const call = { ...ref(...args), fingerprint: valueOf('fingerprint', fingerprint, args), ttlMs };
    const handler = () => fn.apply(this, args);
    return (await execute(call, handler, valueOf('metadata', metadata, args))).value;
  }

  // Queues and frameworks count a function's parameters to decide what to pass it.
  Object.defineProperties(guarded, { name: { value: fn.name }, length: { value: fn.length } });
  return Object.assign(guarded, { ref });
}

module.exports = { wrap };
