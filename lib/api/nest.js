'use strict';

const { Module, createParamDecorator } = require('@nestjs/common');
const { ApplicationConfig, ModulesContainer } = require('@nestjs/core');
const { misuse } = require('../base/errors');
const { checkArgument, checkOptions, is, rule } = require('../base/options');
const { idempotencyOf } = require('../hosts/nest/call-guard');
const { ROUTES } = require('../hosts/nest/interceptor');
const { optIn } = require('../hosts/nest/opt-ins');
const { Routes } = require('../hosts/nest/routes');
const { guardOf, routeGuardsOf } = require('./guard-options');
const { Refs } = require('./refs');

/** @import { DynamicModule } from '@nestjs/common' */
/** @import { IdempotencyModuleAsyncOptions, IdempotencyModuleOptions } from '../../types/nest' */
/** @import { Engine } from '../engine/engine' */
/** @import { OptIn } from '../hosts/nest/opt-ins' */
/** @import { Makers } from '../hosts/nest/routes' */

const OWNER = 'IdempotencyModule';
const OPTIONS = Symbol('IdempotencyModule options');
const list = rule('a list', Array.isArray);
const object = rule('an object', (it) => typeof it === 'object' && it !== null);

const IDEMPOTENCY_STORE = 'IDEMPOTENCY_STORE';
const HTTP_ONLY = [
  'header',
  'methods',
  'storeResponse',
  'maxBodyBytes',
  'maxRequestBytes',
  'replayHeader',
];

/**
 * The module's functions expect an HTTP request, so a mutation or a message handler inherits none.
 * @type {(inherited: IdempotencyModuleOptions, optIn: OptIn) => ReturnType<Makers['call']>}
 */
function callGuardOf({ store, ttlMs, waitMs, scope }, { options, own }) {
  const stated = Object.entries(options).filter(([, value]) => value !== undefined);
  const { store: chosen, ...all } = {
    store,
    ttlMs,
    waitMs,
    scope: scope && undefined,
    ...Object.fromEntries(stated),
  };
  if (!options.key || all.scope === undefined) {
    throw misuse(
      'Outside HTTP, @Idempotent() needs "key" and "scope" of its own. They get the ExecutionContext',
    );
  }
  const idle = HTTP_ONLY.find((name) => own?.[name] !== undefined);
  if (idle) throw misuse(`Option "${idle}" is for HTTP routes`);
  const { settings } = guardOf('@Idempotent', chosen, { ...all, header: undefined });
  const refs = new Refs(/** @type {Engine} */ (settings.store));
  return { settings, begin: (ref, more) => refs.beginCall(ref, more) };
}

/** @type {(modules: ModulesContainer, config: ApplicationConfig, options: IdempotencyModuleOptions) => Routes} */
const routesOf = (modules, config, options) =>
  new Routes(modules, config, {
    route: routeGuardsOf(OWNER, options),
    call: (it) => callGuardOf(options, it),
  });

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
        provide: IDEMPOTENCY_STORE,
        inject: [OPTIONS],
        useFactory: (/** @type {any} */ it) => it?.store,
      },
      {
        provide: ROUTES,
        inject: [ModulesContainer, ApplicationConfig, OPTIONS],
        useFactory: routesOf,
      },
    ];
    return {
      module: IdempotencyModule,
      global: true,
      imports,
      providers,
      exports: [ROUTES, IDEMPOTENCY_STORE],
    };
  }
}
Module({})(IdempotencyModule);

/** @param {object} [options] */
function Idempotent(options = {}) {
  checkArgument('@Idempotent: the options', options, object);
  return optIn(options);
}

const Idempotency = createParamDecorator((_data, context) => idempotencyOf(context));

module.exports = { IDEMPOTENCY_STORE, Idempotency, IdempotencyModule, Idempotent };
