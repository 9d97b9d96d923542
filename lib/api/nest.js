'use strict';

const { Module } = require('@nestjs/common');
const { ApplicationConfig, ModulesContainer } = require('@nestjs/core');
const { checkArgument, checkOptions, is, rule } = require('../base/options');
const { ROUTES } = require('../hosts/nest/interceptor');
const { Routes, optIn } = require('../hosts/nest/routes');
const { routeGuardsOf } = require('./guard-options');

/** @import { DynamicModule } from '@nestjs/common' */
/** @import { IdempotencyModuleAsyncOptions, IdempotencyModuleOptions } from '../../types/nest' */

const OWNER = 'IdempotencyModule';
const OPTIONS = Symbol('IdempotencyModule options');
const list = rule('a list', Array.isArray);
const object = rule('an object', (it) => typeof it === 'object' && it !== null);

/** @type {(modules: ModulesContainer, config: ApplicationConfig, options: unknown) => Routes} */
const routesOf = (modules, config, options) =>
  new Routes(modules, config, routeGuardsOf(OWNER, options));

class IdempotencyModule {
  /** @param {IdempotencyModuleOptions} options */
  static forRoot(options) {
    routeGuardsOf(OWNER, options);
    return IdempotencyModule.forRootAsync({ useFactory: () => options });
  }

  /**
   * @param {IdempotencyModuleAsyncOptions} options
   * @returns {DynamicModule}
   */
  static forRootAsync(options) {
    const rules = { imports: list, inject: list, useFactory: is.function };
    checkOptions(`${OWNER}.forRootAsync`, options, rules, ['useFactory']);
    const { imports = [], inject = [], useFactory } = options;
    const providers = [
      { provide: OPTIONS, inject, useFactory },
      {
        provide: ROUTES,
        inject: [ModulesContainer, ApplicationConfig, OPTIONS],
        useFactory: routesOf,
      },
    ];
    return { module: IdempotencyModule, global: true, imports, providers, exports: [ROUTES] };
  }
}
Module({})(IdempotencyModule);

/** @param {object} [options] */
function Idempotent(options = {}) {
  checkArgument('@Idempotent: the options', options, object);
  return optIn(options);
}

module.exports = { IdempotencyModule, Idempotent };
