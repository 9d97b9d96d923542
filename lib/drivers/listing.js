'use strict';

// Walks a store in bounded memory: its keys first, and then only the records that are wanted.

const { asUnreadable } = require('./contract');

/** @import { Held, Listing, Read, Timed } from './contract' */
/** @typedef {(call: Timed) => AsyncIterable<string[]> | Iterable<string[]>} KeyPages */

const PAGE_ROWS = 100;
/** For a store that gives every record whole, however large. */
const UNBATCHED_ROWS = 16;

/**
 * @param {(call: Timed & { after: string, limit: number }) => Promise<string[]>} scan Gives live keys in order.
 * @returns {KeyPages}
 */
const keysInOrder = (scan) =>
  async function* ({ timeoutMs }) {
    for (let after = ''; ;) {
      const keys = await scan({ after, limit: PAGE_ROWS, timeoutMs });
      if (keys.length === 0) return;
      after = keys[keys.length - 1];
      yield keys;
    }
  };

/**
 * A large record gets a page to itself.
 * @param {KeyPages} keyPages
 * @param {(call: Read) => Promise<Held | null>} read
 * @param {boolean} isBatched Whether `read` heeds `skipsLarge`.
 * @returns {Listing['pages']}
 */
const pagesOf = (keyPages, read, isBatched) =>
  async function* ({ timeoutMs, isWanted }) {
    /** @type {string[]} */
    const large = [];
    const rowsOf = async (/** @type {string} */ key, skipsLarge = true) => {
      const held = await read({ key, timeoutMs, skipsLarge }).catch((error) =>
        error?.code === 'SKIPPED' ? void large.push(key) : asUnreadable(error),
      );
      return held ? [{ key, ...held }] : [];
    };
    for await (const page of keyPages({ timeoutMs })) {
      const keys = page.filter(isWanted);
      do {
        const some = keys.splice(0, isBatched ? PAGE_ROWS : UNBATCHED_ROWS);
        yield (await Promise.all(some.map((key) => rowsOf(key)))).flat();
        for (const key of large.splice(0)) yield await rowsOf(key, false);
      } while (keys.length > 0);
    }
  };

module.exports = { PAGE_ROWS, keysInOrder, pagesOf };
