'use strict';

const { shortLived } = require('../../base/short-lived');
const { isChunk } = require('../body');

/** @import { ServerResponse } from 'node:http' */

const hasBytes = (/** @type {any} */ chunk) => isChunk(chunk) && chunk.length > 0;

/**
 * Calls `onEarlyEnd` if the handler ends the response with nothing more written. Middleware between
 * it and the guard hides that: a buffer is sent with the end, and a compressor adds its checksum. So
 * these wrappers go on top of all others, once the client has left.
 * @param {ServerResponse} res
 * @param {() => void} onEarlyEnd
 */
function watchForEarlyEnd(res, onEarlyEnd) {
  const { write, end } = res;
  let isKnown = false;
  res.write = shortLived((/** @type {any[]} */ ...args) => {
    isKnown ||= hasBytes(args[0]);
    return Reflect.apply(write, res, args);
  });
  res.end = shortLived((/** @type {any[]} */ ...args) => {
    if (!isKnown && !hasBytes(args[0])) onEarlyEnd();
    isKnown = true;
    return Reflect.apply(end, res, args);
  });
}

module.exports = { watchForEarlyEnd };
