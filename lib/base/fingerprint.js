'use strict';

// Hands content to the core, which decides when two requests are the same.

const { setImmediate: nextTurn } = require('node:timers/promises');
const { isAnyArrayBuffer } = require('node:util').types;
const native = require('./native');
const { IdempotencyError, misuse, translate, translated } = require('./errors');

/** @import { Failure } from '../../native/binding' */
/** @typedef {{ method: string, url: string }} Target */
/** @typedef {string | Promise<string>} Digest */

/** Longer content is hashed off the event loop. */
const INLINE_BYTES = 64 * 1024;
const BYTES_PER_TURN = 1024 * 1024;

/**
 * Copies the chunks to the core, a little in each turn, and waits while `hash` works on the copy.
 * @param {Array<string | Uint8Array>} chunks
 * @param {(staged: ReturnType<typeof native.createStaged>) => Promise<string | Failure>} hash
 */
async function offThread(chunks, hash) {
  const pieces = chunks.map((chunk) => (typeof chunk === 'string' ? Buffer.from(chunk) : chunk));
  const staged = native.createStaged(sizeOf(pieces));
  let copied = 0;
  for (const piece of pieces) {
    for (let at = 0; at < piece.length; at += BYTES_PER_TURN) {
      const part = piece.subarray(at, at + BYTES_PER_TURN);
      native.stage(staged, part);
      copied += part.length;
      if (copied >= BYTES_PER_TURN) copied = await nextTurn(0);
    }
  }
  const outcome = await hash(staged);
  if (typeof outcome !== 'string') throw translate(outcome);
  return outcome;
}

/** @param {Array<string | Uint8Array>} chunks */
const sizeOf = (chunks) => chunks.reduce((sum, chunk) => sum + chunk.length, 0);

/**
 * @param {Target} target
 * @param {string} contentType
 * @param {Array<string | Uint8Array>} chunks
 * @returns {Digest}
 */
function ofChunks({ method, url }, contentType, chunks) {
  if (sizeOf(chunks) > INLINE_BYTES) {
    return offThread(chunks, (staged) => native.fingerprintLarge(method, url, contentType, staged));
  }
  const body = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks.map((it) => Buffer.from(it)));
  return translated(() => native.fingerprint(method, url, contentType, body));
}

/**
 * Refuses what `JSON.stringify` would give the text of something else: NaN, a Map, a Blob.
 * @param {string} _name
 * @param {unknown} value
 */
function refuseNonJson(_name, value) {
  const isOpaque =
    typeof value === 'object' &&
    !/ (Object|Array|Null)]/.test(Object.prototype.toString.call(value));
  if (isOpaque || (typeof value === 'number' && !Number.isFinite(value))) throw new TypeError();
  return value;
}

/**
 * @param {unknown} value
 * @param {boolean} [isParsed] A parser's output needs no check.
 */
function jsonOf(value, isParsed) {
  let json;
  try {
    json = JSON.stringify(value, isParsed ? undefined : refuseNonJson);
  } catch (error) {
    if (Object(error).name === 'RangeError') {
      const message = 'The request is nested too deeply';
      throw new IdempotencyError(message, 'IDEMPOTENCY_REQUEST_TOO_LARGE');
    }
  }
  if (json !== undefined) return json;
  throw misuse(
    isParsed
      ? 'req.body is not a JSON value. Pass "bodyFingerprint", or set req._rawBody'
      : 'A fingerprint must be bytes, a string or a JSON value',
  );
}

/**
 * @param {Target} target
 * @param {string} contentType How to read bytes and strings.
 * @param {any} content
 * @param {boolean} [isParsed]
 */
function ofContent(target, contentType, content, isParsed) {
  if (ArrayBuffer.isView(content)) {
    const bytes = new Uint8Array(content.buffer, content.byteOffset, content.byteLength);
    return ofChunks(target, contentType, [bytes]);
  }
  if (isAnyArrayBuffer(content)) return ofChunks(target, contentType, [new Uint8Array(content)]);
  // Lone surrogates survive only as JSON escapes.
  if (typeof content === 'string' && content.isWellFormed()) {
    return ofChunks(target, contentType, [content]);
  }
  return ofChunks(target, 'application/json', [jsonOf(content, isParsed)]);
}

/**
 * @param {Target} target
 * @param {unknown} fields
 * @param {Array<{ field: string, name: string, contentType: string, content: string | Uint8Array }>} files
 *   A string is the path of the content.
 */
function ofFiles({ method, url }, fields, files) {
  const json = jsonOf(fields, true);
  const inMemory = files.map(({ content }) => content).filter((it) => typeof it !== 'string');
  const described = files.map(({ content, ...file }) => ({
    ...file,
    content: typeof content === 'string' ? content : content.length,
  }));
  return offThread(inMemory, (staged) =>
    native.fingerprintUpload(method, url, json, described, staged),
  );
}

module.exports = { ofChunks, ofContent, ofFiles };
