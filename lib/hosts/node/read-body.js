'use strict';

const { shortLived } = require('../../base/short-lived');
const { cutShort, tooLarge } = require('../../http/problems');
const { http2StreamOf } = require('./departure');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */

/**
 * Under a `checkContinue` listener the client holds its body back until it gets a 100. The app's
 * own `writeContinue()` then sends nothing, since a second 100 makes some clients send it again.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 */
function askForBody(req, res) {
  if (!/100-continue/i.test(req.headers.expect ?? '') || req.httpVersion === '1.0') return;
  const hasAsked =
    Reflect.get(res, '_sent100') ||
    http2StreamOf(req)?.sentInfoHeaders?.some((headers) => headers[':status'] === 100);
  if (hasAsked || res.headersSent) return;
  res.writeContinue();
  res.writeContinue = shortLived((callback) => void (callback && process.nextTick(callback)));
}

/**
 * Makes a body that was put back look unread, also once its client has left. Node would destroy
 * it then, and body-parser would skip it, so the handler would run with no body.
 * @param {IncomingMessage} req
 */
function keepReadable(req) {
  const { socket, destroy } = req;
  const isWaiting = () => req.readableLength > 0;
  Object.defineProperty(req, 'readableDidRead', { value: false, configurable: true });
  if (http2StreamOf(req)) {
    // This socket is a proxy for the stream, and answers for `readable` itself.
    const readable = { get: () => isWaiting() || socket.readable };
    const value = Object.create(socket, { readable });
    return void Object.defineProperty(req, 'socket', { value, configurable: true });
  }
  const get = () => isWaiting() || Reflect.get(Object.getPrototypeOf(socket), 'readable', socket);
  Object.defineProperty(socket, 'readable', { get, configurable: true });
  req.destroy = shortLived((error) =>
    isWaiting() && !socket.writable ? req : destroy.call(req, error),
  );
}

/**
 * A request that a test has made up, as Fastify's `inject` does, is a bare stream. That has no public
 * way to say that its end has arrived, short of emitting it.
 * @param {IncomingMessage} req
 */
const isComplete = (req) => req.complete ?? Reflect.get(req, '_readableState')?.ended;

/**
 * Reads the whole body and puts it back for later parsers. That works only before `end` fires,
 * so the last read and the putting back are in one tick, and an empty stream is never read.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 * @param {number} limit
 * @returns {Promise<Buffer[]>}
 */
function readBody(req, res, limit) {
  return new Promise((resolve, reject) => {
    const declared = Number(req.headers['content-length']);
    if (declared > limit) throw tooLarge(limit);
    const stream = http2StreamOf(req);
    if (req.destroyed || stream?.destroyed) throw cutShort();
    if (!(declared > 0) && isComplete(req) === undefined) throw cutShort();
    // HTTP/1 discards a body that nobody has read, but not one that was read and put back.
    if (!stream) res.once('finish', () => req.resume());
    const encoding = req.readableEncoding ?? undefined;
    /** @type {any[]} Strings, if someone has set an encoding. */
    const chunks = [];
    let size = 0;

    const stop = () => req.off('readable', take).off('close', onClose);
    const onClose = () => reject(cutShort());

    function take() {
      while (req.readableLength > 0) {
        const chunk = req.read();
        chunks.push(chunk);
        size += Buffer.byteLength(chunk, encoding);
      }
      if (size > limit) {
        // The rest is discarded, so that the client gets as far as reading the refusal.
        stop().on('data', () => {});
        reject(tooLarge(limit));
        return true;
      }
      // The length comes first, since a serverless adapter's request is `complete` from the start.
      const hasEnded = stream ? stream.readableEnded && !stream.aborted : isComplete(req);
      if (!(declared > 0 && !encoding ? size >= declared : hasEnded)) return false;
      stop();
      for (let at = chunks.length - 1; at >= 0; at--) req.unshift(chunks[at], encoding);
      keepReadable(req);
      resolve(encoding ? chunks.map((chunk) => Buffer.from(chunk, encoding)) : chunks);
      return true;
    }

    if (take()) return;
    askForBody(req, res);
    // A `readable` listener starts a read unless one is pending, and that could end an empty stream.
    req.read(0);
    req.on('readable', take).on('close', onClose);
  });
}

/**
 * Waits for the first byte of the body or for its end, and takes nothing from it.
 * @param {IncomingMessage} req
 * @returns {Promise<void>}
 */
function untilBodyStarts(req) {
  return new Promise((resolve) => {
    if (req.readableLength > 0 || req.complete || http2StreamOf(req)?.readableEnded)
      return resolve();
    const done = () => resolve(void req.off('readable', done).off('close', done));
    req.read(0);
    req.on('readable', done).on('close', done);
  });
}

module.exports = { readBody, untilBodyStarts };
