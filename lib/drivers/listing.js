'use strict';

// The two ways to walk a store in bounded pages.

/** @import { Held, Keyed, Listing, Row, Timed } from './contract' */

const PAGE_ROWS = 100;
const PAGE_BYTES = 4 << 20;

/**
 * Pages grow only while their records are small, or one would hold up live traffic.
 * @param {number} limit Of the last page.
 * @param {Row[]} rows
 */
function nextLimit(limit, rows) {
  const largest = Math.max(1, ...rows.map(({ record }) => record.length));
  return Math.min(limit * 4, PAGE_ROWS, Math.ceil(PAGE_BYTES / largest));
}

/**
 * For a store that can give its rows in the order of their keys.
 * @param {(call: Timed & { after: string, limit: number }) => Promise<Row[]>} scan
 * @returns {Listing['pages']}
 */
const pagesByScan = (scan) =>
  async function* ({ timeoutMs, isWanted }) {
    for (let [after, limit] = ['', 1]; ;) {
      const rows = await scan({ after, limit, timeoutMs });
      if (rows.length === 0) return;
      yield rows.filter(({ key }) => isWanted(key));
      after = rows[rows.length - 1].key;
      limit = nextLimit(limit, rows);
    }
  };

/**
 * For a store that gives only its keys, some at a time.
 * @param {() => AsyncIterable<string[]> | Iterable<string[]>} keyPages
 * @param {(call: Keyed) => Promise<Held | null | undefined>} read
 * @returns {Listing['pages']}
 */
const pagesByRead = (keyPages, read) =>
  async function* ({ timeoutMs, isWanted }) {
    const rowOf = async (/** @type {string} */ key) => {
      const held = await read({ key, timeoutMs });
      return held ? [{ key, ...held }] : [];
    };
    let limit = 1;
    for await (const page of keyPages()) {
      const keys = page.filter(isWanted);
      do {
        const rows = (await Promise.all(keys.splice(0, limit).map(rowOf))).flat();
        yield rows;
        if (rows.length > 0) limit = nextLimit(limit, rows);
      } while (keys.length > 0);
    }
  };

module.exports = { PAGE_ROWS, pagesByRead, pagesByScan };
