'use strict';

const { setImmediate } = require('../../base/timers');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Http2Stream } from 'node:http2' */

/** After this many writes `write` gives false, so that a loop lets the event loop turn. */
const WRITES_PER_TURN = 1024;
const NGHTTP2_INTERNAL_ERROR = 2;

/**
 * @param {IncomingMessage & { stream?: Http2Stream }} req
 * @returns {Http2Stream | undefined}
 */
const http2StreamOf = (req) => (req.httpVersionMajor === 2 ? req.stream : undefined);

/**
 * Whether nothing more can reach the client. This is true a little before `res` emits `close`, and
 * a handler can learn of it in that time, from `aborted` or from a failed write.
 * @param {IncomingMessage} req
 */
function isDisconnected(req) {
  const stream = http2StreamOf(req);
  return stream ? stream.closed || stream.destroyed : req.socket?.writable === false;
}

/**
 * Whether this server cut the response off, as it does on an error, so that no more will come.
 * @param {IncomingMessage} req
 */
function wasCutByServer(req) {
  const stream = http2StreamOf(req);
  if (stream) return stream.rstCode === NGHTTP2_INTERNAL_ERROR;
  return !req.socket.readableEnded && !req.socket.errored;
}

/**
 * From Node 22, `pipeline` reads `closed` and throws, and no `pipe` event tells of the attempt. Only
 * the stack tells that read from a handler's own. With no stack, it is safer to assume a pipeline.
 * @param {ServerResponse} res One that has closed.
 * @param {() => void} listener
 */
function onRefusedPipeline(res, listener) {
  if (!('closed' in res)) return;
  function get() {
    const trace = { stack: '' };
    Error.captureStackTrace(trace, get);
    const stack = String(trace.stack);
    if (!stack.includes('\n') || stack.includes('internal/streams/pipeline')) listener();
    return true;
  }
  Object.defineProperty(res, 'closed', { get, configurable: true });
}

/**
 * Stands in for a client that has left. Node would fail each write and never emit `drain`, so the
 * handler would stall. This lets it write on to the end, so that the retry gets a whole answer.
 */
class Departure {
  /** Whether the response is still emitting `close`, or has only just done so. */
  isFresh = true;
  #isOver = false;
  #isTurnDue = false;
  #writes = 0;
  /** @type {Array<() => void>} */
  #callbacks = [];
  #owesDrain;
  #res;

  /**
   * Made while `res` emits `close`. `drain` comes on a later turn, when every listener has heard.
   * @param {ServerResponse} res
   * @param {boolean} owesDrain Whether the last write gave false.
   */
  constructor(res, owesDrain) {
    this.#res = res;
    this.#owesDrain = owesDrain;
    this.#awaitTurn();
  }

  /**
   * Takes a write, and gives what `write` should give.
   * @param {(() => void) | undefined} callback
   */
  acknowledge(callback) {
    if (callback) this.#callbacks.push(callback);
    this.#awaitTurn();
    const hasRoom = ++this.#writes < WRITES_PER_TURN;
    if (!hasRoom) this.#owesDrain = true;
    return hasRoom;
  }

  /** The answer is settled, so nothing is gained by keeping the handler going. */
  end() {
    this.#isOver = true;
  }

  #awaitTurn() {
    if (this.#isTurnDue) return;
    this.#isTurnDue = true;
    setImmediate(() => {
      const owesDrain = this.#owesDrain;
      this.isFresh = this.#isTurnDue = this.#owesDrain = false;
      this.#writes = 0;
      for (const callback of this.#callbacks.splice(0)) callback();
      if (owesDrain && !this.#isOver) this.#res.emit('drain');
    });
  }
}

module.exports = { Departure, http2StreamOf, isDisconnected, onRefusedPipeline, wasCutByServer };
