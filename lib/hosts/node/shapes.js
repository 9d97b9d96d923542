'use strict';

// Express swaps the prototypes of each request and response. An older V8 then builds a new hidden
// class for every property that anyone adds, and no inline cache ever hits. It is far quicker with
// the same objects as hash tables, and deleting a property is what turns them into those.

/** @import { IncomingMessage, ServerResponse } from 'node:http' */

/** From version 13, in Node 24, V8 shares those classes, and hash tables are the slower way. */
const REBUILDS_CLASSES = parseInt(process.versions.v8) < 13;

/**
 * @param {object} target
 * @param {string} name Any property of its own. It is put back as it was.
 */
function makeHashTable(target, name) {
  const descriptor = Object.getOwnPropertyDescriptor(target, name);
  if (!descriptor?.configurable) return;
  Reflect.deleteProperty(target, name);
  Reflect.defineProperty(target, name, descriptor);
}

/**
 * Makes it cheap to wrap an Express request's methods. Nothing but the order of keys changes.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 */
function prepareForWrapping(req, res) {
  const isSwapped = REBUILDS_CLASSES && Object.getPrototypeOf(res) !== res.constructor.prototype;
  if (!isSwapped) return;
  makeHashTable(req, 'httpVersionMinor');
  makeHashTable(res, 'sendDate');
}

module.exports = { prepareForWrapping };
