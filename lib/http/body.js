'use strict';

// Turns what a host found of a request's body into the content that the core compares.

const { describe, isJson, jsonOf, strictJsonOf, tagOf } = require('../base/describe');
const { describeByClass } = require('../base/describe-by-class');
const { misuse } = require('../base/errors');
const { chunkOf } = require('../base/fingerprint');
const { decoderOf } = require('./codings');

/** @import { Chunk, Content } from '../base/fingerprint' */

/**
 * A body, in one of three states.
 * @typedef {SentBody | ParsedBody | GivenBody} Body
 * @typedef {object} SentBody
 * @property {Chunk[]} sent As it came, perhaps compressed.
 * @property {boolean} [isKept] A parser kept it, and may have inflated it first.
 * @typedef {object} ParsedBody
 * @property {unknown} parsed What a parser made of it.
 * @property {Chunk} [raw] The bytes that the parser kept as well.
 * @property {Content['files']} [files] Present if it was multipart.
 * @property {unknown} [fields] Text fields that the parser put somewhere else.
 * @typedef {{ given: unknown }} GivenBody What the app gave to compare in its place.
 */

/**
 * What a host can find: a body, the raw bytes of one that was read and not parsed, or nothing.
 * @typedef {Body | { onlyRaw: Chunk } | undefined} FoundBody
 */

/** @typedef {(name: string) => string | undefined} Header */

/**
 * @param {Chunk[]} chunks
 * @param {string} coding
 * @param {number} limit
 * @returns {Promise<Buffer | undefined>} Undefined if they do not inflate, or pass the limit.
 */
async function inflate(chunks, coding, limit) {
  const decode = decoderOf(coding);
  if (!decode) return undefined;
  const bytes = Buffer.concat(chunks.map((it) => (typeof it === 'string' ? Buffer.from(it) : it)));
  const maxOutputLength = Math.min(limit, 2 ** 31 - 1);
  return decode(bytes, { maxOutputLength }).catch(() => undefined);
}

/**
 * @param {GivenBody} body
 * @param {string} contentType
 * @returns {Content}
 */
function ofGiven({ given }, contentType) {
  const chunk = chunkOf(given);
  if (chunk !== undefined) return { shape: 'given', contentType, chunks: [chunk] };
  const { content, members } = strictJsonOf(given);
  return { shape: 'value', contentType: '', chunks: [content], members };
}

/**
 * @param {ParsedBody} body
 * @param {Header} header
 * @param {Map<object, unknown>} [blobs] The content of each Blob in the body, once it is read.
 * @returns {Content | Promise<Content>}
 */
function ofParsed(body, header, blobs) {
  const contentType = header('content-type') ?? '';
  const { parsed, raw, files, fields } = body;
  const chunk = files ? undefined : chunkOf(parsed);
  if (chunk !== undefined) {
    const shape = typeof chunk === 'string' ? 'parsed text' : 'bytes';
    return { shape, contentType, chunks: [chunk], raw };
  }

  const shape = files ? 'upload' : 'value';
  const json = jsonOf(parsed);
  const isWhole = json !== undefined && isJson(parsed);
  if (isWhole && fields === undefined) return { shape, contentType, chunks: [json], raw, files };

  /** @type {any[]} */
  const unread = [];
  const onOpaque = (/** @type {object} */ value) => {
    if (blobs?.has(value)) return blobs.get(value);
    if (!blobs && /^(Blob|File)$/.test(tagOf(value))) return void unread.push(value);
    if (raw !== undefined) return undefined;
    // In a body that was sent empty, it can hold nothing of the client's.
    if (Number(header('content-length')) <= '{}'.length) return jsonOf(value);
    throw misuse(
      `The request's body holds a ${value.constructor?.name || 'class instance'}, whose content cannot be compared. ` +
        'Mount the guard before the middleware that makes it, keep the bytes as "rawBody", or ' +
        'pass "bodyFingerprint"',
    );
  };
  const all = fields === undefined ? parsed : [parsed, fields];
  const members = describe(all, onOpaque);
  if (unread.length > 0) return readBlobs(unread).then((read) => ofParsed(body, header, read));
  const exact = describeByClass(all, onOpaque);
  // The first digest has no place for `fields`.
  const chunks = [json ?? describeByClass(parsed, onOpaque)];
  return {
    shape,
    contentType,
    chunks,
    exact,
    members: members === exact ? undefined : members,
    raw,
    files,
  };
}

/** @param {Array<Blob & { name?: string }>} blobs */
async function readBlobs(blobs) {
  const read = new Map();
  for (const blob of blobs) read.set(blob, [blob.name, blob.type, await blob.arrayBuffer()]);
  return read;
}

/**
 * @param {Body} body
 * @param {Header} header
 * @param {number} maxInflatedBytes
 * @returns {Content | Promise<Content>}
 */
function contentOf(body, header, maxInflatedBytes) {
  const contentType = header('content-type') ?? '';
  if ('given' in body) return ofGiven(body, contentType);
  const coding = header('content-encoding')?.toLowerCase() || 'identity';

  if ('parsed' in body) {
    const content = ofParsed(body, header);
    const { raw } = body;
    if (raw === undefined || coding === 'identity') return content;
    // Most parsers keep the bytes after inflating them, and these then stay as they are.
    return Promise.all([content, inflate([raw], coding, maxInflatedBytes)]).then(
      ([parsed, inflated]) => ({ ...parsed, raw: inflated ?? raw }),
    );
  }

  const chunks = body.sent;
  if (typeof chunks[0] === 'string') return { shape: 'text', contentType, chunks };
  if (coding === 'identity') return { shape: 'bytes', contentType, chunks };
  return inflate(chunks, coding, maxInflatedBytes).then((exact) => ({
    shape: 'bytes',
    contentType,
    chunks,
    exact,
    coding: exact || body.isKept ? undefined : coding,
  }));
}

module.exports = { contentOf };
