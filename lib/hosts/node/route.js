'use strict';

// How a handler's `res.json` and `res.send` would make a response, for `saveIn` to store the same.

/** @import { ServerResponse } from 'node:http' */
/** @import { Route } from '../../http/saved-answer' */
/** @import { Head } from './head' */

const CHARSET = /;\s*charset\s*=\s*("[^"]*"|[^;]*)/i;

/** @param {string} char */
const escaped = (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`;

/**
 * @param {ServerResponse & { app?: { get(name: string): any } }} res
 * @param {Head} head
 * @returns {Route}
 */
const routeOf = (res, head) => ({
  headersWith: (given) => head.changesWith(given),
  toJson(value) {
    const { app } = res;
    const json = JSON.stringify(value, app?.get('json replacer'), app?.get('json spaces'));
    return app?.get('json escape') ? json?.replace(/[<>&]/g, escaped) : json;
  },
  typeOfText: (type) => (res.app ? `${type.replace(CHARSET, '')}; charset=utf-8` : type),
});

module.exports = { routeOf };
