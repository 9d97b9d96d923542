'use strict';

// A built-in adapter carries its driver, so that a store can skip the adapter's public methods.

const { misuse } = require('../base/errors');
const { CustomDriver } = require('../drivers/custom/adapter');

/** @import { Secret, StorageAdapter } from '../../index' */
/** @import { Driver } from '../drivers/contract' */

const BUILT_IN = Symbol('oncekey.builtIn');
const ADAPTER_METHODS = ['reserve', 'complete', 'release', 'renew', 'inspect', 'forget', 'cleanup'];

/**
 * @param {object} adapter
 * @param {Driver} driver
 * @param {object} original Has the methods that `driver` stands for.
 */
function attachDriver(adapter, driver, original) {
  Object.defineProperty(adapter, BUILT_IN, { value: { driver, original } });
}

/**
 * @param {any} adapter
 * @returns {Driver | undefined}
 */
const attachedDriver = (adapter) => adapter[BUILT_IN]?.driver;

/**
 * Undefined if a subclass or a spy has replaced one of `methods`, since it must see its calls.
 * @param {any} adapter
 * @param {string[]} methods
 */
function unalteredDriver(adapter, methods) {
  const isOriginal = (/** @type {string} */ name) =>
    adapter[name] === adapter[BUILT_IN].original[name];
  return adapter[BUILT_IN] && methods.every(isOriginal) ? attachedDriver(adapter) : undefined;
}

/**
 * @param {StorageAdapter} adapter
 * @param {{ secret?: Secret }} options
 * @returns {Driver}
 */
function driverFor(adapter, { secret }) {
  const driver = unalteredDriver(adapter, ADAPTER_METHODS);
  if (driver) return driver;
  const inherited = attachedDriver(adapter);
  if (secret !== undefined && inherited?.layout.secret !== undefined) {
    throw misuse('Option "secret" goes on the store or on an extended adapter, not on both');
  }
  // The store seals for it, so a vault that opens later must not seal again.
  if (secret !== undefined && inherited) inherited.layout.lateSecret = undefined;
  return new CustomDriver(adapter, inherited);
}

module.exports = { attachDriver, attachedDriver, driverFor, unalteredDriver };
