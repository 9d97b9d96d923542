'use strict';

// The two public middlewares: one `Guard`, under two sets of names and defaults.

const { systemClock } = require('../base/clock');
const { misuse } = require('../base/errors');
const { checkOptions, either, is, oneOf, withMethods } = require('../base/options');
const { KeyValueDriver } = require('../drivers/custom/key-value');
const { Engine } = require('../engine/engine');
const { middlewareOf } = require('../hosts/node/middleware');
const { Guard } = require('../http/decision');
const { driverFor, unalteredDriver } = require('./built-in-adapter');
const { MAX_REQUEST_BYTES, MIB, SHARED_RULES, WRITING_METHODS } = require('./guard-options');
const { among, guardOf, headerName, ownStore, sharedSettings } = require('./guard-options');
const { engineOf } = require('./store');

/** @import { IdempotencyKeyOptions } from '../../index' */

/** Refusals that a retry can get past: after a new token, a timeout, or a wait. */
const PASSING = new Set([401, 408, 425, 429]);
const KEY_VALUE_METHODS = ['get', 'set', 'delete'];
const keyValueStore = withMethods(...KEY_VALUE_METHODS);

/** @type {typeof import('../../index').httpIdempotency} */
function httpIdempotency(store, options = {}) {
  return middlewareOf(guardOf('httpIdempotency', store, options));
}

/** @param {IdempotencyKeyOptions<any>} options */
function engineFor({ store, secret, requireSealed }) {
  const engine = engineOf(store);
  if (engine && (secret !== undefined || requireSealed !== undefined)) {
    throw misuse('idempotencyKey: "secret" and "requireSealed" go to createIdempotencyStore');
  }
  if (engine) return engine;
  const given = /** @type {any} */ (store);
  const driver = keyValueStore.accepts(store)
    ? (unalteredDriver(store, KEY_VALUE_METHODS) ?? new KeyValueDriver(given))
    : driverFor(given, { secret });
  return new Engine(driver, { secret, requireSealed }, systemClock);
}

/** @param {IdempotencyKeyOptions<any>} options */
function idempotencyKey(options) {
  const rules = {
    ...SHARED_RULES,
    store: either(keyValueStore, ownStore, is.adapter),
    scopeFn: SHARED_RULES.scope,
    headerName,
    requireIdempotencyKey: is.boolean,
    bodyFingerprintFallback: oneOf('deny', 'method-path-only'),
    secret: is.secret,
    requireSealed: is.boolean,
    onEvent: is.function,
  };
  checkOptions('idempotencyKey', options, rules, ['store']);
  const { store, scope, scopeFn, onEvent, secret, requireSealed } = options;
  if (scope !== undefined && scopeFn !== undefined && scope !== scopeFn) {
    throw misuse('idempotencyKey: "scope" and "scopeFn" are one option, so give only one of them');
  }
  const engine = engineFor(options);
  const guard = new Guard(engine, {
    ...sharedSettings('idempotencyKey', engine, options, store, 'headerName'),
    scope: scope ?? scopeFn,
    required: options.requireIdempotencyKey ?? false,
    covers: among(options.methods ?? WRITING_METHODS),
    coversItsRoute: false,
    fingerprint: true,
    readsBody: false,
    maxRequestBytes: MAX_REQUEST_BYTES,
    expectsBody: among(['POST', 'PUT', 'PATCH']),
    toleratesUnseenBody: options.bodyFingerprintFallback === 'method-path-only',
    storesByDefault: (status) => status < 500 && !PASSING.has(status),
    maxBodyBytes: options.maxBodyBytes ?? MIB,
    events: engine.events.and(onEvent),
    onEvent,
    secret,
    requireSealed,
  });
  return middlewareOf(guard);
}

module.exports = { httpIdempotency, idempotencyKey };
