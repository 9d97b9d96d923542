'use strict';

// Describes a web `Request` for the decision. Its body can be read once, and that read is the
// handler's, so everyone else reads a clone.

const { ignore } = require('../../base/events');
const { createSlot } = require('../../base/short-lived');
const { cutShort, tooLarge } = require('../../http/problems');
const { watchSignal } = require('../signal');
const { isAborted } = require('./node-server');

/** @import { Slot } from '../../base/short-lived' */
/** @import { FoundBody } from '../../http/body' */
/** @import { Decision, Guard, HttpRequest } from '../../http/decision' */
/** @import { Leaving } from '../streams' */
/** @import { NodeCall } from './node-server' */

/** @type {Slot<Request, Request[]>} Node cancels a body when a clone of it is collected. */
const clones = createSlot();

/** @param {Request} request */
function cloneOf(request) {
  const clone = request.clone();
  clones.set(request, [...(clones.get(request) ?? []), clone]);
  return clone;
}

/** @type {PropertyDescriptorMap} Members that hide a request's own, and read a clone. */
const CLONE_READERS = {
  body: {
    configurable: true,
    /** @this {Request} */
    get() {
      return cloneOf(this).body;
    },
  },
};
for (const name of ['arrayBuffer', 'blob', 'bytes', 'formData', 'json', 'text']) {
  CLONE_READERS[name] = {
    configurable: true,
    /** @this {Request} */
    async value() {
      const clone = cloneOf(this);
      return Reflect.get(clone, name).call(clone);
    },
  };
}

/** @param {Request} request */
function hasBody(request) {
  const length = request.headers.get('content-length');
  return length === null ? request.bodyUsed || request.body !== null : Number(length) > 0;
}

/**
 * @param {Request} request
 * @param {number | undefined} limit
 * @returns {Promise<FoundBody>}
 */
async function readBody(request, limit) {
  if (limit === undefined || request.bodyUsed) return undefined;
  if (Number(request.headers.get('content-length')) > limit) throw tooLarge(limit);
  const reader = cloneOf(request).body?.getReader();
  const sent = [];
  for (let size = 0; reader;) {
    const { done, value } = await reader.read().catch(() => Promise.reject(cutShort()));
    if (done) break;
    size += value.length;
    if (size > limit) {
      // This settles only once the original is cancelled too.
      reader.cancel().catch(ignore);
      throw tooLarge(limit);
    }
    if (value.length > 0) sent.push(value);
  }
  return sent.length > 0 ? { sent } : { given: '' };
}

/**
 * @param {Request & { idempotency?: unknown }} request
 * @param {unknown} bindings The second argument of a handler, which Hono has as `c.env`.
 * @param {NodeCall | undefined} call
 * @param {HttpRequest['body']} [readOtherwise]
 * @returns {HttpRequest}
 */
const requestOf = (
  request,
  bindings,
  call,
  readOtherwise = (maxBytes) => readBody(request, maxBytes),
) => ({
  method: request.method,
  url: request.url.replace(/^[^/]*\/\/[^/]*|#.*/g, ''),
  header: (name) => request.headers.get(name) ?? undefined,
  headerNames: () => request.headers.keys(),
  hasBody: () => hasBody(request),
  body: async (maxBytes) => (call && (await call.takeBody(maxBytes))) ?? readOtherwise(maxBytes),
  holders: () => [request],
  host: () => new URL(request.url).host,
  subject: request,
  context: request.idempotency,
  isOver: () => call?.hasLeft ?? isAborted(request, bindings),
  signal: () => call?.departure ?? request.signal,
});

/**
 * Decides, and meanwhile lets functions such as `scope` read the body without using it up.
 * @param {Guard} guard
 * @param {Request} request
 * @param {HttpRequest} described
 * @returns {Promise<Decision>}
 */
async function decide(guard, request, described) {
  Object.defineProperties(request, CLONE_READERS);
  try {
    return await guard.decide(described);
  } finally {
    for (const name in CLONE_READERS) Reflect.deleteProperty(request, name);
  }
}

/**
 * Gives the request's signal, and notes whether the handler takes it too.
 * @param {Request} request
 * @param {NodeCall | undefined} call
 * @returns {Required<Leaving>}
 */
function watchLeaving(request, call) {
  const source = call ?? { departure: request.signal };
  return {
    get departure() {
      return source.departure;
    },
    isHeeded: watchSignal(request),
  };
}

module.exports = { decide, readBody, requestOf, watchLeaving };
