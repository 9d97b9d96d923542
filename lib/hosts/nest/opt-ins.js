'use strict';

// Which methods `@Idempotent()` stands for, and of what kind each is.

const { UseInterceptors } = require('@nestjs/common');
const { MetadataScanner } = require('@nestjs/core');
const { misuse } = require('../../base/errors');
const { IdempotencyInterceptor } = require('./interceptor');
const { KEYS } = require('./metadata');

/**
 * @typedef {object} OptIn
 * @property {string} name
 * @property {'route' | 'mutation' | 'message'} kind
 * @property {Record<string, unknown>} options The method's, on top of its class's.
 * @property {Record<string, unknown> | undefined} own
 */

const OPTIONS = Symbol('oncekey.options');
const HAS_OPT_INS = Symbol('oncekey.hasOptIns');
const ONLY =
  '@Idempotent() guards a route, a GraphQL mutation, a @MessagePattern or an @EventPattern. ' +
  'Elsewhere, use store.wrap()';

/** @type {(type: Function, name: string | symbol | undefined, reason?: string) => Error} */
const cannotGuard = (type, name, reason = ONLY) =>
  misuse(`${type.name}${name === undefined ? '' : `.${String(name)}`}: ${reason}`);

/**
 * The options go on the class, since another decorator may replace the method.
 * @param {object} options
 * @returns {(target: any, name?: string | symbol, descriptor?: PropertyDescriptor) => void}
 */
const optIn = (options) => (target, name, descriptor) => {
  const type = typeof target === 'function' ? target : target.constructor;
  const isMethod = type !== target && typeof name === 'string' && descriptor?.value;
  if (name === undefined) Reflect.defineMetadata(OPTIONS, options, type);
  else if (isMethod) Reflect.defineMetadata(OPTIONS, options, type, name);
  else throw cannotGuard(type, name);
  Reflect.defineMetadata(HAS_OPT_INS, true, type);
  // This also makes Nest refuse to start without the module.
  UseInterceptors(IdempotencyInterceptor)(type);
};

const hasOptIns = (/** @type {unknown} */ type) =>
  typeof type === 'function' && Reflect.hasMetadata(HAS_OPT_INS, type);

/** @type {(type: Function, method: Function, isController: boolean) => OptIn['kind'] | undefined} */
function kindOf(type, method, isController) {
  if (isController && Reflect.hasMetadata(KEYS.patterns, method)) return 'message';
  if (isController && Reflect.hasMetadata(KEYS.path, method)) return 'route';
  return parentOf(type, method) === 'Mutation' ? 'mutation' : undefined;
}

/** @type {(type: Function, method: Function) => unknown} The GraphQL type whose field it resolves. */
const parentOf = (type, method) =>
  Reflect.getMetadata(KEYS.resolver, method) ?? Reflect.getMetadata(KEYS.resolver, type);

/**
 * It throws if a decorator would guard nothing.
 * @param {Function} type
 * @param {boolean} isController
 * @returns {OptIn[]}
 */
function optInsOf(type, isController) {
  const shared = Reflect.getMetadata(OPTIONS, type);
  const names = new MetadataScanner().getAllMethodNames(type.prototype);
  const hasQueries = names.some((name) => parentOf(type, type.prototype[name]) === 'Query');
  const all = names.flatMap((name) => {
    const method = type.prototype[name];
    const [own, kind] = [
      Reflect.getMetadata(OPTIONS, type, name),
      kindOf(type, method, isController),
    ];
    if (own && !kind) throw cannotGuard(type, name);
    if (!kind || !(shared || own)) return [];
    if (kind === 'message' && Reflect.hasMetadata(KEYS.path, method)) {
      throw cannotGuard(
        type,
        name,
        'It is both a route and a message handler. Make a method for each',
      );
    }
    return { name, kind, options: { ...shared, ...own }, own };
  });
  if (all.length === 0 && !hasQueries) throw cannotGuard(type, undefined);
  return all;
}

module.exports = { cannotGuard, hasOptIns, optIn, optInsOf };
