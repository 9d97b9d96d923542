'use strict';

const { shortLived } = require('../../base/short-lived');
const { isJsonType } = require('../../http/header-changes');
const { nodeCallOf } = require('../fetch/node-server');
const { decide, readBody, requestOf } = require('../fetch/request');
const { responseOf, unsent } = require('../fetch/response');
const { HonoRun, headersOf, laterHandlers, replaceResponse } = require('./run');

/** @import { Context, MiddlewareHandler } from 'hono' */
/** @import { FoundBody } from '../../http/body' */
/** @import { Guard, HttpRequest } from '../../http/decision' */
/** @import { NodeCall } from '../fetch/node-server' */

const UTF8 = new TextDecoder();

/**
 * A body that earlier middleware has read through `c.req`, in the form nearest to what was sent.
 * @param {Record<string, any>} cache
 * @returns {Promise<FoundBody>}
 */
async function cachedBody({ arrayBuffer, blob, text, formData, json }) {
  const whole = await (arrayBuffer ??
    blob?.then((/** @type {Blob} */ it) => it.arrayBuffer()) ??
    text);
  if (whole !== undefined) {
    const sent = Buffer.from(whole);
    return sent.length > 0 ? { sent: [sent] } : { given: '' };
  }
  const form = await formData;
  if (!form) return json && { parsed: await json };
  return { parsed: Object.fromEntries([...form.keys()].map((name) => [name, form.getAll(name)])) };
}

/**
 * Leaves a JSON body where `c.req` looks first, so that the handler need not read the stream again.
 * @param {FoundBody} found
 * @param {Context} c
 */
function shareJson(found, c) {
  const { req } = c;
  if (!found || !('sent' in found) || !isJsonType(req.header('content-type'))) return found;
  const bytes = new Uint8Array(Buffer.concat(/** @type {Uint8Array[]} */ (found.sent)));
  const [arrayBuffer, text] = [bytes.buffer, UTF8.decode(bytes)].map((it) => Promise.resolve(it));
  Object.assign(req.bodyCache, { arrayBuffer, text });
  return found;
}

/**
 * @param {Context} c
 * @param {NodeCall | undefined} call
 * @param {boolean} isHandlerNext If not, middleware might put another request in this one's place.
 * @returns {HttpRequest}
 */
function describe(c, call, isHandlerNext) {
  const { raw, bodyCache } = c.req;
  let isCached = false;
  const request = requestOf(raw, c.env, call, (maxBytes) => {
    isCached = raw.bodyUsed;
    return isCached ? cachedBody(bodyCache) : readBody(raw, maxBytes);
  });
  const { body, isOver } = request;
  request.body = shortLived(async (maxBytes) => {
    const found = await body(maxBytes);
    return isHandlerNext && !isCached ? shareJson(found, c) : found;
  });
  request.holders = shortLived(() => [{ user: c.get('user'), auth: c.get('jwtPayload') }, c.var]);
  request.subject = c;
  request.context = c.get('idempotency');
  request.isOver = shortLived(() => c.finalized || isOver());
  return request;
}

/**
 * @param {Guard} guard
 * @returns {MiddlewareHandler}
 */
const middlewareOf = (guard) =>
  async function idempotency(c, next) {
    const [later, call] = [laterHandlers(c), nodeCallOf(c.req.raw, c.env)];
    const decision = await decide(guard, c.req.raw, describe(c, call, later.length === 1));
    switch (decision.action) {
      case 'pass':
        return next();
      case 'drop':
        return unsent();
      case 'respond':
        return replaceResponse(
          c,
          responseOf(decision.response, c.req.raw, new Headers(headersOf(c))),
        );
      case 'run':
        return new HonoRun(c, decision.exchange, later, call).run(next);
    }
  };

module.exports = { middlewareOf };
