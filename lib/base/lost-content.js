'use strict';

// Finds what `JSON.stringify` would empty without a word, so that no replay gives it emptied.

const { isBoxedPrimitive, isMap, isNativeError, isSet } = require('node:util').types;
const { classesOf, isRoot } = require('./describe');

/**
 * Whether instances of this class can hold nothing but their members. Only its source shows a
 * private field that no method reads.
 * @param {object} prototype
 */
const isBareClass = (prototype) =>
  Reflect.ownKeys(prototype).every((name) => name === 'constructor') &&
  !String(prototype.constructor).includes('#');

/** @param {object} instance */
function hidesContent(instance) {
  if (isMap(instance) || isSet(instance) || Symbol.asyncIterator in instance) return true;
  if (isNativeError(instance) || instance instanceof Error) return true;
  if (Object.keys(instance).length > 0 || isBoxedPrimitive(instance)) return false;
  return Reflect.ownKeys(instance).length > 0 || !classesOf(instance).every(isBareClass);
}

/**
 * @param {any} given
 * @returns {boolean}
 */
function holdsLoss(given) {
  if (typeof given !== 'object' || given === null) return false;
  let value = given;
  if (typeof given.toJSON === 'function') {
    // These are common, lose nothing, and are slow to convert twice.
    if (given instanceof Date || Buffer.isBuffer(given)) return false;
    value = given.toJSON();
    if (typeof value !== 'object' || value === null) return false;
  }
  if (Array.isArray(value)) return value.some(holdsLoss);
  const prototype = Object.getPrototypeOf(value);
  if (prototype !== Object.prototype && !isRoot(prototype) && hidesContent(value)) return true;
  for (const name in value) {
    const member = value[name];
    if (typeof member === 'object' && Object.hasOwn(value, name) && holdsLoss(member)) return true;
  }
  return false;
}

/**
 * Whether `value` holds, at any depth, a Map, a Set, an Error, a stream, or an instance that shows
 * JSON nothing, such as an ArrayBuffer or one with only private fields.
 * @param {unknown} value It has been serialised, so it has no cycle.
 */
function losesContent(value) {
  try {
    return holdsLoss(value);
  } catch {
    // A getter threw at its second reading, or the stack ran out. The JSON itself is sound.
    return false;
  }
}

module.exports = { losesContent };
