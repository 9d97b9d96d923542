'use strict';

// Which routes have opted in. At start the guard becomes the innermost interceptor of each, whatever
// the order of decorators: only from there can it see the handler end.

const { METHODS } = require('node:http');
const { RequestMethod, UseInterceptors } = require('@nestjs/common');
const { MetadataScanner } = require('@nestjs/core');
const { misuse } = require('../../base/errors');
const { IdempotencyInterceptor, lentResponseOf } = require('./interceptor');
const { KEYS, nextsOf, responsesOf } = require('./metadata');

/** @import { ExecutionContext } from '@nestjs/common' */
/** @import { ApplicationConfig, ModulesContainer } from '@nestjs/core' */
/** @import { Guard } from '../../http/decision' */

/**
 * @typedef {object} Route
 * @property {Guard} guard
 * @property {boolean} sendsItself Whether the handler takes `@Res()`, so that Nest sends nothing.
 * @property {boolean} sendsEvents
 * @property {() => boolean} isFiltered Whether Nest will make more of its result than JSON.
 * @property {(() => string[]) | undefined} methods Its own, if it has opted in by itself.
 */

const OPTIONS = Symbol('oncekey.options');
const METHOD_NAME = Symbol('oncekey.method');
const NOT_A_ROUTE = '@Idempotent() is for HTTP routes. Elsewhere, use store.wrap()';

/**
 * The options go on the class, since another decorator may replace the method.
 * @param {object} options
 * @returns {(target: any, name?: string | symbol) => void}
 */
const optIn = (options) => (target, name) => {
  const controller = name === undefined ? target : target.constructor;
  if (name === undefined) Reflect.defineMetadata(OPTIONS, options, controller);
  else Reflect.defineMetadata(OPTIONS, options, controller, name);
  // This also makes Nest refuse to start without the module.
  UseInterceptors(IdempotencyInterceptor)(controller);
};

/**
 * @param {object} target A controller or its method.
 * @param {unknown[]} last
 */
function putLast(target, last) {
  const all = Reflect.getMetadata(KEYS.interceptors, target) ?? [];
  const others = all.filter((/** @type {unknown} */ it) => it !== IdempotencyInterceptor);
  Reflect.defineMetadata(KEYS.interceptors, [...others, ...last], target);
}

/**
 * Puts a method in place of the controller's that gives the handler its own view of the response.
 * @param {Function} controller
 * @param {string} name
 * @param {number[]} positions Those of `@Res()`.
 */
function lendResponse({ prototype }, name, positions) {
  const method = prototype[name];
  if (positions.length === 0 || Reflect.hasMetadata(METHOD_NAME, method)) return;
  const lending = new Proxy(method, {
    apply(target, self, args) {
      for (const at of positions) args[at] = lentResponseOf(args[at]);
      return Reflect.apply(target, self, args);
    },
  });
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), lending);
  }
  Object.defineProperty(prototype, name, { value: lending, writable: true, configurable: true });
}

/** @param {Function} method */
function methodsOf(method) {
  const name = RequestMethod[Reflect.getMetadata(KEYS.method, method)];
  return name === 'ALL' ? METHODS : [name];
}

class Routes {
  /** @type {Map<Function, Map<string, Route>>} By controller, and then by the method's name. */
  #routes = new Map();
  #config;
  #guardOf;

  /**
   * @param {ModulesContainer} modules
   * @param {ApplicationConfig} config
   * @param {(routeOptions: unknown) => Guard} guardOf
   */
  constructor(modules, config, guardOf) {
    this.#config = config;
    this.#guardOf = guardOf;
    for (const { controllers } of modules.values()) {
      for (const { metatype } of controllers.values()) if (metatype) this.#add(metatype);
    }
  }

  /** @param {Function} controller */
  #add(controller) {
    const routes = new Map();
    const shared = Reflect.getMetadata(OPTIONS, controller);
    putLast(controller, []);
    for (const name of new MetadataScanner().getAllMethodNames(controller.prototype)) {
      const own = Reflect.getMetadata(OPTIONS, controller, name);
      if (!Reflect.hasMetadata(KEYS.path, controller.prototype[name])) {
        if (own) throw misuse(`${controller.name}.${name}: ${NOT_A_ROUTE}`);
      } else if (shared || own) {
        routes.set(name, this.#routeOf(controller, name, { ...shared, ...own }, own !== undefined));
      }
    }
    this.#routes.set(controller, routes);
  }

  /**
   * @param {Function} controller
   * @param {string} name
   * @param {object} options
   * @param {boolean} hasOwnDecorator
   * @returns {Route}
   */
  #routeOf(controller, name, options, hasOwnDecorator) {
    const responses = responsesOf(controller, name);
    const nexts = nextsOf(controller, name);
    lendResponse(controller, name, responses);
    const method = controller.prototype[name];
    Reflect.defineMetadata(METHOD_NAME, name, method);
    putLast(method, [IdempotencyInterceptor]);

    const config = this.#config;
    const has = (/** @type {string} */ key) => Reflect.hasMetadata(key, method);
    const interceptors = [controller, method].flatMap((it) =>
      Reflect.getMetadata(KEYS.interceptors, it),
    );
    const isChanged = interceptors.length > 1 || has(KEYS.render) || has(KEYS.redirect);
    const sendsItself =
      responses.length + nexts.length > 0 &&
      !Reflect.getMetadata(KEYS.passthrough, controller, name);
    // The app adds its own interceptors after this has run.
    const globals = () =>
      config.getGlobalInterceptors().length + config.getGlobalRequestInterceptors().length;
    return {
      guard: this.#guardOf(options),
      sendsItself,
      sendsEvents: has(KEYS.sse),
      isFiltered: () => !sendsItself && (isChanged || globals() > 0),
      methods: hasOwnDecorator ? () => methodsOf(method) : undefined,
    };
  }

  /**
   * Undefined for a method that only another controller, which inherits it too, has opted in.
   * @param {ExecutionContext} context
   */
  find(context) {
    const routes = this.#routes.get(context.getClass());
    if (!routes || context.getType() !== 'http') throw misuse(NOT_A_ROUTE);
    return routes.get(Reflect.getMetadata(METHOD_NAME, context.getHandler()));
  }
}

module.exports = { Routes, optIn };
