'use strict';

const { shortLived } = require('../base/short-lived');
const { changedSince } = require('../http/header-changes');
const { WEB_ROUTE } = require('./fetch/handler');
const { decide, requestOf, watchSignal } = require('./fetch/request');
const { responseOf, settleResponse, unsent } = require('./fetch/response');

/** @import { Context, MiddlewareHandler, Next } from 'hono' */
/** @import { FoundBody } from '../http/body' */
/** @import { Guard, HttpRequest } from '../http/decision' */
/** @import { Exchange } from '../http/exchange' */

/** `hono/timeout` throws one of these in place of a handler that may still be working. */
const TIMEOUT_STATUSES = [408, 504];
/** Marks `RESPONSE_ALREADY_SENT`, which stands for what the handler writes to Node's response. */
const SENT_PAST_HONO = 'x-hono-already-sent';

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

/** The headers set so far. Reading `c.res` would make Hono copy the handler's response later. */
const headersOf = (/** @type {Context} */ c) => c.newResponse(null).headers;

/**
 * @param {Context} c
 * @param {Response} response
 */
function replaceResponse(c, response) {
  // Hono would put the headers of the old one on top.
  c.res = undefined;
  c.res = response;
}

/**
 * The status of a response that is not the handler's to store: a timeout's, or one that is sent.
 * @param {Context} c
 * @returns {number | undefined}
 */
function foreignStatus({ env, error, res }) {
  if (env?.outgoing?.headersSent) return env.outgoing.statusCode;
  const isForeign =
    TIMEOUT_STATUSES.includes(Object(error).status) || res.headers.has(SENT_PAST_HONO);
  return isForeign ? res.status : undefined;
}

/**
 * @param {Context} c
 * @param {Next} next
 * @param {Exchange} exchange
 */
async function run(c, next, exchange) {
  const before = Object.fromEntries(headersOf(c));
  const changesIn = (/** @type {any} */ headers) => changedSince(headers, before);
  const leaving = watchSignal(c.req.raw);
  c.set('idempotency', Object(exchange.context));
  exchange.allowSaveIn(() => ({
    ...WEB_ROUTE,
    headersWith: (given) => changesIn({ ...Object.fromEntries(headersOf(c)), ...given }),
  }));
  try {
    // An error is usually turned into a response before it gets here.
    await next();
  } catch (error) {
    throw await exchange.fail(error);
  }
  if (!c.finalized) return void (await exchange.loseResult());
  exchange.onReturn();
  const status = foreignStatus(c);
  if (status === undefined) {
    replaceResponse(c, await settleResponse(exchange, c.res, changesIn, () => leaving));
  } else {
    exchange.doubt();
    await exchange.answerWith(status, '{}', undefined);
  }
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
        return run(c, next, decision.exchange);
    }
  };

module.exports = { middlewareOf };
