'use strict';

// A client must not have the whole answer before it is saved. So the last bytes are held back, and
// as near to the wire as can be: `res.end` itself runs at once. Node and all middleware then see a
// response that has ended, as it would with no guard, and whose client is slow to read.

const { Socket } = require('node:net');
const { createSlot, shortLived } = require('../../base/short-lived');
const { http2StreamOf } = require('./departure');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Http2Stream } from 'node:http2' */
/** @import { Slot } from '../../base/short-lived' */

/** How long a socket that is due to be destroyed waits for a client that has stopped reading. */
const STALL_MS = 5000;

/** Holds output from `begin` to `end`. They nest, since pipelined requests share a socket. */
class Hold {
  /**
   * What has been put off until the hold ends.
   * @protected
   * @type {Array<() => unknown>}
   */
  calls = [];
  #count = 0;

  get isOn() {
    return this.#count > 0;
  }

  begin() {
    if (this.#count++ === 0) this.shut();
  }

  end() {
    if (--this.#count === 0) this.open();
  }

  /**
   * Makes a call on the response, during the hold.
   * @param {'writeHead' | 'flushHeaders' | 'write' | 'end'} _name
   * @param {() => unknown} call
   */
  send(_name, call) {
    return call();
  }

  /**
   * Sees to it that what is held never reaches the client.
   * @param {ServerResponse} res
   * @param {Error} error
   */
  discard(res, error) {
    res.destroy(error);
  }

  /**
   * Whoever made the calls is no longer there to catch an error, so it destroys `target`.
   * @protected
   * @param {{ destroy(error: Error): unknown }} target
   */
  makeCalls(target) {
    try {
      for (const call of this.calls.splice(0)) call();
    } catch (error) {
      target.destroy(/** @type {Error} */ (error));
    }
  }

  /** @protected */
  shut() {}

  /** @protected */
  open() {}
}

/** HTTP/1: keeps the socket corked. */
class SocketHold extends Hold {
  #socket;

  /** @param {Socket} socket */
  constructor(socket) {
    super();
    this.#socket = socket;
    const { destroy, end, uncork } = socket;
    socket.uncork = shortLived(() => void (this.isOn || uncork.call(socket)));
    // To an HTTP/1.0 client, the end of the connection is the end of the answer.
    socket.end = shortLived((/** @type {any[]} */ ...args) => {
      if (!this.isOn) return Reflect.apply(end, socket, args);
      this.calls.push(() => Reflect.apply(end, socket, args));
      return socket;
    });
    // Express destroys the socket if a handler throws after it has answered, and so does
    // `server.close()` once the response has ended. Both trust that the answer has left.
    socket.destroy = shortLived((...args) => {
      if (!this.isOn || args[0]) return destroy.apply(socket, args);
      this.calls.push(() => socket.setTimeout(STALL_MS, () => socket.destroy()).destroySoon());
      return socket;
    });
  }

  /** @override */
  shut() {
    this.#socket.cork();
  }

  /** @override */
  open() {
    const socket = this.#socket;
    for (let corks = socket.writableCorked; corks > 0; corks--) socket.uncork();
    this.makeCalls(socket);
  }
}

/** Own properties that hide those of an object for a time. */
class Shadows {
  /** @type {Array<[name: string, PropertyDescriptor | undefined]>} */
  #hidden = [];
  #target;

  /** @param {object} target */
  constructor(target) {
    this.#target = target;
  }

  /**
   * @param {string} name
   * @param {unknown} value
   */
  add(name, value) {
    this.#hidden.push([name, Object.getOwnPropertyDescriptor(this.#target, name)]);
    Object.defineProperty(this.#target, name, { value, configurable: true, writable: true });
  }

  remove() {
    for (const [name, descriptor] of this.#hidden.splice(0).reverse()) {
      if (descriptor) Object.defineProperty(this.#target, name, descriptor);
      else Reflect.deleteProperty(this.#target, name);
    }
  }
}

/** HTTP/2: puts off the calls on the stream. A cork would not stop the head. */
class StreamHold extends Hold {
  #owesDrain = false;
  #shadows;
  #stream;

  /** @param {Http2Stream} stream */
  constructor(stream) {
    super();
    this.#stream = stream;
    this.#shadows = new Shadows(stream);
  }

  /** @override */
  shut() {
    const stream = this.#stream;
    let room = stream.writableHighWaterMark - stream.writableLength;
    this.#putOff('respond', () => this.#shadows.add('headersSent', true));
    this.#putOff('write', (chunk) => !(this.#owesDrain = (room -= chunk.length) <= 0));
    this.#putOff('end', () => stream);

    // As on HTTP/1, an error after the answer must not lose it. An ended stream closes by itself.
    const { destroy } = stream;
    this.#shadows.add('destroy', (/** @type {any[]} */ ...args) => {
      if (args[0] || this.#isGone) return Reflect.apply(destroy, stream, args);
      this.calls.push(() => stream.writableEnded || stream.destroy());
      return stream;
    });
  }

  get #isGone() {
    const stream = this.#stream;
    return stream.closed || stream.destroyed || stream.session?.destroyed;
  }

  /**
   * @param {string} name
   * @param {(...args: any[]) => unknown} standIn Does what the caller expects to see at once.
   */
  #putOff(name, standIn) {
    const stream = this.#stream;
    const method = Reflect.get(stream, name);
    this.#shadows.add(name, (/** @type {any[]} */ ...args) => {
      if (this.#isGone) return method.apply(stream, args);
      this.calls.push(() => method.apply(stream, args));
      return standIn(...args);
    });
  }

  /** @override */
  open() {
    const [stream, owesDrain] = [this.#stream, this.#owesDrain];
    this.#owesDrain = false;
    this.#shadows.remove();
    // The stream emits `drain` only if it finds itself full, and it may have emptied meanwhile.
    if (owesDrain) {
      this.calls.push(
        () => stream.writableNeedDrain || stream.writableEnded || stream.emit('drain'),
      );
    }
    this.makeCalls(stream);
  }
}

/** Bun's response, or one made up for serverless, has no wire to hold. Its own calls are put off. */
class CallHold extends Hold {
  #shadows;
  #res;

  /** @param {ServerResponse} res */
  constructor(res) {
    super();
    this.#res = res;
    this.#shadows = new Shadows(res);
  }

  /**
   * @override
   * @type {Hold['send']}
   */
  send(name, call) {
    const [res, status] = [this.#res, this.#res.statusCode];
    if (this.calls.length === 0) this.calls.push(() => (res.statusCode = status));
    this.calls.push(call);
    const flags = name === 'end' ? ['headersSent', 'finished', 'writableEnded'] : ['headersSent'];
    for (const flag of flags) this.#shadows.add(flag, true);
    return name === 'write' || res;
  }

  /**
   * With no connection to break, it answers 500 if it still can.
   * @override
   * @type {Hold['discard']}
   */
  discard(res, error) {
    this.calls = [
      () => {
        if (res.headersSent) return res.destroy(error);
        for (const name of res.getHeaderNames()) res.removeHeader(name);
        res.statusCode = 500;
        return res.end();
      },
    ];
  }

  /** @override */
  open() {
    this.#shadows.remove();
    this.makeCalls(this.#res);
  }
}

/** @type {Slot<object, Hold>} */
const holds = createSlot();

/**
 * Begins to hold back a response's output. Call `end` on the result.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 */
function holdOutput(req, res) {
  const stream = http2StreamOf(req);
  const socket = !stream && isOnSocket(req, res) ? req.socket : undefined;
  const owner = stream ?? socket ?? res;
  let hold = holds.get(owner);
  if (!hold) {
    if (stream) hold = new StreamHold(stream);
    else hold = socket ? new SocketHold(socket) : new CallHold(res);
    holds.set(owner, hold);
  }
  hold.begin();
  return hold;
}

/**
 * Whether a server writes the response to the request's socket. A pipelined response has no socket
 * until its turn comes. Bun's has one, and writes past it.
 * @param {IncomingMessage} req
 * @param {ServerResponse} res
 */
const isOnSocket = ({ socket }, res) =>
  !process.versions.bun &&
  socket instanceof Socket &&
  (res.socket ? res.socket === socket : Boolean(Reflect.get(socket, 'server')));

/** @type {(req: IncomingMessage, res: ServerResponse) => boolean} */
const hasWire = (req, res) => http2StreamOf(req) !== undefined || isOnSocket(req, res);

module.exports = { Hold, hasWire, holdOutput };
