'use strict';

// Finds the files that an upload parser has taken out of a multipart body. Each parser has its own
// words for a file's name, type and content.

const { isUint8Array } = require('node:util').types;

/** @import { Content } from '../../base/fingerprint' */
/** @typedef {[field: string, file: any]} Found */

/** Parsers nest files as deep as their fields' names do, which is a few levels. */
const MAX_NESTING = 32;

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
 * @param {{ file?: unknown, files?: unknown }} req
 * @returns {Content['files']} Undefined if a file's content is elsewhere, such as in a bucket.
 */
function uploadsOf(req) {
  const found = filesIn([req.file, req.files], '');
  if (found.some(([, file]) => contentOf(file) === undefined)) return undefined;
  return found.map(([field, file]) => {
    const labels = [
      file.fieldname ?? field,
      file.originalname ?? file.originalFilename ?? file.name,
      file.mimetype ?? file.type,
    ].map(String);
    // The first digest has only multer's words for a file that is where multer would put it.
    const multers = [file.fieldname, file.originalname, file.mimetype].map(String);
    const cellLabels = isContent(file.buffer ?? file.path) ? multers : labels;
    const content = contentOf(file);
    return { labels, cellLabels, [typeof content === 'string' ? 'path' : 'bytes']: content };
  });
}

module.exports = { uploadsOf };
