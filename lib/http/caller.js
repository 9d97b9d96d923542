'use strict';

// Who sent a request. With no scope, this alone keeps one user's answer from another.

const { describe } = require('../base/describe');

/** @import { HttpRequest } from './decision' */

/**
 * What authentication middleware has left on a request.
 * @typedef {{ user?: any, auth?: any, apiKey?: any }} Credentials
 */

/** @param {HttpRequest} request */
function hasCredentials({ holders, header }) {
  const { user, auth, apiKey } = /** @type {Credentials} */ (holders()[0]);
  return Boolean(user || auth || apiKey || header('authorization') || header('x-api-key'));
}

/**
 * The caller's id as text, or '' if there is none. `42` and `'42'` are one caller.
 * @param {HttpRequest} request
 */
function callerOf({ holders }) {
  const { user, auth, apiKey } = /** @type {Credentials} */ (holders()[0]);
  if (!user && !auth && !apiKey) return '';
  const ids = [user?.id, user?.sub, user?.userId, auth?.sub, auth?.payload?.sub, apiKey?.ownerId];
  const id = ids.find((it) => (it ?? '') !== '' && typeof it !== 'function');
  if (id === undefined) return '';
  // An object, such as a database's id type, is its JSON if that is text, and else its members.
  const value = typeof id.toJSON === 'function' ? id.toJSON() : id;
  return describe(typeof value === 'object' ? id : String(value), String);
}

module.exports = { callerOf, hasCredentials };
