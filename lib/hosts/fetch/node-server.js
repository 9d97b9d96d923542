'use strict';

// `@hono/node-server` gives a handler light stand-ins for `Request` and `Response`, and makes real ones,
// at several times the cost, when a stream, a clone or a signal is asked for. This avoids asking.
// Whatever it does not recognise takes the path of any other web request.

/** @import { IncomingMessage, ServerResponse } from 'node:http' */

/** @type {(standIn: any) => any[]} */
const hiddenMembersOf = (standIn) => Object.getOwnPropertySymbols(standIn).map((it) => standIn[it]);

/** The HTTP/1 request that a stand-in is for. */
class NodeCall {
  /** @type {AbortSignal | undefined} */
  #departure;
  #standIn;
  #incoming;
  #outgoing;

  /**
   * @param {Request} standIn
   * @param {{ incoming: IncomingMessage & { rawBody?: Buffer }, outgoing: ServerResponse }} bindings
   */
  constructor(standIn, { incoming, outgoing }) {
    this.#standIn = standIn;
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
   * Takes a body that has all arrived, and leaves it as `rawBody`, where the stand-in looks first.
   * Anyone can have the real request made at any time, and that reads the same stream. So this takes
   * all of it at once or nothing, and nothing if there is a real one already.
   * @param {number | undefined} limit
   * @returns {Promise<{ sent: Buffer[] } | undefined>}
   */
  async takeBody(limit = 0) {
    // Node parses what came with the head only after it has called the app.
    await null;
    const incoming = this.#incoming;
    const length = Number(incoming.headers['content-length']);
    const isWhole = length > 0 && length <= limit && incoming.readableLength === length;
    const isUntouched =
      incoming.readableFlowing === null && !incoming.readableDidRead && !incoming.readableEncoding;
    const isPlain = isUntouched && !incoming.destroyed && !('rawBody' in incoming);
    const isSent = incoming.method !== 'GET' && incoming.method !== 'HEAD';
    const hasReal = hiddenMembersOf(this.#standIn).some((it) => 'bodyUsed' in Object(it));
    if (!(isWhole && isPlain && isSent) || hasReal) return undefined;
    const body = (incoming.rawBody = incoming.read());
    incoming.resume();
    return { sent: [body] };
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
  return hiddenMembersOf(request).includes(incoming) ? new NodeCall(request, bindings) : undefined;
}

/**
 * A stand-in makes its signal when that is first read, which misses a client that has left by then.
 * Its body then reads as empty, and so does that of any request made from it.
 * @param {Request} request
 * @param {any} bindings
 */
const isAborted = (request, bindings) =>
  request.signal.aborted ||
  [bindings?.incoming, ...hiddenMembersOf(request)].some((it) => it?.aborted === true);

/**
 * The body of a stand-in that was made of text or bytes, and has not been read.
 * @param {any} response
 */
function unreadBytesOf(response) {
  const symbol = Object.getOwnPropertySymbols(response).find((it) => it.description === 'cache');
  const body = symbol && response[symbol]?.[1];
  return typeof body === 'string' || body instanceof Uint8Array ? Buffer.from(body) : undefined;
}

module.exports = { NodeCall, isAborted, nodeCallOf, unreadBytesOf };
