'use strict';

const native = require('../base/native');
const { isUnreadable } = require('../base/format');
const { asUnreadable } = require('../drivers/contract');
const { PAGE_ROWS } = require('../drivers/listing');

/** @import { ResealResult } from '../../index' */
/** @import { Op, Replace, Row } from '../drivers/contract' */
/** @import { Format, Sealer } from '../base/format' */
/** @import { Engine } from './engine' */

/** @type {ResealResult} */
const UNSUPPORTED = { migrated: 0, skipped: 0, reason: 'store-does-not-support-reseal' };
/** @type {ResealResult} */
const NO_SECRET = { migrated: 0, skipped: 0, reason: 'no-secret' };

/**
 * The write that brings a row to the current form. It names the record that it replaces, so it
 * cannot undo a newer one.
 * @param {Format} format
 * @param {Row} row
 * @returns {Replace | undefined}
 */
function replacement(format, { key, record }) {
  try {
    const to = native.reseal(format, key, record);
    return to === null ? undefined : { key, from: record, to };
  } catch (error) {
    if (!isUnreadable(error)) throw error;
    return undefined;
  }
}

/**
 * @param {ResealResult} result
 * @param {unknown[]} replaced
 */
function count(result, replaced) {
  for (const done of replaced) result[done ? 'migrated' : 'skipped']++;
}

/** @param {Engine} engine */
async function reseal({ backend, records }) {
  const [{ format }, { timeoutMs }] = [records, backend];
  const replace = backend.driver.listing?.replace;
  if (!replace) return { ...UNSUPPORTED };
  if (!records.hasSecret) return { ...NO_SECRET };
  /** @type {ResealResult} */
  const result = { migrated: 0, skipped: 0, reason: null };
  for await (const rows of backend.pages()) {
    const calls = rows.map((row) => replacement(format, row));
    const replacing = calls.map((call) => call && replace({ ...call, timeoutMs }));
    count(result, await backend.inTime(Promise.all(replacing)));
  }
  return result;
}

/**
 * The same, for a store that answers at once.
 * @param {Sealer} sealer
 * @param {(op: Op, args: object) => any} sendNow
 */
function resealNow({ format, hasSecret }, sendNow) {
  if (!hasSecret) return { ...NO_SECRET };
  /** @type {ResealResult} */
  const result = { migrated: 0, skipped: 0, reason: null };
  /** @param {string} key */
  const read = (key) => {
    try {
      return sendNow('read', { key });
    } catch (error) {
      return asUnreadable(error);
    }
  };
  for (let keys = ['']; keys.length > 0;) {
    keys = sendNow('scan', { after: keys.at(-1), limit: PAGE_ROWS });
    for (const key of keys) {
      const call = replacement(format, { key, record: '', ...read(key) });
      count(result, [call && sendNow('replace', call)]);
    }
  }
  return result;
}

module.exports = { UNSUPPORTED, reseal, resealNow };
