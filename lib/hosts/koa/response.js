'use strict';

// Koa's response is a value until every middleware has returned. So the guard stores the value that
// it finds after `next()`, and a replay is a value again, for outer middleware to treat as before.

const { isStream } = require('../../base/is-stream');
const { Readable } = require('node:stream');
const { applyHeaders, formOf, headOf } = require('../../http/header-changes');
const { isBodiless } = require('../../http/saved-answer');
const { respond } = require('../node/replay');

/** @import { OutgoingHttpHeaders } from 'node:http' */
/** @import { Context } from 'koa' */
/** @import { HttpResponse } from '../../http/decision' */
/** @import { Exchange } from '../../http/exchange' */
/** @import { Form } from '../../http/header-changes' */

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
  if (response.form === 'raw') {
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
  else if (ctx.body !== null) res.setHeader('Content-Type', type);
  ctx.status = status;
}

/**
 * What Koa will send, unless that is a stream. It is undefined for a value that is not JSON, and
 * for a Blob that cannot be read.
 * @param {Context['response']} response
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
 * The stream that Koa will send, if it is one.
 * @param {Context['response']} response
 */
function streamOf({ body, status }) {
  const source = body instanceof Response ? body.body : body;
  return isStream(source) && !isBodiless(status) ? source : undefined;
}

/**
 * The answer in a response. That of a stream is lost.
 * @param {Context['response']} response
 * @param {OutgoingHttpHeaders} changes
 * @param {Exchange} exchange
 */
async function answerIn(response, changes, exchange) {
  const { status } = response;
  const [content, form] = streamOf(response)
    ? []
    : await contentOf(response, exchange.maxBodyBytes);
  if (form === 'none') changes['content-type'] = 'text/plain; charset=utf-8';
  return exchange.answerOf(status, headOf(changes, form), content);
}

module.exports = { answerIn, replay, streamOf };
