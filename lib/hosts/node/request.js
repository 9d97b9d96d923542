'use strict';

// Describes a Node request for the decision. Most of that is finding the body, wherever earlier
// middleware has left it.

const { isUint8Array } = require('node:util').types;
const { chunkOf } = require('../../base/fingerprint');
const { http2StreamOf, isDisconnected } = require('./departure');
const { readBody, untilBodyStarts } = require('./read-body');
const { checkAllSeen, uploadsOf } = require('./uploads');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Body, FoundBody } from '../../http/body' */
/** @import { HttpRequest } from '../../http/decision' */
/**
 * @typedef {IncomingMessage & { originalUrl?: string, body?: any, _body?: boolean, _rawBody?: any,
 *   rawBody?: unknown, file?: unknown, files?: unknown, fields?: unknown, user?: any, auth?: any,
 *   apiKey?: any, idempotency?: unknown, timedout?: boolean }} Request
 */

/** The longest JSON text that can only be an empty object. */
const EMPTY_OBJECT_BYTES = 5;

/** @type {Body} */
const EMPTY = { given: '' };

const contentTypeOf = (/** @type {Request} */ req) => req.headers['content-type'] ?? '';

/** @param {Request} req */
function hasBody(req) {
  const { 'content-length': length, 'transfer-encoding': encoding } = req.headers;
  if (length !== undefined) return Number(length) > 0;
  const stream = http2StreamOf(req);
  if (!stream) return encoding !== undefined;
  const hasEndedEmpty = stream.readableEnded && !stream.readableDidRead;
  return !stream.endAfterHeaders && !hasEndedEmpty;
}

/**
 * Whether `req.body` is the `{}` that Express 4's parsers leave on a request that they skip.
 * They set `_body` on one that they read.
 * @param {Request} req
 */
function isPlaceholder(req) {
  const { body } = req;
  if (req._body || Array.isArray(body) || isUint8Array(body)) return false;
  for (const _name in body) return false;
  // A Map or a class instance can hold a whole body and have no members.
  if (body && Object.getPrototypeOf(Object.getPrototypeOf(body) ?? Object.prototype)) return false;
  if (!/json/i.test(contentTypeOf(req))) return true;
  const isExpress4 = 'param' in req;
  return isExpress4 && !(Number(req.headers['content-length']) <= EMPTY_OBJECT_BYTES);
}

/**
 * What a parser made of the body, or undefined if no parser left it here.
 * @param {Request} req Or a framework's own request, which its parsers fill in the same way.
 * @returns {Body | undefined}
 */
function parsedBody(req) {
  const { body } = req;
  const raw = chunkOf(req.rawBody);
  const isWhole = typeof body === 'string' || isUint8Array(body);
  if (!isWhole && /^multipart\//i.test(contentTypeOf(req))) {
    const files = uploadsOf(req);
    if (!files || (files.length === 0 && isPlaceholder(req))) return undefined;
    if (raw === undefined) checkAllSeen(req);
    return { parsed: body ?? {}, raw, files, fields: req.fields };
  }
  const isUnparsed = body === undefined || (body && typeof body === 'object' && isPlaceholder(req));
  return isUnparsed ? undefined : { parsed: body, raw };
}

/**
 * @param {Request} req
 * @returns {FoundBody}
 */
function rawBodyAlone(req) {
  const raw = chunkOf(req.rawBody);
  return raw === undefined ? undefined : { onlyRaw: raw };
}

/**
 * @param {Request} req
 * @param {ServerResponse} res
 * @param {number | undefined} maxBytes Undefined if an unread stream is to be left alone.
 * @param {any} [holder] Where parsers leave their results.
 * @returns {FoundBody | Promise<FoundBody>}
 */
function findBody(req, res, maxBytes, holder = req) {
  if (req._rawBody !== undefined && req._rawBody !== null) {
    const kept = chunkOf(req._rawBody);
    return kept === undefined ? { given: req._rawBody } : { sent: [kept], isKept: true };
  }
  if (!hasBody(req)) return undefined;
  if (req.readableEnded) {
    const wasEmpty = !req.readableDidRead && req.headers['content-length'] === undefined;
    return wasEmpty ? EMPTY : (parsedBody(holder) ?? rawBodyAlone(holder));
  }
  // A middleware that is still reading has not finished `rawBody` either.
  if (req.readableDidRead || req.readableFlowing) return undefined;
  if (maxBytes !== undefined) return readBody(req, res, maxBytes).then((sent) => ({ sent }));
  // On HTTP/2 a request with no body may say so only in its next frame, which `hasBody` must see.
  const mayBeEmpty = http2StreamOf(req) && !req.headers['content-length'] && !req.headers.expect;
  return mayBeEmpty ? untilBodyStarts(req).then(() => undefined) : undefined;
}

/**
 * A `bodyFingerprint` that gives `req.body` means the whole body: with its files, and never a
 * placeholder.
 * @param {Request} req
 * @param {unknown} given What the function gave.
 * @param {any} holder
 * @returns {FoundBody}
 */
function bodyGiven(req, given, holder) {
  if (given !== holder.body || typeof given !== 'object' || !hasBody(req)) return { given };
  return req.readableEnded || !isPlaceholder(holder) ? parsedBody(holder) : undefined;
}

/**
 * Whether it is too late to answer: the client has left, or someone else has answered.
 * @param {Request} req
 * @param {ServerResponse} res
 */
const isOver = (req, res) => res.writableEnded || res.destroyed || isDisconnected(req);

/**
 * Aborts once nothing more can be sent.
 * @param {Request} req
 * @param {ServerResponse} res
 */
function departureOf(req, res) {
  const controller = new AbortController();
  if (isOver(req, res)) controller.abort();
  else res.once('close', () => controller.abort());
  return controller.signal;
}

/**
 * @param {Request} req
 * @param {ServerResponse & { locals?: any }} res
 * @param {any} [holder] A framework's own request, if parsers and authentication fill in that.
 * @returns {HttpRequest}
 */
const requestOf = (req, res, holder = req) => ({
  method: req.method ?? '',
  url: holder.originalUrl ?? req.url ?? '',
  header(name) {
    const value = req.headers[name];
    return Array.isArray(value) ? value.join(', ') : value?.toString();
  },
  headerNames: () => Object.keys(req.headers),
  hasBody: () => hasBody(req),
  body: (maxBytes) => findBody(req, res, maxBytes, holder),
  bodyGiven: (given) => bodyGiven(req, given, holder),
  holders: () => [holder, req, res.locals],
  host: () => String(req.headers.host ?? req.headers[':authority'] ?? ''),
  subject: holder,
  context: holder.idempotency,
  isOver: () => isOver(req, res),
  signal: () => departureOf(req, res),
});

module.exports = { departureOf, isOver, requestOf };
