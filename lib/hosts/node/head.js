'use strict';

/** @import { OutgoingHttpHeader, OutgoingHttpHeaders, ServerResponse } from 'node:http' */

/**
 * The headers so far. Lists are copied, since they can be changed in place.
 * @param {ServerResponse} res
 */
function snapshot(res) {
  const headers = res.getHeaders();
  for (const name in headers) {
    const value = headers[name];
    if (Array.isArray(value)) headers[name] = value.map(String);
  }
  return headers;
}

/**
 * Adds the headers given to `writeHead`, in any of the three shapes that Node takes.
 * @param {OutgoingHttpHeaders} headers
 * @param {any} given
 */
function addGiven(headers, given) {
  /** @type {any[]} */
  const list = Array.isArray(given) && !Array.isArray(given[0]) ? given : pairsOf(given).flat();
  const seen = new Set();
  for (let at = 0; at < list.length; at += 2) {
    const name = String(list[at]).toLowerCase();
    const values = [seen.has(name) ? headers[name] : [], list[at + 1]].flat().map(String);
    headers[name] = values.length === 1 ? values[0] : values;
    seen.add(name);
  }
}

const pairsOf = (/** @type {any} */ given) =>
  Array.isArray(given) ? given : Object.entries(given);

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
 * What the handler did to the headers, as JSON. A removal is `[]`, and an addition `['', text]`,
 * so that the values of earlier middleware stay with their own request.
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
  return JSON.stringify(changes);
}

/**
 * Does the same to the headers of a retry.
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

module.exports = { addGiven, applyChanges, changedSince, snapshot };
