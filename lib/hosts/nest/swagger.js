'use strict';

// Adds the key's header and the refusals to what `@nestjs/swagger` will say of a route.

const { RequestMethod } = require('@nestjs/common');
const { parameterOf, responsesOf } = require('../../http/openapi');
const { KEYS, headersOf, writtenBy } = require('./metadata');

/** @import { Settings } from '../../http/settings' */

/** What was added for an earlier app, whose options may have been others. */
const added = new WeakSet();
const ours = (/** @type {object} */ it) => (added.add(it), it);

/** Undefined where Swagger is not installed. */
function learnKeys() {
  try {
    require.resolve('@nestjs/swagger');
  } catch {
    return undefined;
  }
  const { ApiHeader, ApiResponse } = require('@nestjs/swagger');
  class Sample {}
  ApiHeader({ name: 'sample' })(Sample);
  return {
    parameters: writtenBy(ApiHeader({ name: 'sample' }), Array.isArray)[0],
    classHeaders: Reflect.getOwnMetadataKeys(Sample)[0],
    responses: writtenBy(ApiResponse({ status: 299 }), (it) => it[299])[0],
  };
}

/** @type {{ keys: ReturnType<typeof learnKeys> } | undefined} */
let learnt;

/**
 * @param {Function} controller
 * @param {string} name
 * @param {Settings} settings
 */
function addToSwagger(controller, name, { key, header, spelling, required, onRefusal }) {
  const { keys } = (learnt ??= { keys: learnKeys() });
  if (!keys) return;
  const method = controller.prototype[name];
  const isOwn = (/** @type {object} */ it) => !added.has(it);
  const isKey = (/** @type {unknown} */ it) => String(it).toLowerCase() === header;

  const parameters = (Reflect.getMetadata(keys.parameters, method) ?? []).filter(isOwn);
  const declared = [...parameters, ...(Reflect.getMetadata(keys.classHeaders, controller) ?? [])];
  // Swagger lists a `@Headers(name)` too, and merges only what is spelt alike.
  const taken = headersOf(controller, name).find(({ data }) => isKey(data))?.data;
  if (!key && !declared.some((it) => it.in === 'header' && isKey(it.name))) {
    parameters.push(ours(parameterOf(taken ?? spelling, required)));
  }
  Reflect.defineMetadata(keys.parameters, parameters, method);

  const own = Object.entries(Reflect.getMetadata(keys.responses, method) ?? {}).filter(([, it]) =>
    isOwn(it),
  );
  // Swagger drops the default status once any response is declared.
  const isPost = Reflect.getMetadata(KEYS.method, method) === RequestMethod.POST;
  const status = Reflect.getMetadata(KEYS.status, method) ?? (isPost ? 201 : 200);
  if (own.length === 0) own.push([status, ours({ description: '' })]);
  const ofClass = Reflect.getMetadata(keys.responses, controller) ?? {};
  const refusals = Object.entries(responsesOf())
    .filter(([it]) => !(it in ofClass))
    .map(([it, { content, ...rest }]) => [it, ours(onRefusal ? rest : { ...rest, content })]);
  Reflect.defineMetadata(keys.responses, Object.fromEntries([...refusals, ...own]), method);
}

module.exports = { addToSwagger };
