'use strict';

const { resultUnavailable } = require('../base/errors');
const { losesContent } = require('../base/lost-content');
const { UNAVAILABLE } = require('./records');

/** @import { ResultMetadata } from '../../index' */
/** @import { Answer } from './records' */

/**
 * Metadata must never cost a result, so what JSON cannot hold is left out.
 * @param {unknown} metadata
 */
function metadataJsonOf(metadata) {
  if (metadata === undefined || metadata === null) return undefined;
  try {
    const json = JSON.stringify(metadata);
    return losesContent(metadata) ? undefined : json;
  } catch {
    return undefined;
  }
}

/**
 * The answer to store for a handler's result.
 * One that JSON would take content from is kept as lost, so only its first caller gets it.
 * One that has no JSON at all is too, and has an `error`.
 * @param {unknown} value
 * @param {ResultMetadata | undefined} metadata
 * @returns {Answer}
 */
function answerOf(value, metadata) {
  let body;
  try {
    body = JSON.stringify(value) ?? 'null';
  } catch (cause) {
    return { ...UNAVAILABLE, error: resultUnavailable(cause) };
  }
  if (losesContent(value)) return { ...UNAVAILABLE };
  return { body, head: metadataJsonOf(metadata), status: 0 };
}

module.exports = { answerOf, metadataJsonOf };
