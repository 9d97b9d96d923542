'use strict';

const { promisify } = require('node:util');
const zlib = require('node:zlib');
const native = require('../../base/native');
const { applyChanges } = require('./header-changes');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Finding } from '../../../native/binding' */

const DECODERS = new Map([
  ['gzip', promisify(zlib.gunzip)],
  ['deflate', promisify(zlib.inflate)],
  ['br', promisify(zlib.brotliDecompress)],
]);

/**
 * Sends a stored response, through earlier middleware as the first one went. It was stored
 * compressed if `compression()` is mounted after the guard, and this client may not accept what
 * the first one did.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 * @param {Finding} found
 * @param {string | false} replayHeader
 */
async function sendReplay(req, res, found, replayHeader) {
  let { status, head, body } = /** @type {Required<Finding>} */ (found);
  /** @type {Record<string, string | number | string[]>} */
  const headers = JSON.parse(head);
  const coding = String(headers['content-encoding']).toLowerCase();
  const decode = DECODERS.get(coding);
  if (decode && !native.acceptsCoding(String(req.headers['accept-encoding'] ?? ''), coding)) {
    try {
      body = await decode(body);
      delete headers['content-encoding'];
    } catch {
      // The handler's own bytes were not what it said. The retry gets what the first client got.
    }
    if (res.headersSent) return;
  }
  applyChanges(res, headers);
  if (replayHeader) res.setHeader(replayHeader, 'true');
  res.statusCode = status;
  if (body.length === 0) return void res.end();
  // Earlier middleware that has wrapped `end` may change the body, and Node then counts the bytes.
  if (!Object.hasOwn(res, 'end') || res.hasHeader('content-length')) {
    res.setHeader('Content-Length', body.length);
  }
  if (/[^ -~]/.test(String(headers['content-disposition'] ?? ''))) protectFileName(res);
  res.end(body);
}

/**
 * Node garbles a non-ASCII Content-Disposition if it has already counted the body, as it has in
 * `end`. Calling `writeHead` first would avoid that, but earlier middleware could then set no header.
 * @param {ServerResponse} res
 */
function protectFileName(res) {
  const { writeHead } = res;
  res.writeHead = (/** @type {any[]} */ ...args) => {
    Object(res)._contentLength = null;
    return Reflect.apply(writeHead, res, args);
  };
}

module.exports = { sendReplay };
