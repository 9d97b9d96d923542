'use strict';

// Calls the app's `skip`, `onRefusal` and `storeResponse`. One that throws or gives nonsense never
// lets a handler run unguarded, and never frees the key of work that succeeded.

const { misuse } = require('../base/errors');
const { ignore, warn } = require('../base/events');
const { isStream } = require('../base/is-stream');
const { andThen } = require('./and-then');
const { syncDecoderOf } = require('./codings');
const { PLAIN_ROUTE, savedAnswerOf } = require('./saved-answer');
const { isSuccess } = require('./statuses');

/** @import { Problem } from '../../index' */
/** @import { Answer } from '../engine/records' */
/** @import { HttpResponse } from './decision' */
/** @import { Settings } from './settings' */

/** @type {(skip: Settings['skip'], subject: unknown) => boolean | Promise<boolean>} */
const isSkipped = (skip, subject) =>
  andThen(skip?.(subject), (given) => {
    if (given && given !== true) throw misuse('The "skip" function must give true or false');
    return given === true;
  });

/**
 * What `onRefusal` is given. An error that it throws has no other way to the header.
 * @param {HttpResponse & { problem: Problem }} refusal
 */
function problemIn({ problem, headers }) {
  const value = headers['Retry-After'] && Number(headers['Retry-After']);
  return Object.defineProperty({ ...problem }, 'retryAfter', { value });
}

/**
 * @param {HttpResponse} refusal
 * @param {any} given What `onRefusal` gave.
 * @returns {HttpResponse}
 */
function reshaped(refusal, given) {
  if (given === undefined || given === null) return refusal;
  const { body: value, ...options } = given;
  const isPlain = Object.prototype.toString.call(given) === '[object Object]';
  if (
    !isPlain ||
    isStream(value) ||
    Object.keys(options).some((it) => !/^(status|headers)$/.test(it))
  ) {
    throw misuse(
      'The "onRefusal" function must give { status, headers, body } with no stream, or nothing',
    );
  }
  const route = { ...PLAIN_ROUTE, status: refusal.status };
  const { status, head, body } = savedAnswerOf('onRefusal', value, options, route, Infinity);
  if (!body) throw misuse('The body that "onRefusal" gave is not JSON');
  const headers = JSON.parse(String(head));
  delete headers['content-length'];
  if (value === undefined) delete headers['content-type'];
  const { 'Content-Type': _ofProblem, ...kept } = refusal.headers;
  return { ...refusal, status, headers: { ...kept, ...headers }, body: Buffer.from(body) };
}

/**
 * The response as its client will read it. The body is a copy, so that the record cannot be changed.
 * @param {Answer} answer
 * @param {number} maxOutputLength
 */
function contentOf({ head = '{}', body }, maxOutputLength) {
  /** @type {Record<string, string | string[]>} */
  const headers = {};
  for (const [name, value] of Object.entries(JSON.parse(head))) {
    const texts = [value].flat().filter((text) => text !== '' || !Array.isArray(value));
    if (texts.length > 0) headers[name.toLowerCase()] = texts.length > 1 ? texts : texts[0];
  }
  const bytes = body === undefined ? body : Buffer.from(body);
  const decode = syncDecoderOf(String(headers['content-encoding']).toLowerCase());
  if (!bytes || !decode) return { headers, body: bytes };
  delete headers['content-encoding'];
  delete headers['content-length'];
  try {
    return { headers, body: decode(bytes, { maxOutputLength }) };
  } catch {
    return { headers, body: undefined };
  }
}

/**
 * Whether a response is stored, if its handler did not say.
 * @param {Settings} settings
 * @param {Answer} answer
 */
function isStored({ storeResponse, storesByDefault, maxBodyBytes }, answer) {
  const { status } = answer;
  if (!storeResponse) return storesByDefault(status);
  try {
    const given = storeResponse(status, contentOf(answer, maxBodyBytes));
    if (typeof given === 'boolean') return given;
    if (!given) return isSuccess(status);
    if (typeof Object(given).then !== 'function') return true;
    Promise.resolve(given).catch(ignore);
    throw misuse('It must be synchronous');
  } catch (/** @type {any} */ error) {
    const message = '"storeResponse" threw, so the response is stored';
    warn('IDEMPOTENCY_STORE_RESPONSE_THREW', message, error?.stack);
    return true;
  }
}

module.exports = { isSkipped, isStored, problemIn, reshaped };
