'use strict';

// Outer middleware and hooks treat a body by its JavaScript type, so a replay must reach them in the
// type that the first response had. A record says which by the removal of a header that no response
// has, so that a host or a release that does not look for the mark does nothing with it.

/** @import { HttpResponse } from './decision' */
/**
 * `none` is a body that the framework made up, and `raw` one that was written past the framework.
 * JSON has no mark.
 * @typedef {'text' | 'bytes' | 'stream' | 'none' | 'raw'} Form
 */

/** @type {Form[]} */
const FORMS = ['text', 'bytes', 'stream', 'none', 'raw'];

const markOf = (/** @type {Form} */ form) => `oncekey-as-${form}`;

const isJsonType = (/** @type {unknown} */ type) => /^[^;]*[/+]json\s*(;|$)/i.test(String(type));

/**
 * The head of a record.
 * @param {object} changes What the handler did to the headers.
 * @param {Form} [form]
 */
const headOf = (changes, form) =>
  JSON.stringify(form ? { ...changes, [markOf(form)]: [] } : changes);

/**
 * @param {HttpResponse} response
 * @param {unknown} [contentType] The one that it is sent under.
 * @returns {Form | 'json'}
 */
function formOf({ headers }, contentType) {
  const marked = FORMS.find((form) => markOf(form) in headers);
  if (marked) return marked;
  return isJsonType(contentType) && !headers['content-encoding'] ? 'json' : 'bytes';
}

module.exports = { formOf, headOf, isJsonType };
