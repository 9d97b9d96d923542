'use strict';

const { shortLived } = require('../../base/short-lived');
const { decide, requestOf } = require('../fetch/request');
const { responseOf, unsent } = require('../fetch/response');
const { HonoRun, headersOf, replaceResponse } = require('./run');

/** @import { Context, MiddlewareHandler } from 'hono' */
/** @import { FoundBody } from '../../http/body' */
/** @import { Guard, HttpRequest } from '../../http/decision' */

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
 * @param {Context} c
 * @returns {HttpRequest}
 */
function describe(c) {
  const { raw, bodyCache } = c.req;
  const request = requestOf(raw);
  const { body } = request;
  request.body = shortLived((maxBytes) => (raw.bodyUsed ? cachedBody(bodyCache) : body(maxBytes)));
  request.holders = shortLived(() => [{ user: c.get('user'), auth: c.get('jwtPayload') }, c.var]);
  request.subject = c;
  request.context = c.get('idempotency');
  request.isOver = shortLived(() => c.finalized || raw.signal.aborted);
  return request;
}

/**
 * @param {Guard} guard
 * @returns {MiddlewareHandler}
 */
const middlewareOf = (guard) =>
  async function idempotency(c, next) {
    const decision = await decide(guard, c.req.raw, describe(c));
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
        return new HonoRun(c, decision.exchange).run(next);
    }
  };

module.exports = { middlewareOf };
