'use strict';

// Not every throw is a failure. These recognise the ones that say something else.

const { isNativeError } = require('node:util').types;

/** Next.js throws an error with this digest from `redirect()`. */
const NEXT_REDIRECT = /^NEXT_REDIRECT;\w+;(.*);(30\d);$/s;
/** The frames of `JSON.stringify` as a framework's `json()` calls it, directly or by one helper. */
const SERIALISING_FRAMES = /at JSON\.stringify .*\n(.*\n)?\s*at (\S+\.)?json /;

/** After a form, these say that the work is done, as a 201 does. */
const isRedirect = (/** @type {unknown} */ status) => status === 302 || status === 303;

/**
 * The redirect that a handler threw: Next's, a `Response`, Hono's exception around one, or
 * SvelteKit's `{ status, location }`.
 * @param {any} thrown
 * @returns {{ status: number, location: string } | undefined}
 */
function redirectOf(thrown) {
  const next = typeof thrown?.digest === 'string' && NEXT_REDIRECT.exec(thrown.digest);
  if (next) return { status: Number(next[2]), location: next[1] };
  if (!isRedirect(thrown?.status)) return undefined;
  // An HTTP client's error can have the status and headers of the redirect that it met.
  const response = isNativeError(thrown) ? Reflect.get(thrown, 'res') : thrown;
  const location = response?.location ?? response?.headers?.get?.('location');
  return typeof location === 'string' ? { status: thrown.status, location } : undefined;
}

const thrownInAnswering = new WeakSet();

/** @param {unknown} thrown What a host saw come out of the handler's call to answer. */
const ofAnswering = (thrown) => (thrownInAnswering.add(Object(thrown)), thrown);

/**
 * Whether the handler had got as far as answering: someone else had answered first, or its result
 * would not serialise. Only the stack tells a throw inside `Response.json` from any other.
 * @param {any} thrown
 */
const cameOfAnswering = (thrown) =>
  thrownInAnswering.has(thrown) ||
  thrown?.code === 'ERR_HTTP_HEADERS_SENT' ||
  thrown?.code === 'ERR_HTTP2_HEADERS_SENT' ||
  (typeof thrown?.stack === 'string' && SERIALISING_FRAMES.test(thrown.stack));

/** @param {any} thrown Whether a signal cut a call short, in the words of fetch, Node or axios. */
const isAbort = (thrown) =>
  [thrown, thrown?.cause].some((it) => it?.name === 'AbortError' || it?.code === 'ERR_CANCELED');

module.exports = { cameOfAnswering, isAbort, isRedirect, ofAnswering, redirectOf };
