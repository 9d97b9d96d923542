'use strict';

// Stores that the user wrote hold plain objects. These convert between them and stored records.

const { isUint8Array } = require('node:util').types;
const native = require('./native');

/** @import { ResultMetadata, StoredResponse } from '../../index' */

/**
 * A record as a custom adapter holds it.
 * @param {string} record
 * @returns {{ value: unknown, metadata?: ResultMetadata }}
 */
const toEntry = (record) => JSON.parse(native.toEntry(record));

/** @param {{ value?: unknown, metadata?: unknown }} entry */
const fromEntry = ({ value, metadata }) => native.fromEntry(JSON.stringify({ value, metadata }));

/**
 * A record as a `get`/`set`/`delete` store holds it.
 * @param {string} record
 * @returns {StoredResponse}
 */
const toKeyValue = (record) => JSON.parse(native.toKeyValue(record));

/** @param {any} response `{ fingerprint, statusCode, headers, body }` */
function fromKeyValue(response) {
  const { body } = response;
  const text = isUint8Array(body) ? Buffer.from(body).toString('base64') : body;
  return native.fromKeyValue(JSON.stringify({ ...response, body: text }));
}

module.exports = { fromEntry, fromKeyValue, toEntry, toKeyValue };
