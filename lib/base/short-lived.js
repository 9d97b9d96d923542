'use strict';

// Most requests end before the next minor collection, and then cost the collector nothing. Two
// ordinary things make V8 keep one anyway, and copy all of it to the old generation.

/**
 * Goes around a function that is assigned to a property for the time of one request. V8 allocates
 * `target.name = () => {}` in the old generation, but not a function that is an argument.
 * @template {Function | undefined} T
 * @param {T} method
 * @returns {T}
 */
const shortLived = (method) => method;

/** Its constructor returns `target`, so a subclass adds its private fields to that object. */
class Adopter {
  /** @param {object} target */
  constructor(target) {
    return target;
  }
}

/**
 * @template {object} Owner
 * @template Value
 * @typedef {{ get(owner: Owner): Value | undefined, set(owner: Owner, value?: Value): void }} Slot
 */

/**
 * A hidden value on someone else's object. In a WeakMap, a value that refers to its key would
 * outlive every minor collection.
 * @returns {Slot<any, any>}
 */
const createSlot = () =>
  class Field extends Adopter {
    /** @type {unknown} */
    #value;

    /** @param {object} owner */
    static get(owner) {
      return #value in owner ? owner.#value : undefined;
    }

    /**
     * @param {object} owner
     * @param {unknown} value
     */
    static set(owner, value) {
      (#value in owner ? owner : new Field(owner)).#value = value;
    }
  };

module.exports = { createSlot, shortLived };
