'use strict';

const { isDeepStrictEqual } = require('node:util');

/** @import { Events } from '../base/events' */
/** @import { HttpRequest } from './decision' */

/**
 * A guard's options, with every default filled in.
 * @typedef {object} Settings
 * @property {string[]} stated The names of the options that the app gave, with `store`.
 * @property {object} store
 * @property {string} header In lower case.
 * @property {string} spelling That header as the app wrote it.
 * @property {((subject: any) => unknown) | undefined} key Gives the key, in place of the header.
 * @property {boolean} required
 * @property {(method: string) => boolean} covers
 * @property {boolean} coversItsRoute Whether, put on one route, it guards that whatever its method.
 * @property {((subject: any) => unknown) | false | undefined} scope
 * @property {((subject: any) => unknown) | undefined} metadata
 * @property {boolean} fingerprint
 * @property {((subject: any) => unknown) | undefined} bodyFingerprint
 * @property {boolean} readsBody Whether to read a body that no parser has.
 * @property {number} maxRequestBytes The limit for reading, and for inflating.
 * @property {(method: string) => boolean} expectsBody
 * @property {boolean} toleratesUnseenBody
 * @property {((subject: any) => unknown) | undefined} skip
 * @property {((problem: any, subject: any) => unknown) | undefined} onRefusal
 * @property {((status: number, content: any) => unknown) | undefined} storeResponse
 * @property {(status: number) => boolean} storesByDefault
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
 * Whether a guard is to handle a request. On a route of its own it is never idle, so `methods` only
 * chooses among those that the route serves. A preflight always passes a route that serves them all.
 * @param {Settings} settings
 * @param {Pick<HttpRequest, 'method' | 'routeMethods'>} request
 */
function covers(settings, { method, routeMethods }) {
  if (settings.covers(method)) return true;
  const served = settings.coversItsRoute ? routeMethods?.() : undefined;
  if (!served) return false;
  const isNarrowed = settings.stated.includes('methods') || method === 'OPTIONS';
  return !(isNarrowed && served.some(settings.covers));
}

/**
 * Why a later guard cannot leave a request to an earlier one, if it cannot.
 * @param {Settings} earlier
 * @param {Settings} later
 * @param {{ scope: boolean, key: boolean }} differs What the later one gives, and the earlier did not.
 */
function conflictBetween(earlier, later, differs) {
  const option =
    earlier.store !== later.store ? 'store' : differs.scope ? 'scope' : differs.key && 'key';
  if (!option) return undefined;
  return (
    `This request meets two idempotency guards, and the second has another ${option}. Mount the ` +
    "route's own guard before the app-wide one, or give them the same store, scope and key"
  );
}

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
    if (name === 'store' || name === 'ttlMs' || (name === 'scope' && later.scope)) return false;
    return !isDeepStrictEqual(earlier[name], later[name]);
  });
}

module.exports = { conflictBetween, covers, overruledOptions };
