'use strict';

const { errorMonitor } = require('node:events');
const { isUint8Array } = require('node:util').types;
const { failure } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { shortLived } = require('../../base/short-lived');
const { bytesIn, callbackIn, isChunk } = require('../body');
const { isDisconnected } = require('./departure');
const { watchForEarlyEnd } = require('./early-end');
const { applyWriteHead } = require('./head');
const { hasWire, holdOutput } = require('./hold');
const { Recording } = require('./recording');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Answer } from '../../engine/records' */
/** @import { Exchange, Sender } from '../../http/exchange' */
/** @import { Head } from './head' */
/** @import { Hold } from './hold' */

/**
 * What a host knows of the response.
 * @typedef {object} Watcher
 * @property {(status: number) => Sender} senderOf Who is sending a head at this moment.
 * @property {() => boolean} isHandlerSeen Whether the host will hear of a late answer by itself.
 * @property {(recorded: Answer) => Answer} answerOf
 */

/**
 * Node throws at any other status, and the error handler then gives the real answer.
 * @param {number} status
 */
const isStatus = (status) => status >= 100 && status < 1000;

/**
 * Node would also emit an `error` that nobody listens to, or on HTTP/2 lose the answer.
 * @param {any[]} args
 */
function refuseAfterEnd(args) {
  const callback = callbackIn(args);
  const error = failure('write after end', 'ERR_STREAM_WRITE_AFTER_END');
  if (callback) process.nextTick(callback, error);
}

/**
 * Wraps the methods that send a response. Each call is recorded, and passed on at once.
 *
 * Middleware wraps the same methods, so calls go from the handler through later middleware, then
 * through here, then through earlier middleware to Node. Node and earlier middleware call `res`
 * again from the top: `write` and `end` call `writeHead`, and on HTTP/2 `end` calls `write`. By
 * then the head, or the whole answer, is already recorded.
 */
class Capture {
  /** @type {'recording' | 'passing' | 'running hooks'} */
  #phase = 'recording';
  /** @type {Hold | undefined} Set while the answer is being saved. */
  #hold;
  #owesDrain = false;
  #isWatchingEnd = false;
  /** @type {'head' | 'head or close' | undefined} What tells the exchange of the delivery. */
  #awaits;
  #hasEarlierEnd;
  #ownEnd;
  #ownWriteHead;
  #recording;
  #exchange;
  #watcher;
  #req;
  #res;

  /**
   * @param {IncomingMessage} req
   * @param {ServerResponse & { sendFile?: Function }} res
   * @param {Head} head
   * @param {Exchange} exchange
   * @param {Watcher} watcher
   */
  constructor(req, res, head, exchange, watcher) {
    const onAnswer = (/** @type {Answer} */ answer) =>
      this.#holdUntil(exchange.answer(watcher.answerOf(answer)));
    const recording = new Recording(req, res, head, exchange, watcher.senderOf, onAnswer);
    this.#recording = recording;
    this.#exchange = exchange;
    this.#watcher = watcher;
    this.#hasEarlierEnd = Object.hasOwn(res, 'end');
    this.#req = req;
    this.#res = res;

    // Each property that is added to an Express response costs some microseconds.
    /** @type {Record<string, Function>} */
    const { writeHead, flushHeaders, write, end, sendFile } = /** @type {any} */ (res);
    this.#ownWriteHead = shortLived((/** @type {any[]} */ ...args) =>
      this.#writeHead(writeHead, args),
    );
    res.writeHead = this.#ownWriteHead;
    res.flushHeaders = shortLived(() => this.#flushHeaders(flushHeaders));
    res.write = shortLived((/** @type {any[]} */ ...args) => this.#write(write, args));
    res.end = this.#ownEnd = shortLived((/** @type {any[]} */ ...args) => this.#end(end, args));
    // A handler can hear `aborted` before `close`.
    req.on('aborted', () => this.#watchEnd());
    res.on('close', () => {
      recording.close(this.#owesDrain);
      this.#watchEnd();
      if (this.#awaits === 'head or close' || res.writableEnded) this.#deliver(res.statusCode);
    });
    res.on('pipe', (source) => {
      // An error handler may end the response, which would then look whole.
      source.once(errorMonitor, () => recording.head.isBegun && recording.giveUp());
      this.#deliver(res.statusCode);
      recording.stream();
    });
    if (sendFile) {
      res.sendFile = shortLived((/** @type {any[]} */ ...args) => {
        recording.streamFile();
        return sendFile.apply(res, args);
      });
    }
  }

  #watchEnd() {
    const [res, recording] = [this.#res, this.#recording];
    if (recording.isSettled || this.#isWatchingEnd || res.end === this.#ownEnd) return;
    this.#isWatchingEnd = true;
    watchForEarlyEnd(res, () => (recording.wasEndedEarly = true));
  }

  /** Whether anything has begun to write a response. */
  get isBegun() {
    return this.#recording.head.isBegun;
  }

  /** Whether later middleware has wrapped `end`, and so may change the body. */
  get isWrapped() {
    return this.#res.end !== this.#ownEnd;
  }

  /**
   * The framework has the answer, and code outside the guard has the last word on it. This records
   * no more, and reports the status that is really sent.
   * @param {boolean} [mayStaySilent] Whether nothing at all is sent to a client that has left.
   */
  awaitDelivery(mayStaySilent = false) {
    this.#recording.stop();
    this.#awaitHead(mayStaySilent);
  }

  /** @param {boolean} mayStaySilent */
  #awaitHead(mayStaySilent) {
    if (this.#awaits || (mayStaySilent && isDisconnected(this.#req))) return;
    this.#awaits = mayStaySilent ? 'head or close' : 'head';
    this.#exchange.awaitDelivery();
  }

  /** @param {number} status */
  #deliver(status) {
    if (!this.#awaits || !isStatus(status)) return;
    this.#awaits = undefined;
    this.#holdUntil(this.#exchange.deliver(status));
  }

  /** On a bare server, this is all that shows of a handler that a timeout has overtaken. */
  #noteLateCall() {
    const exchange = this.#exchange;
    const isLate = exchange.overtaking && this.#res.writableEnded && this.#phase === 'recording';
    if (isLate && !this.#watcher.isHandlerSeen()) exchange.loseResult().catch(ignore);
  }

  /**
   * @param {Function} writeHead
   * @param {any[]} args
   */
  #writeHead(writeHead, args) {
    const [res, recording] = [this.#res, this.#recording];
    if (this.#phase === 'running hooks') {
      applyWriteHead(res, args);
      // The hooks have run, and must not run again when Node sends the head.
      res.writeHead = this.#ownWriteHead;
      return res;
    }
    this.#noteLateCall();
    if (this.#awaits) {
      this.#deliver(args[0]);
      return this.#pass('writeHead', writeHead, args);
    }
    if (this.#phase === 'passing' || recording.isSettled || !isStatus(args[0])) {
      return writeHead.apply(res, args);
    }
    const fields = recording.head.read(args);
    // HTTP/2 sends a head at once, and a failure or an empty answer says it all. HTTP/1 waits.
    const isHttp2 = this.#req.httpVersionMajor === 2;
    const isWhole = isHttp2 && fields && recording.head.bodyLength(fields) === 0;
    if (isWhole || (isHttp2 && args[0] >= 300)) {
      const hold = holdOutput(this.#req, res);
      process.nextTick(() => hold.end());
    }
    const result = this.#pass('writeHead', writeHead, args);
    recording.addHead(fields);
    if (isWhole) recording.flush();
    return result;
  }

  /**
   * Records the head that a call is about to send without `writeHead`. Gives whether to record the
   * call itself. Later middleware adds headers in hooks on `writeHead`, so that is called here, and
   * stopped at this wrapper: earlier middleware must still find the head unsent.
   */
  #recordHead() {
    const [res, recording] = [this.#res, this.#recording];
    if (recording.isSettled) return false;
    if (!recording.head.isBegun && !res.headersSent) {
      if (!isStatus(res.statusCode)) return false;
      if (this.#phase === 'recording' && res.writeHead !== this.#ownWriteHead) {
        this.#phase = 'running hooks';
        try {
          res.writeHead(res.statusCode);
        } finally {
          this.#phase = 'recording';
        }
      }
    }
    recording.addHead(recording.head.read());
    return !recording.isSettled;
  }

  /** @param {Function} flushHeaders */
  #flushHeaders(flushHeaders) {
    this.#deliver(this.#res.statusCode);
    if (this.#recordHead()) this.#recording.flush();
    this.#pass('flushHeaders', flushHeaders, []);
  }

  /**
   * @param {Function} write
   * @param {any[]} args
   */
  #write(write, args) {
    const recording = this.#recording;
    this.#noteLateCall();
    this.#deliver(this.#res.statusCode);
    if (this.#res.writableEnded) return (refuseAfterEnd(args), false);
    if (recording.isSettled) return this.#pass('write', write, args);
    if (!isChunk(args[0])) return this.#passBadChunk(write, args);
    const bytes = bytesIn(args);
    if (this.#recordHead()) recording.write(bytes);
    const { departure } = recording;
    if (departure && !recording.isSettled) {
      const callback = callbackIn(args);
      this.#pass('write', write, callback ? args.slice(0, args.indexOf(callback)) : args);
      return departure.acknowledge(callback);
    }
    const hasRoom = this.#pass('write', write, args);
    this.#owesDrain = hasRoom === false;
    return hasRoom;
  }

  /**
   * @param {Function} end
   * @param {any[]} args
   */
  #end(end, args) {
    const [res, recording] = [this.#res, this.#recording];
    const hasChunk = Boolean(args[0]) && typeof args[0] !== 'function';
    if (hasChunk) this.#noteLateCall();
    this.#deliver(res.statusCode);
    if (hasChunk && res.writableEnded) return (refuseAfterEnd(args), res);
    if (!recording.isSettled) {
      if (hasChunk && !isChunk(args[0])) return this.#passBadChunk(end, args);
      const bytes = hasChunk ? bytesIn(args) : undefined;
      const wasBegun = recording.head.isBegun;
      if (this.#recordHead()) {
        // Earlier middleware may hold the answer back for a COMMIT, and send an error in its place.
        if (this.#hasEarlierEnd && !wasBegun && hasWire(this.#req, res)) this.#awaitHead(true);
        recording.end(bytes, wasBegun);
      }
    }
    return this.#pass('end', end, args);
  }

  /**
   * Node throws at a chunk that is neither text nor bytes. If earlier middleware takes it, there is
   * no telling what was sent.
   * @param {Function} method
   * @param {any[]} args
   */
  #passBadChunk(method, args) {
    const result = method.apply(this.#res, args);
    this.#recording.giveUp();
    return result;
  }

  /**
   * Hands a call to earlier middleware and Node.
   * @param {Parameters<Hold['send']>[0]} name
   * @param {Function} method
   * @param {any[]} args
   * @returns {any}
   */
  #pass(name, method, args) {
    const [res, phase, hold] = [this.#res, this.#phase, this.#hold];
    this.#phase = 'passing';
    try {
      // With no hold a small chunk would leave at once, and the handler could reuse its buffer.
      if ((hold || this.#awaits) && isUint8Array(args[0])) args[0] = Buffer.from(args[0]);
      return hold ? hold.send(name, () => method.apply(res, args)) : method.apply(res, args);
    } finally {
      this.#phase = phase;
      if (!this.#recording.isSettled) this.#recording.head.skipChanges();
    }
  }

  /** @param {unknown} settling */
  #holdUntil(settling) {
    if (!(settling instanceof Promise)) return;
    const hold = (this.#hold = holdOutput(this.#req, this.#res));
    const release = () => {
      this.#hold = undefined;
      hold.end();
    };
    settling.then(release, (error) => {
      hold.discard(this.#res, error);
      release();
    });
  }
}

module.exports = { Capture };
