'use strict';

// The response that `saveIn` stores for a route, before the handler has sent any.

const { validateHeaderName, validateHeaderValue } = require('node:http');
const { isUint8Array } = require('node:util').types;
const { misuse, resultUnavailable } = require('../base/errors');
const { checkOptions, rule } = require('../base/options');
const { UNAVAILABLE } = require('../engine/records');
const { decoderOf } = require('./codings');

/** @import { SavedResponse } from '../../index' */
/** @import { Answer } from '../engine/records' */
/** @typedef {Record<string, string | number | string[] | undefined>} Headers In lower case. */

/**
 * How a route makes its response, as a host describes it.
 * @typedef {object} Route
 * @property {(given: Headers) => Headers} headersWith What the handler has done to the headers so
 *   far, with `given` on top.
 * @property {(value: unknown, status: number, type: string) => string | undefined} toJson
 * @property {(contentType: string) => string} typeOfText The type that text is sent under.
 */

/** @type {Route} For a response that no route is there to make. */
const PLAIN_ROUTE = {
  headersWith: (given) => given,
  toJson: (value) => JSON.stringify(value),
  typeOfText: (type) => (/charset/i.test(type) ? type : `${type}; charset=utf-8`),
};

const isBodiless = (/** @type {number} */ status) =>
  status === 204 || status === 205 || status === 304;

const RULES = {
  status: rule(
    'a whole number from 200 to 599',
    (value) => Number.isInteger(value) && value >= 200 && value <= 599,
  ),
  headers: rule(
    'a plain object of names and values',
    (value) => Object.prototype.toString.call(value) === '[object Object]',
  ),
};

/** @param {NonNullable<SavedResponse['headers']>} given */
function checkedHeaders(given) {
  /** @type {Headers} */
  const headers = Object.create(null);
  for (const [name, value] of Object.entries(given)) {
    if (value === undefined) continue;
    const texts = [value].flat().map(String);
    try {
      validateHeaderName(name);
      for (const text of texts) validateHeaderValue(name, text);
    } catch {
      throw misuse(
        `The header ${JSON.stringify(name)} has a name or value that HTTP does not allow`,
      );
    }
    headers[name.toLowerCase()] = Array.isArray(value) ? texts : texts[0];
  }
  return headers;
}

/**
 * A value that is not JSON gives an answer with an `error`.
 * @param {string} method The one that was called, for messages.
 * @param {unknown} value
 * @param {SavedResponse | undefined} options
 * @param {Route} route
 * @param {number} maxBodyBytes
 * @returns {Answer}
 */
function savedAnswerOf(method, value, options = {}, route, maxBodyBytes) {
  checkOptions(method, options, RULES);
  const { status = 200 } = options;
  const headers = route.headersWith(checkedHeaders(options.headers ?? {}));
  const type = String(headers['content-type'] ?? '');
  const jsonType = type || 'application/json';
  let body;
  if (isBodiless(status)) {
    body = Buffer.alloc(0);
  } else if (isUint8Array(value)) {
    body = value;
    headers['content-type'] = type || 'application/octet-stream';
  } else {
    try {
      const text =
        typeof value === 'string' && type ? value : route.toJson(value, status, jsonType);
      body = Buffer.from(text ?? '');
    } catch (cause) {
      return { ...UNAVAILABLE, error: resultUnavailable(cause) };
    }
    headers['content-type'] = route.typeOfText(jsonType);
  }
  if (body.length > maxBodyBytes) return { ...UNAVAILABLE, status };
  return { body, head: JSON.stringify(headers), status };
}

/**
 * The first of the status, `Location` and body in which the two differ.
 * @param {Answer} sent
 * @param {Answer} saved
 */
async function differenceOf(sent, saved) {
  if (sent.status !== saved.status) return 'status';
  if (saved.body === undefined || sent.body === undefined) return undefined;
  const [sentHead, savedHead] = [sent, saved].map(({ head }) => JSON.parse(head ?? '{}'));
  if (String(sentHead.location) !== String(savedHead.location)) return 'Location';
  // Compression after the guard.
  const coding = savedHead['content-encoding'] ? '' : String(sentHead['content-encoding']);
  const bytes = Buffer.from(sent.body);
  const body = (await decoderOf(coding.toLowerCase())?.(bytes).catch(() => bytes)) ?? bytes;
  return body.equals(Buffer.from(saved.body)) ? undefined : 'body';
}

module.exports = { PLAIN_ROUTE, differenceOf, isBodiless, savedAnswerOf };
