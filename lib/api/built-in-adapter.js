'use strict';

const { lazy } = require('../base/lazy');

/** @import { Driver } from '../drivers/contract' */
/**
 * @template {keyof ReturnType<typeof methods>} Name
 * @typedef {ReturnType<typeof methods>[Name] extends (adapter: any, ...args: infer Args) => infer Result
 *   ? (...args: Args) => Result : never} Method
 */

const methods = lazy(() => require('./adapter-methods'));

/** The base of the public adapter classes. It loads nothing until one is made. */
class BuiltInAdapter {
  /** @param {Driver} driver */
  constructor(driver) {
    methods().setUp(this, driver, BuiltInAdapter.prototype);
  }

  /** @type {Method<'reserve'>} */
  reserve(storageKey, inFlightExpiresAt, recovery) {
    return methods().reserve(this, storageKey, inFlightExpiresAt, recovery);
  }

  /** @type {Method<'complete'>} */
  complete(storageKey, token, value, metadata, expiresAt) {
    return methods().complete(this, storageKey, token, value, metadata, expiresAt);
  }

  /** @type {Method<'release'>} */
  release(storageKey, token) {
    return methods().release(this, storageKey, token);
  }

  /** @type {Method<'renew'>} */
  renew(storageKey, token, inFlightExpiresAt) {
    return methods().renew(this, storageKey, token, inFlightExpiresAt);
  }

  /** @type {Method<'inspect'>} */
  inspect(storageKey) {
    return methods().inspect(this, storageKey);
  }

  /** @type {Method<'resolve'>} */
  resolve(storageKey, found, value, metadata, expiresAt) {
    return methods().resolve(this, storageKey, found, value, metadata, expiresAt);
  }

  /** @type {Method<'forget'>} */
  forget(storageKey) {
    return methods().forget(this, storageKey);
  }

  /** @type {Method<'cleanup'>} */
  cleanup() {
    return methods().cleanup(this);
  }
}

const driverOf = (/** @type {BuiltInAdapter} */ adapter) => methods().driverOf(adapter);

module.exports = { BuiltInAdapter, driverOf };
