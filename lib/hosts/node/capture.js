'use strict';

const { clearTimeout, setTimeout } = require('node:timers');
const { isUint8Array } = require('node:util').types;
const { addGiven, changedSince, snapshot } = require('./head');
const { holdSocket } = require('./hold');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Answer } from '../../engine/backend' */

/** How long a begun response may stay silent, once its client has left, before it counts as lost. */
const SILENCE_MS = 2000;
const NO_BYTES = Buffer.alloc(0);

const isChunk = (/** @type {unknown} */ it) => typeof it === 'string' || isUint8Array(it);

/** @param {unknown[]} args Of a call that is not passed on. */
function callBack(args) {
  const callback = args.at(-1);
  if (typeof callback === 'function') process.nextTick(callback);
}

/**
 * Records a response as it is written. Only the call that would complete it for the client is
 * held back, until `settle` is done.
 */
class Capture {
  /** @type {Buffer[]} */
  #chunks = [];
  #size = 0;
  #status = 0;
  #head = '';
  /** The size at which the client takes the response for whole. */
  #wholeAt = Infinity;
  #isFixed = false;
  #hasEnded = false;
  #isClosed = false;
  #isPassing = false;
  /** The status that the response had when the handler set out to stream it, or 0. */
  #streamStatus = 0;
  /** Set if the client left part of the way through, and the handler has written nothing since. */
  #mayBeCutShort = false;
  /** @type {Array<() => void> | undefined} The calls that wait for the save. */
  #held;
  /** @type {NodeJS.Timeout | undefined} */
  #silence;
  #req;
  #res;
  #before;
  #maxBodyBytes;
  #settle;

  /**
   * @param {IncomingMessage} req
   * @param {ServerResponse} res
   * @param {number} maxBodyBytes
   * @param {(answer: Answer) => unknown} settle Gives a promise if it is not done yet.
   */
  constructor(req, res, maxBodyBytes, settle) {
    this.#req = req;
    this.#res = res;
    this.#before = snapshot(res);
    this.#maxBodyBytes = maxBodyBytes;
    this.#settle = settle;

    /** @type {Record<string, Function>} */
    const { writeHead, flushHeaders, write, end, sendFile } = /** @type {any} */ (res);
    res.writeHead = (/** @type {any[]} */ ...args) => this.#writeHead(writeHead, args);
    res.flushHeaders = () => this.#flushHeaders(flushHeaders);
    res.write = (/** @type {any[]} */ ...args) => this.#write(write, args);
    res.end = (/** @type {any[]} */ ...args) => this.#end(end, args);
    res.on('close', () => this.#onClose());
    res.on('pipe', () => this.#noteStream());
    if (sendFile) {
      Object(res).sendFile = (/** @type {any[]} */ ...args) => {
        this.#noteStream();
        return sendFile.apply(res, args);
      };
    }
  }

  #noteStream() {
    this.#streamStatus ||= this.#res.statusCode;
    this.#awaitMore();
  }

  /**
   * @param {Function} writeHead
   * @param {any[]} args
   */
  #writeHead(writeHead, args) {
    const res = this.#res;
    // Taken first, because middleware mounted earlier adds this request's own headers in there.
    const headers = snapshot(res);
    const result = writeHead.apply(res, args);
    const given = typeof args[1] === 'object' ? (args[2] ?? args[1]) : args[2];
    if (given) addGiven(headers, given);
    this.#status = res.statusCode;
    this.#head = changedSince(headers, this.#before);
    this.#wholeAt = this.#isBodiless() ? 0 : Number(headers['content-length'] ?? Infinity);
    this.#awaitMore();
    return result;
  }

  #isBodiless() {
    const status = this.#status || this.#res.statusCode;
    return status === 204 || status === 304 || this.#req.method === 'HEAD';
  }

  /** As Node would, but early, so that later middleware has added its headers before the save. */
  #begin() {
    if (!this.#res.headersSent) this.#res.writeHead(this.#res.statusCode);
  }

  /** @param {Function} flushHeaders */
  #flushHeaders(flushHeaders) {
    this.#begin();
    if (this.#wholeAt === 0) this.#fix(true);
    this.#pass(flushHeaders, []);
  }

  /**
   * @param {Function} write
   * @param {any[]} args
   */
  #write(write, args) {
    // An `end` underneath this one may write its chunk through `res.write`.
    if (this.#isPassing) return write.apply(this.#res, args);
    if (this.#isFixed && !this.#isClosed) {
      callBack(args);
      return true;
    }
    if (!isChunk(args[0])) return write.apply(this.#res, args);
    const bytes = this.#bytesOf(args);
    this.#begin();
    this.#record(bytes);
    if (this.#size >= this.#wholeAt) this.#fix(true);
    if (!this.#isClosed) return this.#pass(write, this.#held ? this.#withCopy(args, bytes) : args);
    // Nobody is reading, so there is no pressure: the handler can finish and be replayed.
    this.#awaitMore();
    callBack(args);
    return !this.#isFixed;
  }

  /**
   * @param {Function} end
   * @param {any[]} args
   */
  #end(end, args) {
    const res = this.#res;
    if (this.#hasEnded) {
      callBack(args);
      return res;
    }
    const hasChunk = Boolean(args[0]) && typeof args[0] !== 'function';
    if (hasChunk && !isChunk(args[0])) return end.apply(res, args);
    const bytes = hasChunk && !this.#isFixed ? this.#bytesOf(args) : NO_BYTES;
    if (!res.headersSent && this.#needsLength()) res.setHeader('Content-Length', bytes.length);
    this.#begin();
    this.#hasEnded = true;
    const isSpent = this.#isFixed;
    this.#record(bytes);
    this.#fix(true);
    if (this.#held) {
      Object.defineProperty(res, 'writableEnded', { value: true, configurable: true });
      this.#held.push(() => Reflect.deleteProperty(res, 'writableEnded'));
    }
    this.#pass(end, hasChunk && (this.#held || isSpent) ? this.#withCopy(args, bytes) : args);
    return res;
  }

  #needsLength() {
    const res = this.#res;
    const isFramed =
      res.hasHeader('content-length') ||
      res.hasHeader('transfer-encoding') ||
      res.hasHeader('trailer');
    return !isFramed && !this.#isBodiless();
  }

  /**
   * A copy, since a handler may reuse its buffer.
   * @param {any[]} args
   */
  #bytesOf([chunk, encoding]) {
    return Buffer.from(chunk, typeof encoding === 'function' ? undefined : encoding);
  }

  /**
   * @param {any[]} args
   * @param {Buffer} bytes
   */
  #withCopy(args, bytes) {
    return typeof args.at(-1) === 'function' ? [bytes, args.at(-1)] : [bytes];
  }

  /** @param {Buffer} bytes */
  #record(bytes) {
    if (this.#isFixed || this.#isBodiless()) return;
    this.#size += bytes.length;
    if (bytes.length > 0) this.#mayBeCutShort = false;
    if (this.#size <= this.#maxBodyBytes) this.#chunks.push(bytes);
    else this.#chunks.length = 0;
  }

  /**
   * @param {Function} method
   * @param {any[]} args
   * @returns {any}
   */
  #pass(method, args) {
    if (this.#held) return this.#held.push(() => this.#pass(method, args)) > 0;
    this.#isPassing = this.#hasEnded;
    try {
      return method.apply(this.#res, args);
    } finally {
      this.#isPassing = false;
    }
  }

  /** @param {boolean} isFinished */
  #fix(isFinished) {
    if (this.#isFixed) return;
    this.#isFixed = true;
    clearTimeout(this.#silence);
    const chunks = this.#chunks;
    this.#chunks = [];
    let status = this.#status || this.#res.statusCode;
    let isWhole = this.#wholeAt === Infinity ? !this.#mayBeCutShort : this.#size === this.#wholeAt;
    // Streaming to a client that has left fails, and that must not pass for failed work.
    if (this.#isClosed && this.#streamStatus && status >= 400 && status !== this.#streamStatus) {
      [status, isWhole] = [this.#streamStatus, false];
    }
    isWhole &&= isFinished && this.#size <= this.#maxBodyBytes;
    const body = isWhole ? (chunks.length === 1 ? chunks[0] : Buffer.concat(chunks)) : undefined;
    const settling = this.#settle({ body, head: this.#head || '{}', status });
    if (settling instanceof Promise) this.#holdUntil(settling);
  }

  /** @param {Promise<unknown>} settling */
  async #holdUntil(settling) {
    /** @type {Array<() => void>} */
    const held = (this.#held = []);
    const socket = this.#req.httpVersionMajor === 1 ? holdSocket(this.#req.socket) : undefined;
    try {
      await settling;
      this.#held = undefined;
      for (const call of held) call();
    } catch (error) {
      // The handler that made the call is no longer there to catch this.
      this.#res.destroy(/** @type {Error} */ (error));
    }
    socket?.end();
  }

  #onClose() {
    this.#isClosed = true;
    if (this.#isFixed) return;
    // From Node 22, `pipeline` looks at this and throws, and no `pipe` event tells of the attempt.
    const get = () => (this.#noteStream(), true);
    Object.defineProperty(this.#res, 'closed', { get, configurable: true });
    if (!this.#res.headersSent && !this.#streamStatus) return;
    this.#mayBeCutShort = this.#res.headersSent && this.#size > 0;
    const { socket } = this.#req;
    const hasClientLeft = socket.readableEnded || socket.errored;
    if (this.#streamStatus || !hasClientLeft) return this.#fix(false);
    this.#awaitMore();
    this.#res.emit('drain');
  }

  #awaitMore() {
    if (!this.#isClosed || this.#isFixed) return;
    clearTimeout(this.#silence);
    this.#silence = setTimeout(() => this.#fix(false), SILENCE_MS).unref();
  }
}

module.exports = { Capture };
