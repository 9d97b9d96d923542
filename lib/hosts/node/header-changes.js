'use strict';

// A record holds what the handler did to the headers, not the headers themselves. So what earlier
// middleware set for the first request, such as its id or its CORS origin, never reaches a retry.

/** @import { OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http' */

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
 * Makes the same changes to the headers of a retry.
 * @param {ServerResponse} res
 * @param {Record<string, OutgoingHttpHeader>} changes
 */
function applyChanges(res, changes) {
  for (const [name, value] of Object.entries(changes)) {
    if (!Array.isArray(value) || value[0]) res.setHeader(name, value);
    else if (value.length === 0) res.removeHeader(name);
    else res.appendHeader(name, value.slice(1));
  }
}

module.exports = { applyChanges, changedSince };
