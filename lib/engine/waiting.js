'use strict';

const { performance } = require('node:perf_hooks');
const { clearTimeout, setTimeout } = require('node:timers');

/** @import { Found } from './backend' */
/** @import { Claim } from './claim' */

const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 250;

/**
 * Shared by every store, since two may be on one backend. A needless wake costs one look.
 * @type {Map<string, Set<Claim>>}
 */
const waiting = new Map();

const nameOf = (/** @type {Claim} */ claim) => `${claim.scope}\0${claim.key}`;

/** @param {Found} found */
const isInFlight = (found) => typeof found === 'object' && found.verdict === 'in_flight';

/**
 * Wakes the duplicates in this process that wait for `claim`.
 * @param {Claim} claim
 */
function wakeDuplicates(claim) {
  if (waiting.size > 0) waiting.get(nameOf(claim))?.forEach((duplicate) => duplicate.wake?.());
}

/**
 * Looks at a key until it is no longer in flight, `waitMs` has passed, or the caller has left.
 * @param {Claim} claim
 * @param {number} waitMs
 * @param {() => Found | Promise<Found>} look
 */
async function lookUntilFree(claim, waitMs, look) {
  const name = nameOf(claim);
  const duplicates = waiting.get(name) ?? new Set();
  waiting.set(name, duplicates.add(claim));
  const giveUpAt = performance.now() + waitMs;
  /** @type {NodeJS.Timeout | undefined} */
  let timer;
  try {
    for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 2, LONGEST_PAUSE_MS)) {
      // Made before looking, so that a wake during the look is not missed.
      const woken = new Promise((resolve) => (claim.wake = () => resolve(true)));
      const found = await look();
      const leftMs = giveUpAt - performance.now();
      if (!isInFlight(found) || leftMs <= 0) return found;
      timer = setTimeout(() => claim.wake?.(), Math.ceil(Math.min(pauseMs, leftMs)));
      await woken;
      clearTimeout(timer);
      if (claim.isUnwanted) return found;
    }
  } finally {
    duplicates.delete(claim);
    if (duplicates.size === 0) waiting.delete(name);
  }
}

module.exports = { isInFlight, lookUntilFree, wakeDuplicates };
