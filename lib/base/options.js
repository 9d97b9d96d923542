'use strict';

const { isUint8Array } = require('node:util').types;
const { misuse } = require('./errors');

/** @typedef {{ expected: string, accepts: (value: any) => boolean }} Rule */

const DAY_MS = 24 * 60 * 60 * 1000;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const LONGEST_DURATION_MS = 1000 * 365 * DAY_MS;

/**
 * @param {string} expected
 * @param {Rule['accepts']} accepts
 * @returns {Rule}
 */
const rule = (expected, accepts) => ({ expected, accepts });

/**
 * @param {number} least
 * @param {number} most
 */
const milliseconds = (least, most) =>
  rule(
    `a number of milliseconds from ${least} to ${most}`,
    (value) => typeof value === 'number' && value >= least && value <= most,
  );

/** @param {unknown[]} choices */
const oneOf = (...choices) =>
  rule(choices.map((choice) => JSON.stringify(choice)).join(' or '), (value) =>
    choices.includes(value),
  );

/** @param {string[]} names */
const withMethods = (...names) =>
  rule(`an object with the methods ${names.join(', ')}`, (value) =>
    names.every((name) => typeof value?.[name] === 'function'),
  );

/** @param {Rule[]} rules */
const either = (...rules) =>
  rule(rules.map(({ expected }) => expected).join(', or '), (value) =>
    rules.some(({ accepts }) => accepts(value)),
  );

/** @param {unknown} value */
const isSecret = (value) =>
  (typeof value === 'string' || isUint8Array(value)) && Buffer.byteLength(value) >= 32;

const is = {
  boolean: oneOf(true, false),
  function: rule('a function', (value) => typeof value === 'function'),
  string: rule('a string', (value) => typeof value === 'string'),
  text: rule('a string that is not empty', (value) => typeof value === 'string' && value !== ''),
  count: rule('a whole number above 0', (value) => Number.isSafeInteger(value) && value > 0),
  size: rule('a whole number of bytes', (value) => Number.isSafeInteger(value) && value >= 0),
  duration: milliseconds(1, LONGEST_DURATION_MS),
  timeout: milliseconds(1, LONGEST_TIMER_MS),
  wait: milliseconds(0, LONGEST_TIMER_MS),
  secret: rule(
    'a string or Buffer of 32 bytes or more, or a list of them',
    (value) => [value].flat().length > 0 && [value].flat().every(isSecret),
  ),
  adapter: withMethods('reserve', 'complete', 'release'),
};

/**
 * Refuses an option that is unknown or breaks its rule. One that is `undefined` counts as not
 * given, unless it is `required`.
 * @param {string} owner
 * @param {unknown} options
 * @param {Record<string, Rule>} rules
 * @param {string[]} [required]
 */
function checkOptions(owner, options, rules, required = []) {
  if (typeof options !== 'object' || options === null || Array.isArray(options)) {
    throw misuse(`${owner}: the options must be an object`);
  }
  for (const name of new Set([...Object.keys(options), ...Object.keys(rules)])) {
    if (!Object.hasOwn(rules, name)) throw misuse(`${owner}: unknown option "${name}"`);
    const value = Reflect.get(options, name);
    if (value !== undefined || required.includes(name)) {
      checkArgument(`${owner}: option "${name}"`, value, rules[name]);
    }
  }
}

/**
 * @param {string} what
 * @param {unknown} value
 * @param {Rule} rule
 */
function checkArgument(what, value, { expected, accepts }) {
  if (!accepts(value)) throw misuse(`${what} must be ${expected}`);
}

/**
 * `42` and `'42'` are one scope. The core refuses whatever is still not a string.
 * @param {any} scope
 * @returns {string}
 */
const scopeText = (scope) => (Number.isFinite(scope) ? String(scope) : scope);

/**
 * `7001` and `'7001'` are one key. A larger number may have been rounded, so the core refuses it.
 * @param {any} key
 * @returns {string}
 */
const keyText = (key) => (Number.isSafeInteger(key) ? String(key) : key);

module.exports = {
  DAY_MS,
  LONGEST_TIMER_MS,
  checkArgument,
  checkOptions,
  either,
  is,
  keyText,
  oneOf,
  rule,
  scopeText,
  withMethods,
};
