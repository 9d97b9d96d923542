'use strict';

// A record holds what the handler did to the headers, not the headers themselves. So what earlier
// middleware set for the first request, such as its id or its CORS origin, never reaches a retry.

const native = require('../base/native');

/** @import { OutgoingHttpHeader, OutgoingHttpHeaders } from 'node:http' */
/** @import { HttpResponse } from './decision' */
/** @typedef {NonNullable<import('../../native/binding').Finding['form']>} Form See `src/headers.rs`. */

/**
 * The headers of a response, under the names of Node's methods.
 * @typedef {object} HeaderStore
 * @property {(name: string) => OutgoingHttpHeader | undefined} getHeader
 * @property {(name: string, value: OutgoingHttpHeader) => unknown} setHeader
 * @property {(name: string) => unknown} removeHeader
 */

const EXPOSE = 'Access-Control-Expose-Headers';
/** These describe the bytes, so they are stored with them, whoever set them. */
const LABELS = ['content-type', 'content-language'];
/** What a timeout or an error page sets, and a handler rarely does before it answers. */
const OF_A_TIMEOUT = /^(content-(?!language|disposition)|etag$|retry-after$|x-content-type-)/;

/**
 * What a handler added to a value of earlier middleware, or undefined if it replaced that value.
 * @param {OutgoingHttpHeader} value
 * @param {OutgoingHttpHeader} earlier
 */
function additionTo(value, earlier) {
  const [whole, start] = [value, earlier].map((it) => [it].flat().join(', '));
  return whole.startsWith(`${start}, `) ? whole.slice(start.length + 2) : undefined;
}

/**
 * What the handler did to the headers. A removal is `[]`, and text appended to an earlier value is
 * `['', text]`.
 * @param {OutgoingHttpHeaders} headers
 * @param {OutgoingHttpHeaders} before
 */
function changedSince(headers, before) {
  /** @type {OutgoingHttpHeaders} */
  const changes = {};
  for (const name in before) if (headers[name] === undefined) changes[name] = [];
  for (const name in headers) {
    const [value = '', earlier] = [headers[name], before[name]];
    if (earlier !== undefined && String(earlier) === String(value)) continue;
    const addition = earlier === undefined ? undefined : additionTo(value, earlier);
    changes[name] = addition ? ['', addition] : Array.isArray(value) ? value : String(value);
  }
  return changes;
}

/**
 * The same, as a record holds it.
 * @type {typeof changedSince}
 */
function changesToStore(headers, before) {
  const changes = changedSince(headers, before);
  for (const name of LABELS) {
    if (headers[name] !== undefined) changes[name] = String(headers[name]);
  }
  return changes;
}

/**
 * What is left of the changes to a response that a timeout has sent, for the handler's late answer.
 * @param {OutgoingHttpHeaders} changes
 * @returns {OutgoingHttpHeaders}
 */
const withoutTimeoutHeaders = (changes) =>
  Object.fromEntries(
    Object.entries(changes).filter(([name, it]) => !OF_A_TIMEOUT.test(name) && String(it) !== ''),
  );

/**
 * Makes the same changes to the headers of a retry, or sets those of a refusal.
 * @param {HeaderStore} target
 * @param {HttpResponse} response
 * @param {boolean} [mayAllowOrigin] Whether an origin may yet be allowed, out of the host's sight.
 */
function applyHeaders(target, { headers, exposed = [] }, mayAllowOrigin = false) {
  // Earlier middleware has labelled the response by what this request asked for.
  target.removeHeader('content-language');
  for (const [name, value] of Object.entries(headers)) {
    if (!Array.isArray(value) || value[0]) target.setHeader(name, value);
    else if (value.length === 0) target.removeHeader(name);
    else append(target, name, value.slice(1));
  }
  if (!mayAllowOrigin && target.getHeader('access-control-allow-origin') === undefined) return;
  const listed = String(target.getHeader(EXPOSE))
    .toLowerCase()
    .split(/\s*,\s*/);
  const missing = exposed.filter((name) => !listed.includes(name.toLowerCase()));
  if (missing.length > 0) append(target, EXPOSE, [missing.join(', ')]);
}

/** @type {(target: HeaderStore, name: string, texts: string[]) => void} */
function append(target, name, texts) {
  const values = [target.getHeader(name) ?? [], texts].flat().map(String);
  target.setHeader(name, values.length === 1 ? values[0] : values);
}

/**
 * Lists are copied, since they can be changed in place.
 * @param {{ getHeaders(): Record<string, OutgoingHttpHeaders[string]> }} source
 * @returns {OutgoingHttpHeaders}
 */
function snapshot(source) {
  const headers = source.getHeaders();
  for (const name in headers) {
    const value = headers[name];
    if (Array.isArray(value)) headers[name] = value.map(String);
  }
  return headers;
}

const isJsonType = (/** @type {unknown} */ type) => /^[^;]*[/+]json\s*(;|$)/i.test(String(type));

/** @type {(changes: object, form?: Form) => string} The head of a record. */
const headOf = (changes, form) =>
  form ? native.withForm(JSON.stringify(changes), form) : JSON.stringify(changes);

/** @type {(response: HttpResponse, contentType: unknown) => Form | 'json'} */
const formOf = ({ form, headers }, contentType) =>
  form ?? (isJsonType(contentType) && !headers['content-encoding'] ? 'json' : 'bytes');

module.exports = {
  applyHeaders,
  changedSince,
  changesToStore,
  formOf,
  headOf,
  isJsonType,
  snapshot,
  withoutTimeoutHeaders,
};
