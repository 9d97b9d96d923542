'use strict';

// How a handler's `res.json` and `res.send` would make a response, for `saveIn` to store the same.

/** @import { ServerResponse } from 'node:http' */
/** @import { Route } from '../../http/saved-answer' */
/** @import { Head } from './head' */

const CHARSET = /;\s*charset\s*=\s*("[^"]*"|[^;]*)/i;

/** @param {string} char */
const escaped = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`;

/**
 * Whether something has wrapped Express's `json` or `send`: on this response, on the app's, or on
 * the prototype that has `sendFile`, where Express's own two go by their names.
 * @param {any} res
 */
function hasFilter(res) {
  for (let owner = res; owner && res.app; owner = Object.getPrototypeOf(owner)) {
    const isBase = owner !== res && Object.hasOwn(owner, 'sendFile');
    if (isBase) return owner.json.name !== 'json' || owner.send.name !== 'send';
    if (Object.hasOwn(owner, 'json') || Object.hasOwn(owner, 'send')) return true;
  }
  return false;
}

/**
 * @param {ServerResponse & { app?: { get(name: string): any } }} res
 * @param {Head} head
 * @param {boolean} isFiltered Whether the host knows of a filter already.
 * @returns {Route}
 */
const routeOf = (res, head, isFiltered) => ({
  status: res.statusCode,
  isFiltered: () => isFiltered || hasFilter(res),
  headersWith: (given) => head.changesWith(given),
  toJson(value) {
    const { app } = res;
    const json = JSON.stringify(value, app?.get('json replacer'), app?.get('json spaces'));
    return app?.get('json escape') ? json?.replace(/[<>&]/g, escaped) : json;
  },
  typeOfText: (type) => (res.app ? `${type.replace(CHARSET, '')}; charset=utf-8` : type),
});

module.exports = { routeOf };
