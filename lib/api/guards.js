'use strict';

// The two public middlewares: one `Guard`, under two sets of names and defaults.

const { misuse } = require('../base/errors');
const { warn } = require('../base/events');
const { checkOptions, either, is, oneOf, rule, withMethods } = require('../base/options');
const { KeyValueDriver } = require('../drivers/custom/key-value');
const { Engine } = require('../engine/engine');
const { middlewareOf } = require('../hosts/node/middleware');
const { Guard } = require('../http/decision');
const { driverFor, unalteredDriver } = require('./attached-driver');
const { dbStore, memoryStore, resealMigrate } = require('./record-stores');
const { engineOf } = require('./store');

/** @import { HttpIdempotencyOptions, IdempotencyKeyOptions, IdempotencyStore } from '../../index' */
/** @import { MiddlewareOptions } from '../../index' */

const MIB = 1024 * 1024;
const MAX_REQUEST_BYTES = 10 * MIB;
const HEADER = 'idempotency-key';
const KEY_VALUE_METHODS = ['get', 'set', 'delete'];

const isToken = (/** @type {unknown} */ it) =>
  typeof it === 'string' && /^[\w!#$%&'*+.^`|~-]+$/.test(it);
const headerName = rule('a header name', isToken);
const keyValueStore = withMethods(...KEY_VALUE_METHODS);
const ownStore = rule('a store from createIdempotencyStore', (it) => engineOf(it) !== undefined);

const SHARED_RULES = {
  scope: either(is.function, oneOf(false)),
  methods: rule(
    'a list of HTTP methods',
    (value) => Array.isArray(value) && value.length > 0 && value.every(isToken),
  ),
  storeResponse: is.function,
  bodyFingerprint: is.function,
  metadata: is.function,
  maxBodyBytes: is.size,
  ttlMs: is.duration,
  waitMs: is.wait,
  replayHeader: either(headerName, is.boolean),
  problemBaseUrl: is.string,
};

/** @param {readonly string[]} methods */
function among(methods) {
  const covered = new Set(methods.map((method) => method.toUpperCase()));
  return (/** @type {string} */ method) => covered.has(method);
}

/**
 * @param {Engine} engine
 * @param {MiddlewareOptions<any>} options
 * @param {object} store
 */
function sharedSettings(engine, options, store) {
  const given = Object.keys(options).filter((name) => Reflect.get(options, name) !== undefined);
  const { replayHeader = true, problemBaseUrl = '/problems' } = options;
  return {
    stated: [...new Set(['store', ...given])],
    store,
    scope: options.scope,
    bodyFingerprint: options.bodyFingerprint,
    metadata: options.metadata,
    ttlMs: Math.ceil(options.ttlMs ?? engine.ttlMs),
    waitMs: options.waitMs ?? engine.waitMs,
    replayHeader: replayHeader === true ? 'Idempotency-Replayed' : replayHeader,
    problemBaseUrl: problemBaseUrl.replace(/\/$/, ''),
  };
}

/**
 * @param {IdempotencyStore} store
 * @param {HttpIdempotencyOptions<any>} [options]
 */
function httpIdempotency(store, options = {}) {
  const engine = engineOf(store);
  if (!engine) throw misuse(`httpIdempotency: "store" must be ${ownStore.expected}`);
  checkOptions('httpIdempotency', options, {
    ...SHARED_RULES,
    header: headerName,
    required: is.boolean,
    fingerprint: is.boolean,
    maxRequestBytes: is.size,
  });
  if (options.fingerprint === false && options.bodyFingerprint) {
    throw misuse('httpIdempotency: option "bodyFingerprint" needs "fingerprint" left on');
  }
  const readsBody = options.fingerprint !== false && !options.bodyFingerprint;
  if (!readsBody && options.maxRequestBytes !== undefined) {
    const message =
      'httpIdempotency: option "maxRequestBytes" limits no request, since with "bodyFingerprint" ' +
      'or "fingerprint: false" the guard does not read the body. Set the limit on your parser.';
    warn('IDEMPOTENCY_OPTION_IGNORED', message);
  }
  const guard = new Guard(engine, {
    ...sharedSettings(engine, options, store),
    header: (options.header ?? HEADER).toLowerCase(),
    required: options.required ?? true,
    covers: options.methods ? among(options.methods) : (method) => method !== 'OPTIONS',
    fingerprint: options.fingerprint ?? true,
    readsBody,
    maxRequestBytes: options.maxRequestBytes ?? MAX_REQUEST_BYTES,
    expectsBody: () => false,
    toleratesUnseenBody: false,
    storeResponse: options.storeResponse ?? ((status) => status >= 200 && status < 300),
    maxBodyBytes: options.maxBodyBytes ?? 8 * MIB,
    events: engine.events,
  });
  return middlewareOf(guard);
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
  return new Engine(driver, { secret, requireSealed });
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
    ...sharedSettings(engine, options, store),
    scope: scope ?? scopeFn,
    header: (options.headerName ?? HEADER).toLowerCase(),
    required: options.requireIdempotencyKey ?? false,
    covers: among(options.methods ?? ['POST', 'PUT', 'PATCH', 'DELETE']),
    fingerprint: true,
    readsBody: false,
    maxRequestBytes: MAX_REQUEST_BYTES,
    expectsBody: among(['POST', 'PUT', 'PATCH']),
    toleratesUnseenBody: options.bodyFingerprintFallback === 'method-path-only',
    storeResponse: options.storeResponse ?? ((status) => status < 500),
    maxBodyBytes: options.maxBodyBytes ?? MIB,
    events: engine.events.and(onEvent),
    onEvent,
    secret,
    requireSealed,
  });
  return middlewareOf(guard);
}

module.exports = {
  httpIdempotency,
  idempotencyKey: Object.assign(idempotencyKey, { memoryStore, dbStore, resealMigrate }),
};
