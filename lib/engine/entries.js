'use strict';

// What an operator is shown of a record.

const native = require('../base/native');
const { PLAIN, isUnreadable } = require('../base/format');

/** @import { Entry } from '../../index' */
/** @import { Held } from '../drivers/contract' */
/** @import { Names } from './engine' */
/** @import { Records } from './records' */

/**
 * A row, with its scope and key if they are known.
 * @typedef {{ id: string, names?: Names, ttlMs?: number }} Target
 */

const SEPARATOR = '::';
const isHash = (/** @type {string} */ id) => id.length === 128 && /^[0-9a-f]+$/.test(id);

/**
 * The scope and key that a row's key spells, unless it is a hash.
 * @param {Records} records
 * @param {string} id
 * @returns {Target}
 */
function targetOfId(records, id) {
  if (isHash(id)) return { id };
  const at = id.indexOf(SEPARATOR);
  try {
    const [scope, name] = at < 0 ? [''] : id.slice(0, at).split('/').map(decodeURIComponent);
    const names = { scope, name, key: at < 0 ? id : id.slice(at + SEPARATOR.length) };
    return records.rowKeyOf(names) === id ? { id, names } : { id };
  } catch {
    // Something else wrote this row.
    return { id };
  }
}

/**
 * A quick test of a row's key, which every row of `scope` passes.
 * @param {string} scope
 * @returns {(id: string) => boolean}
 */
function mayBeOfScope(scope) {
  const prefix = native.rowKey(PLAIN, scope, 'k').slice(0, -1);
  const wrapped = `${prefix.slice(0, -SEPARATOR.length)}/`;
  return (id) =>
    id.startsWith(prefix) ||
    id.startsWith(wrapped) ||
    isHash(id) ||
    (scope === '' && !id.includes(SEPARATOR));
}

/**
 * @param {Records} records
 * @param {Target} target
 * @param {Held} held
 * @returns {{ entry: Entry, scopeHash?: string }}
 */
function describe(records, { id, names }, { state, record, remainingMs = -1 }) {
  const now = records.clock.date();
  const entry = /** @type {Entry} */ ({ id, state });
  if (remainingMs >= 0) entry.expiresAt = new Date(now + remainingMs);
  // What a hash hides stays hidden, however the record was named.
  if (names && !isHash(id)) Object.assign(entry, { key: names.key, scope: names.scope });
  if (names?.name) entry.name = names.name;
  let json;
  try {
    json = records.open(names, id, (key) => native.describe(records.format, key, record, now));
  } catch (error) {
    if (!isUnreadable(error)) throw error;
    return { entry: { ...entry, state: 'unreadable' } };
  }
  const [ownState, status, startedAt, route, metadata, scopeHash, name] = JSON.parse(json);
  if (ownState) entry.state = ownState;
  if (status) entry.status = status;
  if (startedAt) entry.startedAt = new Date(startedAt);
  if (route) entry.request = route;
  if (name) entry.name = decodeURIComponent(name);
  if (metadata) entry.metadata = JSON.parse(metadata);
  return { entry, scopeHash: scopeHash || undefined };
}

module.exports = { SEPARATOR, describe, isHash, mayBeOfScope, targetOfId };
