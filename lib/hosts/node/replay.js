'use strict';

const { promisify } = require('node:util');
const zlib = require('node:zlib');
const native = require('../../base/native');
const { applyChanges } = require('./head');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Finding } from '../../../native/binding' */

const DECODERS = new Map([
  ['gzip', promisify(zlib.gunzip)],
  ['deflate', promisify(zlib.inflate)],
  ['br', promisify(zlib.brotliDecompress)],
]);

/**
 * Sends a stored response. It was stored compressed if `compression()` is mounted after the
 * middleware, and this client may not accept what the first one did.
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
  // Last, because Node garbles a Content-Disposition that comes after the length.
  res.setHeader('Content-Length', body.length);
  res.writeHead(status);
  res.end(body);
}

module.exports = { sendReplay };
