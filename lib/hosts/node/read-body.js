'use strict';

const { IdempotencyError } = require('../../base/errors');

/** @import { IncomingMessage } from 'node:http' */

/** @param {number} limit */
const tooLarge = (limit) =>
  new IdempotencyError(
    `The request body is longer than ${limit} bytes`,
    'IDEMPOTENCY_REQUEST_TOO_LARGE',
  );

const cutShort = () =>
  new IdempotencyError('The request body was cut short', 'IDEMPOTENCY_BODY_UNAVAILABLE');

/**
 * Makes a body that was put back look unread, also once its client has left. Node would destroy
 * it then, and body-parser would skip it, so the handler would run with no body.
 * @param {IncomingMessage} req
 */
function keepReadable(req) {
  const { socket, destroy } = req;
  const isWaiting = () => req.readableLength > 0;
  const get = () => isWaiting() || Reflect.get(Object.getPrototypeOf(socket), 'readable', socket);
  Object.defineProperty(socket, 'readable', { get, configurable: true });
  Object.defineProperty(req, 'readableDidRead', { value: false, configurable: true });
  req.destroy = (error) => (isWaiting() && !socket.writable ? req : destroy.call(req, error));
}

/**
 * Reads the whole body and puts it back for later parsers. That works only before `end` fires,
 * so the last read and the putting back are in one tick, and an empty stream is never read.
 * @param {IncomingMessage} req
 * @param {number} limit
 * @returns {Promise<Buffer[]>}
 */
function readBody(req, limit) {
  return new Promise((resolve, reject) => {
    const declared = Number(req.headers['content-length']);
    if (declared > limit) throw tooLarge(limit);
    if (req.destroyed) throw cutShort();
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
      // A request that an adapter made up, as for serverless, is `complete` before it is read.
      if (!(declared > 0 && !encoding ? size >= declared : req.complete)) return false;
      stop();
      for (let at = chunks.length - 1; at >= 0; at--) req.unshift(chunks[at], encoding);
      keepReadable(req);
      resolve(encoding ? chunks.map((chunk) => Buffer.from(chunk, encoding)) : chunks);
      return true;
    }

    if (take()) return;
    // With a read under way, listening does not start one that could end an empty stream.
    req.read(0);
    req.on('readable', take).on('close', onClose);
  });
}

module.exports = { readBody };
