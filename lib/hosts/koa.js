'use strict';

// Koa's response is a value until every middleware has returned. So the guard stores the value that
// it finds after `next()`, and a replay is a value again, for outer middleware to treat as before.

const { Readable } = require('node:stream');
const { chunkOf } = require('../base/fingerprint');
const { shortLived } = require('../base/short-lived');
const { formOf, headOf } = require('../http/forms');
const { applyHeaders, changedSince, snapshot } = require('../http/header-changes');
const { PLAIN_ROUTE, isBodiless } = require('../http/saved-answer');
const { respond } = require('./node/replay');
const { departureOf, requestOf } = require('./node/request');
const { watchRawWrites } = require('./node/watch');
const { isStream, relayStream } = require('./streams');

/** @import { OutgoingHttpHeaders } from 'node:http' */
/** @import { Context, Middleware, Next } from 'koa' */
/** @import { Guard, HttpRequest, HttpResponse } from '../http/decision' */
/** @import { Exchange } from '../http/exchange' */
/** @import { Form } from '../http/forms' */

/**
 * @param {Context} ctx
 * @returns {HttpRequest}
 */
function describe(ctx) {
  const request = requestOf(ctx.req, ctx.res, ctx.request);
  const { body } = request;
  request.body = shortLived((maxBytes) => {
    // A validator may have changed the parsed body, but not the text that the parser kept.
    const sent = ctx.req.readableEnded && chunkOf(Object(ctx.request).rawBody);
    return sent ? { sent: [sent], isKept: true } : body(maxBytes);
  });
  request.holders = shortLived(() => [ctx.state, ctx, ctx.request, ctx.req]);
  request.subject = ctx;
  request.context = ctx.state.idempotency;
  return request;
}

/**
 * The value of a JSON text, if Koa would make the same text of it again.
 * @param {Buffer} bytes
 */
function valueOf(bytes) {
  try {
    const text = bytes.toString();
    const value = JSON.parse(text);
    return value !== null && typeof value !== 'string' && JSON.stringify(value) === text
      ? value
      : bytes;
  } catch {
    return bytes;
  }
}

/**
 * @param {Context} ctx
 * @param {HttpResponse} response
 */
function replay(ctx, response) {
  const { res } = ctx;
  const { status, body } = response;
  if (formOf(response) === 'raw') {
    ctx.respond = false;
    return respond(res, response);
  }
  applyHeaders(res, response);
  const type = res.getHeader('content-type');
  const form = formOf(response, type);
  if (form === 'text') ctx.body = body.toString();
  else if (form === 'stream') ctx.body = Readable.from([body], { objectMode: false });
  else if (form === 'json') ctx.body = valueOf(body);
  else if (form !== 'none') ctx.body = body.length > 0 || type ? body : null;
  // Setting the body has also set these.
  if (type === undefined) res.removeHeader('content-type');
  ctx.status = status;
}

/**
 * What Koa will send, unless that is a stream. It is undefined for a value that is not JSON, and
 * for a Blob that cannot be read.
 * @param {Context} ctx
 * @param {number} limit
 * @returns {Promise<[body: Uint8Array | string | undefined, form?: Form]>}
 */
async function contentOf({ body, status, message, req }, limit) {
  if (body === null || isBodiless(status) || body instanceof Response) return [''];
  if (body === undefined) return [(req.httpVersionMajor < 2 && message) || String(status), 'none'];
  if (typeof body === 'string') return [body, 'text'];
  if (Buffer.isBuffer(body)) return [body, 'bytes'];
  try {
    if (body instanceof Blob) {
      return [body.size > limit ? undefined : Buffer.from(await body.arrayBuffer()), 'bytes'];
    }
    return [JSON.stringify(body)];
  } catch {
    return [undefined];
  }
}

/**
 * @param {Context} ctx
 * @param {Exchange} exchange
 * @param {OutgoingHttpHeaders} before
 */
async function settle(ctx, exchange, before) {
  const { req, res, status } = ctx;
  const changes = changedSince(snapshot(res), before);
  const source = ctx.body instanceof Response ? ctx.body.body : ctx.body;
  if (isStream(source) && !isBodiless(status)) {
    const [head, length] = [headOf(changes, 'stream'), res.getHeader('content-length')];
    ctx.body = relayStream(source, exchange, {
      status,
      head,
      length,
      departure: departureOf(req, res),
    });
    // Koa drops it when one stream replaces another.
    if (length !== undefined) res.setHeader('Content-Length', length);
    return;
  }
  const [content, form] = await contentOf(ctx, exchange.maxBodyBytes);
  if (form === 'none') changes['content-type'] = 'text/plain; charset=utf-8';
  await exchange.answerWith(status, headOf(changes, form), content);
}

/**
 * @param {Context} ctx
 * @param {Next} next
 * @param {Exchange} exchange
 */
async function run(ctx, next, exchange) {
  const { req, res } = ctx;
  const before = snapshot(res);
  const raw = watchRawWrites(req, res, exchange, before);
  ctx.state.idempotency = Object(exchange.context);
  exchange.allowSaveIn(() => ({
    ...PLAIN_ROUTE,
    headersWith: (given) => changedSince(Object.assign(snapshot(res), given), before),
  }));
  try {
    await next();
  } catch (error) {
    exchange.onThrow();
    if (raw.isBegun) throw error;
    raw.stop();
    throw await exchange.fail(error);
  }
  // Outer middleware may yet make an answer of what the handler left in `ctx.state`.
  const isUnanswered = ctx.status === 404 && ctx.body === undefined;
  if (raw.isBegun || ctx.respond === false || isUnanswered) return exchange.onReturn();
  raw.stop();
  exchange.onReturn(ctx.status);
  await settle(ctx, exchange, before);
}

/**
 * @param {Guard} guard
 * @returns {Middleware}
 */
const middlewareOf = (guard) =>
  async function idempotency(ctx, next) {
    const decision = await guard.decide(describe(ctx));
    switch (decision.action) {
      case 'pass':
        return next();
      case 'respond':
        return replay(ctx, decision.response);
      case 'run':
        return run(ctx, next, decision.exchange);
    }
  };

module.exports = { middlewareOf };
