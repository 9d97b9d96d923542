'use strict';

// Finds the body of a request, wherever earlier middleware has left it.

const { isUint8Array } = require('node:util').types;
const { ofChunks, ofContent, ofFiles } = require('../../base/fingerprint');
const { readBody } = require('./read-body');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Digest, Target } from '../../base/fingerprint' */
/**
 * @typedef {IncomingMessage & { originalUrl?: string, body?: any, _body?: boolean, _rawBody?: any,
 *   file?: unknown, files?: object, user?: unknown, auth?: unknown, idempotency?: unknown }} Request
 */

/** The longest JSON text that can only be an empty object. */
const EMPTY_OBJECT_BYTES = 5;

/**
 * @param {Request} req
 * @returns {Target}
 */
const targetOf = (req) => ({ method: req.method ?? '', url: req.originalUrl ?? req.url ?? '' });

const contentTypeOf = (/** @type {Request} */ req) => req.headers['content-type'] ?? '';

/** @param {Request} req */
function hasBody(req) {
  const { 'content-length': length, 'transfer-encoding': encoding } = req.headers;
  if (length !== undefined) return Number(length) > 0;
  return (
    encoding !== undefined || (req.httpVersionMajor > 1 && !Object(req).stream.endAfterHeaders)
  );
}

/**
 * The parsers of Express 4 leave `{}` on a request that they skip, and mark one that they read.
 * @param {Request} req
 */
function isPlaceholder(req) {
  const { body } = req;
  if (req._body || Array.isArray(body) || isUint8Array(body)) return false;
  for (const _name in body) return false;
  if (!/json/i.test(contentTypeOf(req))) return true;
  return 'param' in req && !(Number(req.headers['content-length']) <= EMPTY_OBJECT_BYTES);
}

/**
 * A multipart request that multer has taken apart.
 * @param {Request} req
 * @returns {Digest | undefined}
 */
function ofUpload(req) {
  /** @type {any[]} */
  const uploads = [req.file ?? [], Object.values(req.files ?? {})].flat(2);
  const files = uploads.map((file) => ({
    field: String(file.fieldname),
    name: String(file.originalname),
    contentType: String(file.mimetype),
    content: file.buffer ?? file.path,
  }));
  const isAtHand = (/** @type {unknown} */ it) => typeof it === 'string' || isUint8Array(it);
  if (!files.every(({ content }) => isAtHand(content))) return undefined;
  if (files.length === 0 && isPlaceholder(req)) return undefined;
  return ofFiles(targetOf(req), req.body ?? {}, files);
}

/**
 * @param {Request} req
 * @returns {Digest | undefined}
 */
function ofParsedBody(req) {
  const { body } = req;
  const contentType = contentTypeOf(req);
  const isRaw = typeof body === 'string' || isUint8Array(body);
  if (!isRaw && /^multipart\//i.test(contentType)) return ofUpload(req);
  if (body === undefined || (body && typeof body === 'object' && isPlaceholder(req))) {
    return undefined;
  }
  // A lenient JSON parser gives the string "1" where a text parser gives the source of a number.
  const isSource = typeof body !== 'string' || /^\s*[[{]/.test(body);
  return ofContent(targetOf(req), isSource ? contentType : '', body, true);
}

/**
 * The fingerprint of a request and its body, or undefined if there is no body to be seen.
 * @param {Request} req
 * @param {ServerResponse} res
 * @param {number | undefined} maxRequestBytes Undefined if an unread stream is to be left alone.
 * @returns {Digest | undefined}
 */
function ofRequest(req, res, maxRequestBytes) {
  if (req._rawBody !== undefined && req._rawBody !== null) return ofGiven(req, req._rawBody);
  if (!hasBody(req)) return undefined;
  if (req.readableEnded) {
    const wasEmpty = !req.readableDidRead && req.headers['content-length'] === undefined;
    return wasEmpty ? ofGiven(req, '') : ofParsedBody(req);
  }
  if (maxRequestBytes === undefined || req.httpVersionMajor > 1) return undefined;
  // Someone else is part of the way through it.
  if (req.readableDidRead || req.readableFlowing) return undefined;
  // Node discards a body that nobody has read, but not one that was read and put back.
  res.once('finish', () => req.resume());
  return readBody(req, maxRequestBytes).then((chunks) =>
    ofChunks(targetOf(req), contentTypeOf(req), chunks),
  );
}

/**
 * @param {Request} req
 * @param {unknown} content What stands for its body.
 */
const ofGiven = (req, content) => ofContent(targetOf(req), contentTypeOf(req), content);

/**
 * @param {Request} req
 * @param {unknown} content What `bodyFingerprint` gave.
 * @returns {Digest | undefined}
 */
function ofHookResult(req, content) {
  if (content === undefined || content === null) return undefined;
  if (content !== req.body || typeof content !== 'object' || !hasBody(req)) {
    return ofGiven(req, content);
  }
  // A hook that gives `req.body` means the whole body: not a placeholder, and with its files.
  return req.readableEnded || !isPlaceholder(req) ? ofParsedBody(req) : undefined;
}

module.exports = { hasBody, ofGiven, ofHookResult, ofRequest };
