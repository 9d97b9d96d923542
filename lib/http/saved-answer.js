'use strict';

// The response that `saveIn` stores for a route, before the handler has sent any.

const { validateHeaderName, validateHeaderValue } = require('node:http');
const { isUint8Array } = require('node:util').types;
const { misuse, resultUnavailable } = require('../base/errors');
const { ignore } = require('../base/events');
const { checkOptions, is, rule } = require('../base/options');
const { UNAVAILABLE } = require('../engine/records');
const { decoderOf } = require('./codings');

/** @import { SavedResponse } from '../../index' */
/** @import { Answer } from '../engine/records' */
/** @typedef {Record<string, string | number | string[] | undefined>} Headers In lower case. */

/**
 * How a route makes its response, as a host describes it.
 * @typedef {object} Route
 * @property {number} status The one that the route has set so far.
 * @property {(status: number) => boolean} isFiltered Whether a value will pass through code that
 *   `toJson` does not apply, such as an interceptor that hides fields.
 * @property {(given: Headers) => Headers} headersWith What the handler has done to the headers so
 *   far, with `given` on top.
 * @property {(value: unknown, status: number, type: string) => string | undefined} toJson
 * @property {(contentType: string) => string} typeOfText The type that text is sent under.
 */

/** @type {Route} For a response that no route is there to make. */
const PLAIN_ROUTE = {
  status: 200,
  isFiltered: () => false,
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
  verbatim: is.boolean,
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
  const { status = route.status } = options;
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
 * The record that `saveIn` commits. It must never show more than the first answer will.
 * @param {unknown} value
 * @param {any} options
 * @param {Route} route
 * @param {number} maxBodyBytes
 * @returns {Answer}
 */
function answerToSaveIn(value, options, route, maxBodyBytes) {
  const answer = savedAnswerOf('saveIn', value, options, route, maxBodyBytes);
  if (options?.verbatim || !route.isFiltered(options?.status ?? route.status)) return answer;
  // A value that is not JSON as it stands may be just what the filter is there for.
  return { ...UNAVAILABLE, awaitsAnswer: true };
}

/** @param {Answer} answer Compression after the guard is no difference. */
async function contentOf({ head, body = '' }) {
  const headers = JSON.parse(head ?? '{}');
  const decode = decoderOf(String(headers['content-encoding']).toLowerCase());
  const bytes = Buffer.from(body);
  return { location: headers.location, bytes: (await decode?.(bytes).catch(ignore)) ?? bytes };
}

/**
 * The names of the members in a JSON text, at any depth.
 * @param {Buffer} bytes
 */
function membersIn(bytes) {
  const names = new Set();
  try {
    JSON.parse(String(bytes), function (name, value) {
      if (name !== '' && !Array.isArray(this)) names.add(name);
      return value;
    });
  } catch {
    // Any other text has none.
  }
  return names;
}

/**
 * Whether the response that is sent replaces the one that `saveIn` committed, and what to warn of.
 * A record that shows less may be meant to, as when the first answer alone has a new API key.
 * @param {Answer} sent
 * @param {Answer} saved
 * @returns {Promise<{ isReplaced: boolean, warning?: string }>}
 */
async function reconcile(sent, saved) {
  if (saved.awaitsAnswer) return { isReplaced: true };
  let [difference, isReplaced] = [sent.status && sent.status !== saved.status && 'status', false];
  if (saved.body !== undefined && sent.body !== undefined) {
    const [first, stored] = await Promise.all([contentOf(sent), contentOf(saved)]);
    if (String(first.location) !== String(stored.location)) difference ||= 'Location';
    if (!first.bytes.equals(stored.bytes)) {
      const shown = membersIn(first.bytes);
      difference ||= 'body';
      isReplaced = sent.status < 400 && [...membersIn(stored.bytes)].some((it) => !shown.has(it));
    }
  }
  if (!difference) return { isReplaced };
  const warning =
    `A route answered with another ${difference} than it gave to saveIn, and a retry can get ` +
    'what was saved. Pass saveIn the same value, status and Location that the route sends.';
  return { isReplaced, warning };
}

module.exports = { PLAIN_ROUTE, answerToSaveIn, isBodiless, reconcile, savedAnswerOf };
