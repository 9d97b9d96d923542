'use strict';

const { markOf } = require('../contract');

/** @import { Fate, Owner, Saving } from '../contract' */
/** @import { Table } from './table' */

/**
 * @param {Table} table
 * @param {Owner} owner
 * @param {Saving[]} saves
 * @returns {Promise<Fate>}
 */
async function fateOf(table, owner, saves) {
  let row = await table.owner(owner);
  // An open transaction's save does not show yet, but its lock does.
  if (row?.token === owner.token) {
    row = await table.unlocked(owner);
    if (!row) return 'open';
  }
  if (row?.token === owner.token) return 'unsaved';
  return saves.find((save) => markOf(save) === row?.token) ?? 'gone';
}

module.exports = { fateOf };
