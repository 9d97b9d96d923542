'use strict';

const { shortLived } = require('../../base/short-lived');
const { applyHeaders } = require('../../http/header-changes');

/** @import { ServerResponse } from 'node:http' */
/** @import { HttpResponse } from '../../http/decision' */

/**
 * Sends a replay or a refusal, through earlier middleware as a handler's response would go.
 * @param {ServerResponse} res
 * @param {HttpResponse} response
 */
function sendResponse(res, response) {
  const { status, headers, body } = response;
  applyHeaders(res, response);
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
  res.writeHead = shortLived((/** @type {any[]} */ ...args) => {
    Reflect.set(res, '_contentLength', null);
    return Reflect.apply(writeHead, res, args);
  });
}

/**
 * The same, for a caller that has nobody to pass an error to.
 * @param {ServerResponse} res
 * @param {HttpResponse} response
 */
function respond(res, response) {
  try {
    if (!res.headersSent) return sendResponse(res, response);
  } catch {
    // Earlier middleware's wrapper of `res` threw.
  }
  // An answer that was begun and will not be finished must not leave the client waiting.
  if (!res.writableEnded) res.destroy();
}

module.exports = { respond };
