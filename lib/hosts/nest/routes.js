'use strict';

// Which routes have opted in. At start the guard becomes the innermost interceptor of each, whatever
// the order of decorators: only from there can it see the handler end.

const { UseInterceptors } = require('@nestjs/common');
const constants = require('@nestjs/common/constants');
const { RouteParamtypes } = require('@nestjs/common/enums/route-paramtypes.enum');
const { MetadataScanner } = require('@nestjs/core');
const { misuse } = require('../../base/errors');
const { IdempotencyInterceptor } = require('./interceptor');

/** @import { ExecutionContext } from '@nestjs/common' */
/** @import { ModulesContainer } from '@nestjs/core' */
/** @import { Guard } from '../../http/decision' */

/**
 * @typedef {object} Route
 * @property {Guard} guard
 * @property {boolean} sendsItself Whether the handler takes `@Res()`, so that Nest sends nothing.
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
  const { INTERCEPTORS_METADATA } = constants;
  const all = Reflect.getMetadata(INTERCEPTORS_METADATA, target) ?? [];
  const others = all.filter((/** @type {unknown} */ it) => it !== IdempotencyInterceptor);
  Reflect.defineMetadata(INTERCEPTORS_METADATA, [...others, ...last], target);
}

/**
 * @param {Function} controller
 * @param {string} name
 */
function sendsItself(controller, name) {
  const parameters = Reflect.getMetadata(constants.ROUTE_ARGS_METADATA, controller, name) ?? {};
  const kinds = Object.keys(parameters).map((key) => Number.parseInt(key));
  return (
    (kinds.includes(RouteParamtypes.RESPONSE) || kinds.includes(RouteParamtypes.NEXT)) &&
    !Reflect.getMetadata(constants.RESPONSE_PASSTHROUGH_METADATA, controller, name)
  );
}

class Routes {
  /** @type {Map<Function, Map<string, Route>>} By controller, and then by the method's name. */
  #routes = new Map();

  /**
   * @param {ModulesContainer} modules
   * @param {(routeOptions: unknown) => Guard} guardOf
   */
  constructor(modules, guardOf) {
    for (const { controllers } of modules.values()) {
      for (const { metatype } of controllers.values()) if (metatype) this.#add(metatype, guardOf);
    }
  }

  /**
   * @param {Function} controller
   * @param {(routeOptions: unknown) => Guard} guardOf
   */
  #add(controller, guardOf) {
    const routes = new Map();
    const shared = Reflect.getMetadata(OPTIONS, controller);
    for (const name of new MetadataScanner().getAllMethodNames(controller.prototype)) {
      const method = controller.prototype[name];
      const own = Reflect.getMetadata(OPTIONS, controller, name);
      if (!Reflect.hasMetadata(constants.PATH_METADATA, method)) {
        if (own) throw misuse(`${controller.name}.${name}: ${NOT_A_ROUTE}`);
      } else if (shared || own) {
        const guard = guardOf({ ...shared, ...own });
        routes.set(name, { guard, sendsItself: sendsItself(controller, name) });
        Reflect.defineMetadata(METHOD_NAME, name, method);
        putLast(method, [IdempotencyInterceptor]);
      }
    }
    putLast(controller, []);
    this.#routes.set(controller, routes);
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
