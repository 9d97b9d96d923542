'use strict';

// Nest's metadata keys are private. Each is learnt here by applying the public decorator that writes it.

const nest = require('@nestjs/common');
const { misuse } = require('../../base/errors');

const UNKNOWN_NEST = 'oncekey cannot read the routes of this version of Nest. It needs 11 or 12';

/** @type {(target: object, name: string | undefined) => Array<[key: string, value: any]>} */
const metadataOf = (target, name) =>
  Reflect.getOwnMetadataKeys(target, /** @type {string} */ (name)).map((key) => [
    key,
    Reflect.getOwnMetadata(key, target, /** @type {string} */ (name)),
  ]);

/**
 * The key and value that a decorator writes for a method.
 * @param {(prototype: object, name: string, descriptor: PropertyDescriptor) => unknown} decorate
 * @param {(value: any) => unknown} isWanted
 */
function writtenBy(decorate, isWanted) {
  class Sample {
    method() {}
  }
  const { method } = Sample.prototype;
  decorate(Sample.prototype, 'method', { value: method });
  const written = [...metadataOf(method, undefined), ...metadataOf(Sample, 'method')];
  const found = written.find(([, value]) => isWanted(value));
  if (!found) throw misuse(UNKNOWN_NEST);
  return found;
}

/** @type {(decorator: ParameterDecorator, isWanted: (value: any) => unknown) => [string, any]} */
const writtenForParameter = (decorator, isWanted) =>
  writtenBy((prototype, name) => decorator(prototype, name, 0), isWanted);

const isObject = (/** @type {unknown} */ it) => typeof it === 'object';
const isTrue = (/** @type {unknown} */ it) => it === true;
const isSample = (/** @type {unknown} */ it) => it === 'sample';

/** On a guarded method: its name. */
const METHOD_NAME = Symbol('oncekey.method');

const KEYS = {
  // Those of other packages, which need not be installed. If one changes, the app does not start.
  resolver: 'graphql:resolver_type',
  patterns: 'microservices:pattern',
  status: writtenBy(nest.HttpCode(299), (it) => it === 299)[0],
  interceptors: writtenBy(nest.UseInterceptors({ intercept: () => Object() }), Array.isArray)[0],
  path: writtenBy(nest.Put('sample'), isSample)[0],
  method: writtenBy(nest.Put('sample'), (it) => it === nest.RequestMethod.PUT)[0],
  render: writtenBy(nest.Render('sample'), isSample)[0],
  redirect: writtenBy(nest.Redirect('sample'), isObject)[0],
  sse: writtenBy(nest.Sse('sample'), isTrue)[0],
  passthrough: writtenForParameter(nest.Res({ passthrough: true }), isTrue)[0],
};

/**
 * Gives a function for those of a method's parameters that have this decorator.
 * @param {ParameterDecorator} decorator
 * @returns {(controller: Function, name: string) => Array<{ index: number, data?: string }>}
 */
function parametersWith(decorator) {
  const [key, sample] = writtenForParameter(decorator, isObject);
  const kindOf = (/** @type {string} */ entry) => entry.split(':')[0];
  const kind = kindOf(Object.keys(sample)[0]);
  return (controller, name) =>
    Object.entries(Reflect.getMetadata(key, controller, name) ?? {})
      .filter(([entry]) => kindOf(entry) === kind)
      .map(([, parameter]) => parameter);
}

/** @param {Function} method A message handler. */
function isEventListener(method) {
  const { EventPattern } = require('@nestjs/microservices');
  const [key, ofEvents] = writtenBy(EventPattern('sample'), Number.isInteger);
  return Reflect.getMetadata(key, method) === ofEvents;
}

module.exports = {
  KEYS,
  METHOD_NAME,
  headersOf: parametersWith(nest.Headers()),
  isEventListener,
  nextsOf: parametersWith(nest.Next()),
  responsesOf: parametersWith(nest.Res()),
  writtenBy,
};
