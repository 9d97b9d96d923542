'use strict';

// Nest's decorators in plain JavaScript, applied as TypeScript applies them.

require('reflect-metadata');
const { Controller, Module } = require('@nestjs/common');

/**
 * A class. Each route has its `decorators`, those of its `parameters`, their `types`, and
 * its `handler`.
 */
function classOf(routes, decorators) {
  class Routes {}
  const { prototype } = Routes;
  for (const [name, route] of Object.entries(routes)) {
    const { parameters = [], types = [], handler } = route;
    prototype[name] = (...args) => handler(...args);
    Reflect.defineMetadata('design:paramtypes', types, prototype, name);
    for (const [at, decorate] of parameters.entries()) decorate(prototype, name, at);
    const descriptor = Object.getOwnPropertyDescriptor(prototype, name);
    Object.defineProperty(
      prototype,
      name,
      Reflect.decorate(route.decorators, prototype, name, descriptor),
    );
  }
  return Reflect.decorate(decorators, Routes);
}

const controllerOf = (routes, decorators = []) => classOf(routes, [Controller(), ...decorators]);

const moduleOf = (metadata) => Reflect.decorate([Module(metadata)], class AppModule {});

module.exports = { classOf, controllerOf, moduleOf };
