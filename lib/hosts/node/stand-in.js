'use strict';

const { OutgoingMessage } = require('node:http');
const { shortLived } = require('../../base/short-lived');
const { applyWriteHead } = require('./head');

/** @import { OutgoingHttpHeaders, ServerResponse } from 'node:http' */

const HEADER_METHODS = /** @type {const} */ ([
  'appendHeader',
  'getHeader',
  'getHeaderNames',
  'getHeaders',
  'hasHeader',
  'removeHeader',
  'setHeader',
]);

/**
 * A response with a head of its own, for a handler whose real one a timeout has sent. The
 * framework's methods work on it as usual, and nothing reaches the client.
 * @param {ServerResponse} res
 * @param {number} status
 * @param {OutgoingHttpHeaders} headers
 * @returns {ServerResponse}
 */
function standInFor(res, status, headers) {
  const head = new OutgoingMessage();
  for (const [name, value = ''] of Object.entries(headers)) head.setHeader(name, value);
  const standIn = Object.create(res);
  /** @type {Record<string, unknown>} */
  const members = {
    statusCode: status,
    statusMessage: undefined,
    headersSent: false,
    writeHead: (/** @type {any[]} */ ...args) => (applyWriteHead(standIn, args), standIn),
    flushHeaders() {},
  };
  for (const name of HEADER_METHODS) {
    members[name] = shortLived((/** @type {any[]} */ ...args) => {
      const result = Reflect.apply(head[name], head, args);
      return result === head ? standIn : result;
    });
  }
  for (const [name, value] of Object.entries(members)) {
    Object.defineProperty(standIn, name, { value, writable: true, configurable: true });
  }
  return standIn;
}

module.exports = { standInFor };
