'use strict';

// Stores a web `Response`, and makes one of a replay.

const { isUtf8 } = require('node:buffer');
const { ignore } = require('../../base/events');
const { clearImmediate, setImmediate } = require('../../base/timers');
const { applyHeaders, headOf, isJsonType } = require('../../http/header-changes');
const { isBodiless } = require('../../http/saved-answer');
const { relay } = require('../streams');
const { unreadBytesOf } = require('./node-server');

/** @import { HttpResponse } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { Leaving, Reader } from '../streams' */

/** Bun labels a string as it sends it, and until then nothing tells one from bytes. */
const LABELS_TEXT_LATE = 'bun' in process.versions;
const TEXT = 'text/plain;charset=utf-8';

/** For a client that has left. The status is nginx's for that. */
const unsent = () => new Response(null, { status: 499 });

/**
 * @param {HttpResponse} response
 * @param {Request} request
 * @param {Headers} [headers] Those that outer middleware has set.
 */
function responseOf(response, request, headers = new Headers()) {
  const { status, body } = response;
  const store = {
    getHeader: (/** @type {string} */ name) => headers.get(name) ?? undefined,
    /** @type {(name: string, value: unknown) => void} */
    setHeader(name, value) {
      headers.delete(name);
      for (const text of [value].flat()) headers.append(name, String(text));
    },
    removeHeader: (/** @type {string} */ name) => headers.delete(name),
  };
  // Whatever allows the origin may do so after the guard has returned.
  applyHeaders(store, response, request.headers.has('origin'));
  return new Response(body.length === 0 || isBodiless(status) ? null : body, {
    status,
    headers,
  });
}

/**
 * Gives the bytes of a body that is all there, as one made of a string is. For any other it gives a
 * reader that starts from the first byte.
 * @param {Reader} reader
 * @param {number} limit
 * @returns {Promise<Buffer | Reader>}
 */
async function readAtOnce(reader, limit) {
  /** @type {NodeJS.Immediate | undefined} */
  let turn;
  const late = new Promise((resolve) => (turn = setImmediate(resolve)));
  /** @type {Array<ReturnType<Reader['read']>>} */
  const reads = [];
  const chunks = [];
  try {
    for (
      let size = 0;
      size <= limit && chunks.length < 16;
      size += chunks[chunks.length - 1].length
    ) {
      reads.push(reader.read());
      const result = await Promise.race([reads.at(-1), late]).catch(ignore);
      if (!result) break;
      if (result.done) return Buffer.concat(chunks);
      chunks.push(Buffer.from(result.value));
    }
  } catch {
    // A chunk that is not bytes. The relay meets it again, and fails the response.
  } finally {
    clearImmediate(turn);
  }
  return { read: () => reads.shift() ?? reader.read(), cancel: () => reader.cancel() };
}

/**
 * A stream that was cut short for a client that had left looks like any other body, but for JSON.
 * @type {(bytes: Buffer, headers: Headers, leaving: Leaving) => Buffer | undefined}
 */
function ifWhole(bytes, headers, leaving) {
  const type = headers.get('content-type');
  const mayBeCut = bytes.length === 0 ? type !== null : leaving.isHeeded?.() && !isJsonType(type);
  return mayBeCut && leaving.departure.aborted ? undefined : bytes;
}

/**
 * Settles the key with `response`, and gives the one to send in its place.
 * @param {Exchange} exchange
 * @param {Response} response
 * @param {(headers: Record<string, string>) => object} changesIn Those that the handler made.
 * @param {() => Leaving} leaving
 * @returns {Promise<Response>}
 */
async function settleResponse(exchange, response, changesIn, leaving) {
  // First, since `@hono/node-server` forgets changes to them once the body has been looked at.
  const given = response.headers;
  const unread = isBodiless(response.status) ? undefined : unreadBytesOf(response);
  if (unread) {
    const head = headOf(changesIn(Object.fromEntries(given)));
    await exchange.answerWith(response.status, head, ifWhole(unread, given, leaving()));
    return response;
  }
  const { status, statusText, body } = response;
  // A framework may have Fetch classes of its own, which the platform's Response does not take.
  let headers = given instanceof Headers ? given : new Headers([.../** @type {Headers} */ (given)]);
  // `fetch` has decoded the bytes, and kept the headers that describe them as they came.
  if (response.url && headers.has('content-encoding')) {
    headers = new Headers(headers);
    for (const name of ['content-encoding', 'content-length']) headers.delete(name);
  }
  const changes = changesIn(Object.fromEntries(headers));
  if (body?.locked || response.bodyUsed) {
    await exchange.answerWith(status, headOf(changes), undefined);
    return response;
  }
  const init = { status, statusText, headers };
  if (!body) {
    await exchange.answerWith(status, headOf(changes), '');
    // No response can be made with the status of `Response.error()` or of an upgrade.
    return status < 200 ? response : new Response(null, init);
  }
  const read = await readAtOnce(body.getReader(), exchange.maxBodyBytes);
  if (Buffer.isBuffer(read)) {
    if (LABELS_TEXT_LATE && !headers.has('content-type') && read.length > 0 && isUtf8(read)) {
      (init.headers = new Headers(headers)).set('content-type', TEXT);
      Object.assign(changes, { 'content-type': TEXT });
    }
    // The server adds the length of bytes, and `@hono/node-server` 1 would send both.
    if (headers.has('content-length'))
      (init.headers = new Headers(init.headers)).delete('content-length');
    await exchange.answerWith(status, headOf(changes), ifWhole(read, headers, leaving()));
    return new Response(read, init);
  }
  const [head, length] = [headOf(changes, 'stream'), headers.get('content-length')];
  return new Response(relay(read, exchange, { status, head, length, ...leaving() }), init);
}

/**
 * The answer in a response that nobody will be sent. That of a stream is lost.
 * @param {Response} response
 * @param {Exchange} exchange
 */
async function lateAnswerIn(response, exchange) {
  const headers = { ...exchange.overtaking?.headers, ...Object.fromEntries(response.headers) };
  const reader = response.clone().body?.getReader();
  const read = reader ? await readAtOnce(reader, exchange.maxBodyBytes) : '';
  reader?.cancel().catch(ignore);
  const isWhole = typeof read === 'string' || Buffer.isBuffer(read);
  return exchange.answerOf(response.status, headOf(headers), isWhole ? read : undefined);
}

/** By its tag, since `@hono/node-server` and Next.js each have a class of their own. */
const isResponse = (/** @type {any} */ it) => it?.[Symbol.toStringTag] === 'Response';

module.exports = { isResponse, lateAnswerIn, responseOf, settleResponse, unsent };
