'use strict';

// Finds the files that an upload parser has taken out of a multipart body. Each parser has its own
// words for a file's name, type and content.

const { isUint8Array } = require('node:util').types;
const { IdempotencyError } = require('../../base/errors');

/** @import { Content } from '../../base/fingerprint' */
/** @typedef {[field: string, file: any]} Found */

/** Parsers nest files as deep as their fields' names do, which is a few levels. */
const MAX_NESTING = 32;

/** What a part takes beside its boundary, name and content, and what a file's takes beside that. */
const PART_BYTES = '--\r\nContent-Disposition: form-data; name=""\r\n\r\n\r\n'.length;
const FILE_BYTES = '; filename=""'.length;
const TYPE_BYTES = 'Content-Type: \r\n'.length;

/** Some clients give each part a type, a length and a transfer encoding, which parsers drop. */
const OPTIONAL_HEADER_BYTES = 104;

/** A browser sends a part for a file input that was left empty, which parsers drop too. */
const BROWSER_BOUNDARY = /WebKitFormBoundary|geckoformboundary|^-{27}\d+$/;
const EMPTY_INPUT_BYTES = 170;
const EMPTY_INPUTS = 4;

const UNSEEN_PARTS =
  "The request's body cannot be compared, since some of its parts are not where the idempotency " +
  'middleware looks. Mount that before whatever moves or drops them, or pass "bodyFingerprint"';

const isContent = (/** @type {unknown} */ it) => typeof it === 'string' || isUint8Array(it);

/**
 * Bytes, or the path of a file.
 * @param {any} file
 * @returns {string | Uint8Array | undefined}
 */
const contentOf = (file) =>
  [file.buffer, file.path, file.tempFilePath || file.data, file.filepath].find(isContent);

/**
 * The files in `holder`, which is a file, a list or an object of them by field.
 * @param {any} holder
 * @param {string} field
 * @returns {Found[]}
 */
function filesIn(holder, field, depth = 0) {
  if (holder === undefined || holder === null) return [];
  if (typeof holder !== 'object' || contentOf(holder) !== undefined || depth === MAX_NESTING) {
    return [[field, holder]];
  }
  if (Array.isArray(holder)) return holder.flatMap((each) => filesIn(each, field, depth + 1));
  return Object.entries(holder).flatMap(([name, each]) =>
    filesIn(each, field ? `${field}[${name}]` : name, depth + 1),
  );
}

/**
 * A file's field, name and type.
 * @param {string} field
 * @param {any} file
 */
const labelsOf = (field, file) =>
  [
    file.fieldname ?? field,
    file.originalname ?? file.originalFilename ?? file.name,
    file.mimetype ?? file.type,
  ].map(String);

/**
 * @param {{ file?: unknown, files?: unknown }} req
 * @returns {Content['files']} Undefined if a file's content is elsewhere, such as in a bucket.
 */
function uploadsOf(req) {
  const found = filesIn([req.file, req.files], '');
  if (found.some(([, file]) => contentOf(file) === undefined)) return undefined;
  return found.map(([field, file]) => {
    const labels = labelsOf(field, file);
    // The first digest has only multer's words for a file that is where multer would put it.
    const multers = [file.fieldname, file.originalname, file.mimetype].map(String);
    const cellLabels = isContent(file.buffer ?? file.path) ? multers : labels;
    const content = contentOf(file);
    return { labels, cellLabels, [typeof content === 'string' ? 'path' : 'bytes']: content };
  });
}

/**
 * The bytes that each field in `value` took as a part, without its boundary.
 * @param {any} value
 * @param {string} name
 * @param {Set<object>} seen
 * @returns {number[]}
 */
function fieldSizes(value, name, seen) {
  if (value === undefined || seen.has(value)) return [];
  const part = (/** @type {number} */ size) => [PART_BYTES + Buffer.byteLength(name) + size];
  if (typeof value !== 'object' || value === null) return part(Buffer.byteLength(String(value)));
  if (isUint8Array(value)) return part(value.length);
  if (typeof value.arrayBuffer === 'function') return part(value.size);
  seen.add(value);
  const isCollection = typeof value.entries === 'function';
  const entries = isCollection ? [...value.entries()] : Object.entries(value);
  // Something like a Date, which a middleware made of a field.
  if (entries.length === 0 && name) return part(0);
  return entries.flatMap(([key, each]) =>
    fieldSizes(each, name ? `${name}[${key}]` : `${key}`, seen),
  );
}

/**
 * The same for a file. NaN if its size is not known.
 * @param {Found} found
 */
function fileSize([field, file]) {
  const content = contentOf(file);
  // A middleware may have made the content smaller, as of an image.
  const size = isUint8Array(content) ? Math.max(content.length, file.size || 0) : Number(file.size);
  const labels = Buffer.byteLength(labelsOf(field, file).join(''));
  return PART_BYTES + FILE_BYTES + TYPE_BYTES + labels + size;
}

/**
 * Refuses a parsed multipart body whose length leaves room for a file that cannot be seen.
 * @param {{ headers: import('node:http').IncomingHttpHeaders, body?: unknown, fields?: unknown,
 *   file?: unknown, files?: unknown }} req
 */
function checkAllSeen({ headers, body, fields, file, files }) {
  const boundary = /boundary="?([^";]*)/i.exec(headers['content-type'] ?? '')?.[1] ?? '';
  const sizes = [body, fields]
    .flatMap((it) => fieldSizes(it ?? undefined, '', new Set()))
    .concat(filesIn([file, files], '').map(fileSize));
  const closing = `--${boundary}--\r\n`.length;
  const seen = sizes.reduce((sum, size) => sum + boundary.length + size, closing);
  const smallestFile = boundary.length + PART_BYTES + FILE_BYTES;
  // The first part's optional headers take less room than a file's part would.
  const dropped = BROWSER_BOUNDARY.test(boundary)
    ? EMPTY_INPUTS * EMPTY_INPUT_BYTES
    : Math.max(0, sizes.length - 1) * OPTIONAL_HEADER_BYTES;
  if (Number(headers['content-length']) > seen + dropped + smallestFile) {
    throw new IdempotencyError(UNSEEN_PARTS, 'IDEMPOTENCY_BODY_UNAVAILABLE');
  }
}

module.exports = { checkAllSeen, uploadsOf };
