'use strict';

const { is, rule } = require('../../base/options');

/** @import { SqliteTableOptions } from '../../../index' */
/** @import { Layout } from '../../base/format' */

/** The options that both SQLite forms take. */
const TABLE_RULES = {
  tableName: rule(
    'an SQL identifier',
    (value) => typeof value === 'string' && /^[A-Za-z_]\w{0,62}$/.test(value),
  ),
  init: is.boolean,
  hashKeys: is.boolean,
  seal: is.boolean,
  aad: is.boolean,
  fingerprintSeal: is.boolean,
  secret: is.secret,
  requireSealed: is.boolean,
  onEvent: is.function,
};

/** @param {SqliteTableOptions} options */
function describeTable(options) {
  const { tableName = 'blamejs_idempotency_keys', init = true, hashKeys = true } = options;
  const { secret, seal, aad, fingerprintSeal, requireSealed } = options;
  /** @type {Layout} */
  const layout = {
    // SQLite takes names in any letter case, so a seal must too.
    table: tableName.toLowerCase(),
    naming: hashKeys ? 'hashed' : 'bare',
    secret,
    seal,
    aad,
    fingerprintSeal,
    requireSealed,
  };
  return { layout, table: JSON.stringify({ name: tableName, init, hashKeys }) };
}

module.exports = { TABLE_RULES, describeTable };
