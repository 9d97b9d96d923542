'use strict';

const { isDeepStrictEqual } = require('node:util');

/** @import { Events } from '../base/events' */

/**
 * A guard's options, with every default filled in.
 * @typedef {object} Settings
 * @property {string[]} stated The names of the options that the app gave, with `store`.
 * @property {object} store
 * @property {string} header In lower case.
 * @property {((subject: any) => unknown) | undefined} key Gives the key, in place of the header.
 * @property {boolean} required
 * @property {(method: string) => boolean} covers
 * @property {((subject: any) => unknown) | false | undefined} scope
 * @property {((subject: any) => unknown) | undefined} metadata
 * @property {boolean} fingerprint
 * @property {((subject: any) => unknown) | undefined} bodyFingerprint
 * @property {boolean} readsBody Whether to read a body that no parser has.
 * @property {number} maxRequestBytes The limit for reading, and for inflating.
 * @property {(method: string) => boolean} expectsBody
 * @property {boolean} toleratesUnseenBody
 * @property {(status: number) => boolean} storeResponse
 * @property {number} maxBodyBytes
 * @property {number} ttlMs
 * @property {number} waitMs
 * @property {string | false} replayHeader
 * @property {string} problemBaseUrl
 * @property {Events} events
 * @property {unknown} [onEvent]
 * @property {unknown} [secret]
 * @property {boolean} [requireSealed]
 */

/** @type {Record<string, keyof Settings | undefined>} Options whose setting has another name. */
const SETTING_OF = {
  scopeFn: 'scope',
  headerName: 'header',
  requireIdempotencyKey: 'required',
  bodyFingerprintFallback: 'toleratesUnseenBody',
};

/**
 * The options of a later guard that have no effect on a request that an earlier one handles.
 * @param {Settings} earlier
 * @param {Settings} later
 */
function overruledOptions(earlier, later) {
  return later.stated.filter((option) => {
    const name = SETTING_OF[option] ?? /** @type {keyof Settings} */ (option);
    // The later guard still meets the methods and keyless requests that the earlier one lets by.
    if (option === 'methods' || (name === 'required' && later.required)) return false;
    if (name === 'store') return earlier.store !== later.store;
    return !isDeepStrictEqual(earlier[name], later[name]);
  });
}

module.exports = { overruledOptions };
