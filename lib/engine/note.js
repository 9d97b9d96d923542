'use strict';

/** @import { Request } from './engine' */
/** @import { Answer } from './records' */

const LONGEST_ROUTE = 1024;
const LONGEST_METADATA = 64 << 10;

/** @param {string} unit */
const asJsonEscape = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;

/** @param {string} unit */
const asPercentEscape = (unit) => Buffer.from(unit).toString('hex').replace(/../g, '%$&');

/** @param {unknown} metadata */
function jsonOf(metadata) {
  try {
    const json = JSON.stringify(metadata) ?? '';
    return json.length > LONGEST_METADATA ? '' : json.replace(/[^ -~]/g, asJsonEscape);
  } catch {
    return '';
  }
}

/**
 * A request's route and metadata, as the core takes them. They only help to find a record, so they
 * must never be why a store refuses one: they are ASCII, and what is long or not JSON is left out.
 * @param {Request} request
 * @param {Answer['body']} [body] Of the answer, if it is for one. A value has its metadata already.
 */
function noteOf({ route = '', metadata = null }, body) {
  if (route === '' && (metadata === null || typeof body === 'string')) return undefined;
  const start = route.slice(0, LONGEST_ROUTE);
  // The test costs far less than a replacement that finds nothing.
  const text = /[^ -~]/.test(start) ? start.replace(/[^ -~]/gu, asPercentEscape) : start;
  return `${text}\n${metadata === null ? '' : jsonOf(metadata)}`;
}

module.exports = { noteOf };
