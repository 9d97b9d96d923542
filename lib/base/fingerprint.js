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
 * @property {string} sender `BY_GUARD`, or what `ofCaller` gave.
 */

/**
 * What a request shows of its caller, as `src/fingerprint/owner.rs` describes it. `earlierId` is the
 * id that release 0.2.0 finds. Each is '' if there is none.
 * @typedef {Record<'earlierId' | 'id' | 'tenant' | 'tenantHeaders' | 'credentials' | 'cookies'
 *   | 'hosts', string>} Caller
 */

/**
 * A body as `src/fingerprint/request.rs` describes it.
 * @typedef {object} Content
 * @property {'bytes' | 'text' | 'given' | 'parsed text' | 'value' | 'upload'} shape
 * @property {string} contentType
 * @property {Chunk[]} chunks
 * @property {Chunk} [exact]
 * @property {string} [members]
 * @property {Chunk} [raw]
 * @property {string} [coding]
 * @property {Array<StagedFile & { bytes?: Uint8Array }>} [files]
 */

/** Longer content is hashed off the event loop. */
const INLINE_BYTES = 64 * 1024;
const BYTES_PER_TURN = 1024 * 1024;

// Fingerprints that say only what reserved a key, so that neither replays the other's record.
const BY_GUARD = native.fingerprintSender(true);
const BY_EXECUTE = native.fingerprintSender(false);

/** With nothing to hash, it is the same for every key. */
const ANONYMOUS = native.fingerprintCaller('');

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
 * The fingerprint of a ref.
 * @param {unknown} value Its `fingerprint` member.
 * @param {string | undefined} sender `BY_EXECUTE`, or undefined for a record that serves anyone.
 * @returns {Digest}
 */
function ofRef(value, sender) {
  const chunk = chunkOf(value);
  const isJson = chunk === undefined;
  const { content, members } = isJson ? strictJsonOf(value) : { content: chunk };
  if (content.length + (members?.length ?? 0) > INLINE_BYTES) {
    const slots = [[content], members === undefined ? members : [members]];
    return offThread(slots, (staged) => native.fingerprintStagedRef(staged, sender, isJson));
  }
  return translated(() => native.fingerprintRef(sender, content, isJson, members));
}

/**
 * A fingerprint that says only who sent an unscoped request.
 * @param {string} key
 * @param {Caller} caller
 */
function ofCaller(key, { earlierId, id, tenant, tenantHeaders, credentials, cookies, hosts }) {
  if (!(earlierId || id || tenant || tenantHeaders || credentials || cookies)) return ANONYMOUS;
  // An empty string costs more to pass than null.
  return native.fingerprintCaller(
    key,
    earlierId || null,
    id || null,
    tenant || null,
    tenantHeaders || null,
    credentials || null,
    cookies || null,
    hosts || null,
  );
}

/**
 * @param {Target} target
 * @param {Content} content
 * @returns {Digest}
 */
function ofRequest({ method, url, sender }, content) {
  const { shape, contentType, chunks, exact, raw, members, coding, files = [] } = content;
  const size = sizeOf(chunks) + (exact?.length ?? 0) + (raw?.length ?? 0) + (members?.length ?? 0);
  if (size > INLINE_BYTES || files.length > 0 || coding !== undefined) {
    const others = [exact, raw, members, ...files.map(({ bytes }) => bytes)];
    const slots = [chunks, ...others.map((chunk) => (chunk === undefined ? chunk : [chunk]))];
    const request = { method, url, sender, shape, contentType, coding, files };
    return offThread(slots, (staged) => native.fingerprintStagedRequest(staged, request));
  }
  const body = chunks.length === 1 ? chunks[0] : Buffer.concat(chunks.map(toBytes));
  return translated(() =>
    native.fingerprintRequest(method, url, sender, shape, contentType, body, exact, raw, members),
  );
}

module.exports = { BY_EXECUTE, BY_GUARD, chunkOf, ofCaller, ofRef, ofRequest };
