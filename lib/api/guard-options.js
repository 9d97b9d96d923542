'use strict';

// Turns a guard's options into its settings, for every framework.

const { misuse } = require('../base/errors');
const { warn } = require('../base/events');
const { checkArgument, checkOptions, either, is, oneOf, rule } = require('../base/options');
const { Guard } = require('../http/decision');
const { isSuccess } = require('../http/statuses');
const { engineOf } = require('./store');

/** @import { GuardOptions, MiddlewareOptions } from '../../index' */
/** @import { Engine } from '../engine/engine' */

const MIB = 1024 * 1024;
const MAX_REQUEST_BYTES = 10 * MIB;
const HEADER = 'Idempotency-Key';
const READING_METHODS = new Set(['GET', 'HEAD', 'OPTIONS']);
const WRITING_METHODS = ['POST', 'PUT', 'PATCH', 'DELETE'];

const isToken = (/** @type {unknown} */ it) =>
  typeof it === 'string' && /^[\w!#$%&'*+.^`|~-]+$/.test(it);
const headerName = rule('a header name', isToken);
const ownStore = rule('a store from createIdempotencyStore', (it) => engineOf(it) !== undefined);

const SHARED_RULES = {
  scope: either(is.function, oneOf(false)),
  key: is.function,
  methods: rule(
    'a list of HTTP methods',
    (value) => Array.isArray(value) && value.length > 0 && value.every(isToken),
  ),
  skip: is.function,
  onRefusal: is.function,
  storeResponse: is.function,
  bodyFingerprint: is.function,
  metadata: is.function,
  maxBodyBytes: is.size,
  ttlMs: is.duration,
  waitMs: is.wait,
  replayHeader: either(headerName, is.boolean),
  problemBaseUrl: is.string,
};

const RULES = {
  ...SHARED_RULES,
  header: headerName,
  required: is.boolean,
  fingerprint: is.boolean,
  maxRequestBytes: is.size,
};

/** @param {readonly string[]} methods */
function among(methods) {
  const covered = new Set(methods.map((method) => method.toUpperCase()));
  return (/** @type {string} */ method) => covered.has(method);
}

/**
 * @param {string} owner What the app called, for messages.
 * @param {Engine} engine
 * @param {MiddlewareOptions<any>} options
 * @param {object} store
 * @param {'header' | 'headerName'} headerOption
 */
function sharedSettings(owner, engine, options, store, headerOption) {
  const given = Object.keys(options).filter((name) => Reflect.get(options, name) !== undefined);
  const { replayHeader = true, problemBaseUrl = '/problems' } = options;
  /** @type {string | undefined} */
  const header = Reflect.get(options, headerOption);
  if (options.key && header) {
    throw misuse(`${owner}: "key" stands in for the header, so leave "${headerOption}" out`);
  }
  return {
    stated: [...new Set(['store', ...given])],
    store: engineOf(store) ?? store,
    header: (header ?? HEADER).toLowerCase(),
    spelling: header ?? HEADER,
    key: options.key,
    skip: options.skip,
    onRefusal: options.onRefusal,
    storeResponse: options.storeResponse,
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
 * The guard of `httpIdempotency`.
 * @param {string} owner
 * @param {any} store
 * @param {Partial<GuardOptions<any>>} options
 */
function guardOf(owner, store, options) {
  checkArgument(`${owner}: "store"`, store, ownStore);
  const engine = /** @type {Engine} */ (engineOf(store));
  checkOptions(owner, options, RULES);
  if (options.fingerprint === false && options.bodyFingerprint) {
    throw misuse(`${owner}: option "bodyFingerprint" needs "fingerprint" left on`);
  }
  const readsBody = options.fingerprint !== false && !options.bodyFingerprint;
  if (!readsBody && options.maxRequestBytes !== undefined) {
    const message =
      `${owner}: option "maxRequestBytes" limits no request, since with "bodyFingerprint" ` +
      'or "fingerprint: false" the guard does not read the body. Set the limit on your parser.';
    warn('IDEMPOTENCY_OPTION_IGNORED', message);
  }
  return new Guard(engine, {
    ...sharedSettings(owner, engine, options, store, 'header'),
    required: options.required ?? true,
    covers: options.methods ? among(options.methods) : (method) => !READING_METHODS.has(method),
    coversItsRoute: true,
    fingerprint: options.fingerprint ?? true,
    readsBody,
    maxRequestBytes: options.maxRequestBytes ?? MAX_REQUEST_BYTES,
    expectsBody: () => false,
    toleratesUnseenBody: false,
    storesByDefault: isSuccess,
    maxBodyBytes: options.maxBodyBytes ?? 8 * MIB,
    events: engine.events,
  });
}

/**
 * The guard of a framework's entry: `scope` is required, and only writing methods are covered.
 * @param {string} owner
 * @param {unknown} store
 * @param {Partial<GuardOptions<any>>} [options]
 */
function frameworkGuardOf(owner, store, options = {}) {
  const guard = guardOf(owner, store, options);
  if (options.scope === undefined) {
    throw misuse(
      `${owner}: option "scope" is required. Pass a function that gives the user or tenant, ` +
        'or false if all clients share keys',
    );
  }
  if (!options.methods) guard.settings.covers = among(WRITING_METHODS);
  return guard;
}

/**
 * For a framework that takes options once for the app, and again for each route that opts in. A
 * route's own go on top. Gives the function that makes a route's guard.
 * @param {string} owner
 * @param {any} appOptions
 * @returns {(routeOptions: unknown) => Guard}
 */
function routeGuardsOf(owner, appOptions) {
  const guardWith = (/** @type {any} */ own) => {
    const { store, ...options } = { ...appOptions, ...own };
    // They are two ways to say one thing, and the route's way wins.
    if (own.key && !own.header) delete options.header;
    if (own.header && !own.key) delete options.key;
    return frameworkGuardOf(owner, store, options);
  };
  const shared = guardWith({});
  return (routeOptions) => {
    if (routeOptions === true) return shared;
    if (typeof routeOptions !== 'object' || Array.isArray(routeOptions)) {
      throw misuse(`${owner}: a route opts in with true, or with an object of options`);
    }
    const stated = Object.entries(routeOptions ?? {}).filter(([, value]) => value !== undefined);
    return guardWith(Object.fromEntries(stated));
  };
}

module.exports = {
  MAX_REQUEST_BYTES,
  MIB,
  SHARED_RULES,
  WRITING_METHODS,
  among,
  frameworkGuardOf,
  guardOf,
  headerName,
  ownStore,
  routeGuardsOf,
  sharedSettings,
};
