'use strict';

// Walks a store in bounded memory: its keys first, and then only the records that are wanted.

const { asUnreadable } = require('./contract');

/** @import { Held, Listing, Read, Timed, Walk } from './contract' */
/** @typedef {(walk: Walk) => AsyncIterable<string[]> | Iterable<string[]>} KeyPages */

const PAGE_ROWS = 100;
const RESERVATION_ROWS = 1000;
/** For a store that gives every record whole, however large. */
const UNBATCHED_ROWS = 16;

/**
 * Asks for live keys in order. With a `window`, the store looks at that many rows, and gives the keys
 * of their reservations and of the last row. No index finds those, and so no call takes long.
 * @typedef {Timed & { after: string, limit: number, window?: number }} Scan
 */

/**
 * @param {(call: Scan) => Promise<string[]>} scan
 * @param {(timeoutMs: number) => number} windowFor
 * @returns {KeyPages}
 */
const keysInOrder = (scan, windowFor) =>
  async function* ({ timeoutMs, onlyReservations }) {
    const size = onlyReservations
      ? { limit: RESERVATION_ROWS, window: windowFor(timeoutMs) }
      : { limit: PAGE_ROWS };
    for (let after = ''; ;) {
      const keys = await scan({ after, timeoutMs, ...size });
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
  async function* (walk) {
    const { timeoutMs, isWanted } = walk;
    /** @type {string[]} */
    const large = [];
    const rowsOf = async (/** @type {string} */ key, skipsLarge = true) => {
      const held = await read({ key, timeoutMs, skipsLarge }).catch((error) =>
        error?.code === 'SKIPPED' ? void large.push(key) : asUnreadable(error),
      );
      return held ? [{ key, ...held }] : [];
    };
    for await (const page of keyPages(walk)) {
      const keys = page.filter(isWanted);
      do {
        const some = keys.splice(0, isBatched ? PAGE_ROWS : UNBATCHED_ROWS);
        yield (await Promise.all(some.map((key) => rowsOf(key)))).flat();
        for (const key of large.splice(0)) yield await rowsOf(key, false);
      } while (keys.length > 0);
    }
  };

module.exports = { PAGE_ROWS, RESERVATION_ROWS, keysInOrder, pagesOf };
