'use strict';

// `@hono/node-server` gives a handler light stand-ins for `Request` and `Response`, and makes real ones,
// at several times the cost, when a stream, a clone or a signal is asked for. This avoids asking.
// Whatever it does not recognise takes the path of any other web request.

const { cutShort } = require('../../http/problems');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */

/** The HTTP/1 request that a stand-in is for. */
class NodeCall {
  /** @type {AbortSignal | undefined} */
  #departure;
  #incoming;
  #outgoing;

  /** @param {{ incoming: IncomingMessage & { rawBody?: Buffer }, outgoing: ServerResponse }} bindings */
  constructor({ incoming, outgoing }) {
    this.#incoming = incoming;
    this.#outgoing = outgoing;
  }

  get hasLeft() {
    return this.#outgoing.destroyed && !this.#outgoing.writableFinished;
  }

  get departure() {
    if (this.#departure) return this.#departure;
    const controller = new AbortController();
    const abortIfLeft = () => this.hasLeft && controller.abort();
    this.#outgoing.once('close', abortIfLeft);
    abortIfLeft();
    return (this.#departure = controller.signal);
  }

  /**
   * Reads the body, and leaves it as `rawBody`, where the stand-in looks first. It gives nothing if the
   * length is unknown or past the limit, or if someone else has begun to read.
   * @param {number | undefined} limit
   * @returns {Promise<{ sent: Buffer[] }> | undefined}
   */
  readBody(limit = 0) {
    const incoming = this.#incoming;
    const length = Number(incoming.headers['content-length']);
    const isUntouched =
      incoming.readableFlowing === null && !incoming.readableDidRead && !incoming.readableEncoding;
    const isPlain = isUntouched && !incoming.destroyed && !('rawBody' in incoming);
    const isSent = incoming.method !== 'GET' && incoming.method !== 'HEAD';
    if (!(isPlain && isSent && length > 0 && length <= limit)) return undefined;
    return new Promise((resolve, reject) => {
      /** @type {Buffer[]} */
      const chunks = [];
      incoming.on('data', (chunk) => chunks.push(chunk));
      incoming.once('end', () => resolve({ sent: [(incoming.rawBody = Buffer.concat(chunks))] }));
      incoming.once('close', () => incoming.readableEnded || reject(cutShort()));
    });
  }
}

/**
 * Middleware can put another `Request` in the stand-in's place, and keep the bindings.
 * @param {any} request
 * @param {any} bindings The second argument of a handler, which Hono has as `c.env`.
 */
function nodeCallOf(request, bindings) {
  const incoming = bindings?.incoming;
  if (incoming?.httpVersionMajor !== 1 || !bindings.outgoing) return undefined;
  const isStandIn = Object.getOwnPropertySymbols(request).some((it) => request[it] === incoming);
  return isStandIn ? new NodeCall(bindings) : undefined;
}

/**
 * The body of a stand-in that was made of text or bytes, and has not been read.
 * @param {any} response
 */
function unreadBytesOf(response) {
  const symbol = Object.getOwnPropertySymbols(response).find((it) => it.description === 'cache');
  const body = symbol && response[symbol]?.[1];
  return typeof body === 'string' || body instanceof Uint8Array ? Buffer.from(body) : undefined;
}

module.exports = { NodeCall, nodeCallOf, unreadBytesOf };
