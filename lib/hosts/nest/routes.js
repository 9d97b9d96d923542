'use strict';

// At start the guard becomes the innermost interceptor of each method that has opted in, whatever the
// order of decorators.

const { METHODS } = require('node:http');
const { RequestMethod } = require('@nestjs/common');
const { covers } = require('../../http/settings');
const { CallGuard } = require('./call-guard');
const { IdempotencyInterceptor, lentResponseOf } = require('./interceptor');
const { KEYS, METHOD_NAME, isEventListener, nextsOf, responsesOf } = require('./metadata');
const { cannotGuard, hasOptIns, optInsOf } = require('./opt-ins');
const { OUTERMOST, goBeforeGlobals } = require('./outermost');
const { addToSwagger } = require('./swagger');

/** @import { ExecutionContext } from '@nestjs/common' */
/** @import { ApplicationConfig, ModulesContainer } from '@nestjs/core' */
/** @import { Guard } from '../../http/decision' */
/** @import { Settings } from '../../http/settings' */
/** @import { Begin } from './call-guard' */
/** @import { OptIn } from './opt-ins' */

/**
 * @typedef {object} Route
 * @property {Guard} guard
 * @property {boolean} sendsItself Whether the handler takes `@Res()`, so that Nest sends nothing.
 * @property {boolean} sendsEvents
 * @property {() => boolean} isFiltered Whether Nest will make more of its result than JSON.
 * @property {(() => string[]) | undefined} methods Its own, if it has opted in by itself.
 */

/**
 * Each throws if the options are wrong.
 * @typedef {object} Makers
 * @property {(options: object) => Guard} route
 * @property {(optIn: OptIn) => { settings: Settings, begin: Begin }} call
 */

/** @type {(target: object) => unknown[]} The app's own interceptors on a class or a method. */
const othersOn = (target) =>
  (Reflect.getMetadata(KEYS.interceptors, target) ?? []).filter(
    (/** @type {unknown} */ it) => it !== IdempotencyInterceptor && it !== OUTERMOST,
  );

/** @type {(target: object, last: unknown[]) => void} */
function surroundOthers(target, last) {
  const others = othersOn(target);
  const first = others.length > 0 ? [OUTERMOST] : [];
  Reflect.defineMetadata(KEYS.interceptors, [...first, ...others, ...last], target);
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
  /** @type {Map<Function, Map<string, Route | CallGuard>>} By class, and then by the method's name. */
  #routes = new Map();
  /** Each guarded listener's name, with each of its patterns. */
  #listeners = new Set();
  #modules;
  #hasGlobals;
  #make;

  /**
   * @param {ModulesContainer} modules
   * @param {ApplicationConfig} config
   * @param {Makers} make
   */
  constructor(modules, config, make) {
    this.#modules = modules;
    this.#hasGlobals = goBeforeGlobals(config);
    this.#make = make;
    // Controllers go first, since one may be a provider too.
    for (const { controllers } of modules.values()) {
      for (const { metatype } of controllers.values()) this.#add(metatype, true);
    }
    for (const { providers, injectables } of modules.values()) {
      for (const { metatype } of [...providers.values(), ...injectables.values()])
        this.#add(metatype, false);
    }
  }

  /** Nest gives no interceptor to what a factory makes, and only now can that be seen. */
  onModuleInit() {
    for (const { providers } of this.#modules.values()) {
      for (const { instance } of providers.values()) {
        const type = instance && Object.getPrototypeOf(instance)?.constructor;
        if (!hasOptIns(type) || this.#routes.has(type)) continue;
        const reason = '@Idempotent() needs its class to be listed in "providers"';
        throw cannotGuard(type, optInsOf(type, false)[0]?.name, reason);
      }
    }
  }

  /** @type {(type: any, isController: boolean) => void} */
  #add(type, isController) {
    if (!hasOptIns(type) || this.#routes.has(type)) return;
    const routes = new Map();
    surroundOthers(type, []);
    for (const optIn of optInsOf(type, isController)) {
      const { name, kind } = optIn;
      try {
        routes.set(
          name,
          kind === 'route' ? this.#routeOf(type, optIn) : this.#callGuardOf(type, optIn),
        );
      } catch (/** @type {any} */ error) {
        throw cannotGuard(type, name, error.message);
      }
      Reflect.defineMetadata(METHOD_NAME, name, type.prototype[name]);
      surroundOthers(type.prototype[name], [IdempotencyInterceptor]);
    }
    this.#routes.set(type, routes);
  }

  /** @type {(controller: Function, optIn: OptIn) => Route} */
  #routeOf(controller, { name, options, own }) {
    const responses = responsesOf(controller, name).map(({ index }) => index);
    lendResponse(controller, name, responses);
    const method = controller.prototype[name];
    const has = (/** @type {string} */ key) => Reflect.hasMetadata(key, method);
    const isChanged =
      [controller, method].flatMap(othersOn).length > 0 || has(KEYS.render) || has(KEYS.redirect);
    const sendsItself =
      responses.length + nextsOf(controller, name).length > 0 &&
      !Reflect.getMetadata(KEYS.passthrough, controller, name);
    const [guard, methods] = [this.#make.route(options), own && (() => methodsOf(method))];
    const isCovered = (/** @type {string} */ it) =>
      covers(guard.settings, { method: it, routeMethods: methods });
    if (methodsOf(method).some(isCovered)) addToSwagger(controller, name, guard.settings);
    return {
      guard,
      sendsItself,
      sendsEvents: has(KEYS.sse),
      isFiltered: () => !sendsItself && (isChanged || this.#hasGlobals()),
      methods,
    };
  }

  /** @type {(type: Function, optIn: OptIn) => CallGuard} */
  #callGuardOf(type, optIn) {
    /** @type {any[]} */
    const patterns = Reflect.getMetadata(KEYS.patterns, type.prototype[optIn.name]) ?? [];
    if (patterns.some((it) => /^(rx|pt)_stream$/.test(it?.streaming))) {
      throw new Error('A stream of requests cannot be compared');
    }
    const { settings, begin } = this.#make.call(optIn);
    const texts = patterns.map((it) => JSON.stringify(it));
    const isListener = optIn.kind === 'message' && isEventListener(type.prototype[optIn.name]);
    const name = isListener ? this.#nameListener(`${type.name}.${optIn.name}`, texts) : undefined;
    return new CallGuard(settings, begin, texts, name);
  }

  /**
   * Every listener of an event is to run, so each has keys of its own, whatever others there are.
   * @param {string} name
   * @param {string[]} patterns
   */
  #nameListener(name, patterns) {
    for (const pattern of patterns) {
      if (this.#listeners.has(name + pattern)) {
        throw new Error(
          `Another listener of ${pattern} has this name, and so its keys. Rename one`,
        );
      }
      this.#listeners.add(name + pattern);
    }
    return name;
  }

  /**
   * Undefined for a method that only another class, which inherits it too, has opted in.
   * @param {ExecutionContext} context
   */
  find(context) {
    const type = context.getClass();
    if (hasOptIns(type) && !this.#routes.has(type)) throw cannotGuard(type, undefined);
    return this.#routes.get(type)?.get(Reflect.getMetadata(METHOD_NAME, context.getHandler()));
  }
}

module.exports = { Routes };
