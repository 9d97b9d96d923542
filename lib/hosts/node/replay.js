'use strict';

const { applyChanges } = require('./header-changes');

/** @import { ServerResponse } from 'node:http' */
/** @import { HttpResponse } from '../../http/decision' */

/**
 * Sends a replay or a refusal, through earlier middleware as a handler's response would go.
 * @param {ServerResponse} res
 * @param {HttpResponse} response
 */
function sendResponse(res, { status, headers, body }) {
  applyChanges(res, headers);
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

module.exports = { sendResponse };
