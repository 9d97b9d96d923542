'use strict';

// Hands content to the core, which decides when two requests are the same.

const native = require('./native');
const { bytesOf, strictJsonOf } = require('./describe');
const { translate, translated } = require('./errors');
const { nextTurn } = require('./timers');

/** @import { Failure, StagedFile } from '../../native/binding' */
/** @typedef {string | Uint8Array} Chunk */
/** @typedef {string | Promise<string>} Digest */

/**
 * @typedef {object} Target
 * @property {string} method
 * @property {string} url
 * @property {string | undefined} caller The sender's id, or '' for none. Undefined compares nobody.
 */

/**
 * A body as `src/fingerprint/request.rs` describes it.
 * @typedef {object} Content
 * @property {'bytes' | 'text' | 'given' | 'parsed text' | 'value' | 'upload'} shape
 * @property {string} contentType
 * @property {Chunk[]} chunks
 * @property {Chunk} [exact]
 * @property {Chunk} [raw]
 * @property {string} [coding]
 * @property {Array<StagedFile & { bytes?: Uint8Array }>} [files]
 */

/** Longer content is hashed off the event loop. */
const INLINE_BYTES = 64 * 1024;
const BYTES_PER_TURN = 1024 * 1024;

/** @param {Chunk[]} chunks */
const sizeOf = (chunks) => chunks.reduce((sum, chunk) => sum + chunk.length, 0);

const toBytes = (/** @type {Chunk} */ it) => (typeof it === 'string' ? Buffer.from(it) : it);

/**
 * Copies each slot's chunks to the core, a little in each turn, and waits for `hash` to finish.
 * @param {Array<Chunk[] | undefined>} slots
 * @param {(staged: ReturnType<typeof native.createStaged>) => Promise<string | Failure>} hash
 */
async function offThread(slots, hash) {
  const contents = slots.map((chunks) => chunks?.map(toBytes));
  const staged = native.createStaged(contents.map((chunks) => chunks && sizeOf(chunks)));
  let copied = 0;
  for (const [slot, chunks = []] of contents.entries()) {
    for (const chunk of chunks) {
      for (let at = 0; at < chunk.length; at += BYTES_PER_TURN) {
        const piece = chunk.subarray(at, at + BYTES_PER_TURN);
        native.stage(staged, slot, piece);
        copied += piece.length;
        if (copied >= BYTES_PER_TURN) copied = await nextTurn(0);
      }
    }
  }
  const outcome = await hash(staged);
  if (typeof outcome !== 'string') throw translate(outcome);
  return outcome;
}

/**
 * Bytes or text as they are, or undefined for any other value. A string with a lone surrogate is
 * such a value: it survives only as a JSON escape.
 * @param {unknown} value
 * @returns {Chunk | undefined}
 */
function chunkOf(value) {
  if (typeof value !== 'string') return bytesOf(value);
  return value.isWellFormed() ? value : undefined;
}

/**
 * The digest of a ref's `fingerprint`: 64 hex digits.
 * @param {unknown} value
 * @returns {Digest}
 */
function ofRef(value) {
  const chunk = chunkOf(value);
  const [content, isJson] = chunk === undefined ? [strictJsonOf(value), true] : [chunk, false];
  if (content.length > INLINE_BYTES) {
    return offThread([[content]], (staged) => native.fingerprintStagedRef(staged, isJson));
  }
  return translated(() => native.fingerprintRef(content, isJson));
}

/**
 * @param {Target} target
 * @param {Content} content
 * @returns {Digest}
 */
function ofRequest({ method, url, caller }, content) {
  const { shape, contentType, chunks, exact, raw, coding, files = [] } = content;
  const size = sizeOf(chunks) + (exact?.length ?? 0) + (raw?.length ?? 0);
  if (size > INLINE_BYTES || files.length > 0 || coding !== undefined) {
    const others = [exact, raw, ...files.map(({ bytes }) => bytes)];
    const slots = [chunks, ...others.map((chunk) => (chunk === undefined ? chunk : [chunk]))];
    const request = { method, url, caller, shape, contentType, coding, files };
    return offThread(slots, (staged) => native.fingerprintStagedRequest(staged, request));
  }
  const body = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks.map(toBytes));
  return translated(() =>
    native.fingerprintRequest(method, url, caller, shape, contentType, body, exact, raw),
  );
}

module.exports = { chunkOf, ofRef, ofRequest };
