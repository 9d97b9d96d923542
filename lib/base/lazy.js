'use strict';

/**
 * Puts off a `require` until its first use. Use it only for what an app calls as it sets up: in the
 * middle of a request the files may be out of reach, or those of a newer deploy.
 * @template T
 * @param {() => T} load
 * @returns {() => T}
 */
function lazy(load) {
  // Jest can swap its module registry before then, which would make a second copy of shared state.
  let loaded = process.env.JEST_WORKER_ID ? load() : undefined;
  return () => (loaded ??= load());
}

module.exports = { lazy };
