'use strict';

// Records a streamed body on its way from the handler to the framework. It reads on when the client
// has left, since nobody pulls the stream then, and the retry needs all of it.

const { PassThrough, Readable } = require('node:stream');
const { ignore } = require('../base/events');
const { shortLived } = require('../base/short-lived');
const { nextTurn } = require('../base/timers');
const { Body } = require('./body');
const { SilenceTimer } = require('./silence');

/** @import { ReadableStream as WebStream } from 'node:stream/web' */
/** @import { Exchange } from '../http/exchange' */

/**
 * @typedef {object} Reader
 * @property {() => Promise<{ done?: boolean, value?: any }>} read
 * @property {() => unknown} cancel
 */

/**
 * @typedef {object} Streamed All of a response but its body.
 * @property {number} status
 * @property {string} head
 * @property {unknown} length Its Content-Length, after which the client takes it for whole.
 * @property {AbortSignal} departure Aborts when the client leaves.
 * @property {() => boolean} [isHeeded] Whether the handler has that signal, and so may stop at it.
 */

/** @typedef {Pick<Streamed, 'departure' | 'isHeeded'>} Leaving */

/** A stream that never waits would otherwise hold up the event loop. */
const CHUNKS_PER_TURN = 1024;
/** How far it reads ahead of a client that is there, so that a short answer is stored unread. */
const AHEAD_BYTES = 16 * 1024;

/** The source of the stream that the framework gets. */
class Relay {
  /** @type {Buffer[]} Read, and not yet pulled. */
  #ahead = [];
  #aheadBytes = 0;
  #hasAnswered = false;
  /** @type {number | undefined} */
  #sizeAtDeparture;
  #silence = new SilenceTimer(() => this.#giveUp());
  /** @type {ReadableStreamDefaultController | undefined} Unset once the stream is cancelled. */
  #output;
  #onPull = ignore;
  #body;
  #exchange;
  #reader;
  #streamed;

  /**
   * @param {Reader} reader
   * @param {Exchange} exchange
   * @param {Streamed} streamed
   */
  constructor(reader, exchange, streamed) {
    this.#body = new Body(exchange.maxBodyBytes);
    this.#exchange = exchange;
    this.#reader = reader;
    this.#streamed = streamed;
  }

  /** @param {ReadableStreamDefaultController} output */
  start(output) {
    const { departure, status } = this.#streamed;
    this.#exchange.begin(status, 'handler');
    const onDeparture = () => this.#onDeparture();
    this.#output = output;
    if (departure.aborted) onDeparture();
    else departure.addEventListener('abort', onDeparture);
    this.#pump()
      .catch(async (error) => {
        await this.#giveUp();
        this.#output?.error(error);
      })
      .finally(() => {
        this.#silence.stop();
        departure.removeEventListener('abort', onDeparture);
      });
  }

  pull() {
    this.#passOn();
    this.#onPull();
  }

  cancel() {
    this.#output = undefined;
    this.#onDeparture();
  }

  get #isAnswered() {
    return this.#hasAnswered || this.#exchange.isSettled;
  }

  async #pump() {
    const body = this.#body;
    const length = Number(this.#streamed.length ?? Infinity);
    for (let count = 1; ; count++) {
      const { done, value } = await this.#reader.read();
      if (done) break;
      const bytes = Buffer.from(value);
      body.add(bytes);
      if (body.isTooLong || body.size >= length) await this.#settle(body.size === length);
      if (this.#output) {
        this.#ahead.push(bytes);
        this.#aheadBytes += bytes.length;
      }
      if (Number(this.#output?.desiredSize) > 0) this.#passOn();
      const hasLeft = this.#sizeAtDeparture !== undefined;
      if (hasLeft && this.#isAnswered) return this.#stopReading();
      if (hasLeft && bytes.length > 0) this.#silence.restart();
      const isFull = this.#aheadBytes >= AHEAD_BYTES || this.#ahead.length >= CHUNKS_PER_TURN;
      if (isFull && hasLeft) this.#passOn();
      if (isFull && !hasLeft) {
        await new Promise((resolve) => (this.#onPull = shortLived(() => resolve(undefined))));
      } else if (count % CHUNKS_PER_TURN === 0) await nextTurn();
    }
    await this.#settle(length === Infinity && !this.#mayHaveStopped());
    this.#passOn();
    this.#output?.close();
  }

  /** Whether the stream's end may be its handler giving up on a client that has left. */
  #mayHaveStopped() {
    const { departure, isHeeded } = this.#streamed;
    return this.#body.size === this.#sizeAtDeparture || (departure.aborted && isHeeded?.());
  }

  #passOn() {
    const ahead = this.#ahead.splice(0);
    this.#aheadBytes = 0;
    if (ahead.length > 0) this.#output?.enqueue(Buffer.concat(ahead));
  }

  #onDeparture() {
    if (this.#sizeAtDeparture !== undefined) return;
    this.#sizeAtDeparture = this.#body.size;
    if (this.#isAnswered) return this.#stopReading();
    this.#silence.restart();
    this.#onPull();
  }

  #stopReading() {
    // `Readable.toWeb` throws an uncaught error if it is cancelled in the turn of a read.
    nextTurn()
      .then(() => this.#reader.cancel())
      .catch(ignore);
    this.#onPull();
  }

  async #giveUp() {
    const settling = this.#settle(false);
    this.#stopReading();
    await Promise.resolve(settling).catch(ignore);
  }

  /** @param {boolean} isWhole */
  #settle(isWhole) {
    if (this.#isAnswered) return undefined;
    this.#hasAnswered = true;
    const { status, head } = this.#streamed;
    const body = this.#body.take();
    return this.#exchange.answer({ status, head, body: isWhole ? body : undefined });
  }
}

/**
 * Gives a stream of the same bytes, which ends only once the key is settled.
 * @param {Reader} reader
 * @param {Exchange} exchange
 * @param {Streamed} streamed
 * @returns {ReadableStream}
 */
const relay = (reader, exchange, streamed) =>
  new ReadableStream(new Relay(reader, exchange, streamed));

/**
 * As `relay`, for either kind of stream. The result is of the same kind.
 * @param {any} source
 * @param {Exchange} exchange
 * @param {Streamed} streamed
 */
function relayStream(source, exchange, streamed) {
  if (source.locked) {
    // Nothing can read it, and the framework says so.
    const { status, head } = streamed;
    Promise.resolve(exchange.answerWith(status, head, undefined)).catch(ignore);
    return source;
  }
  if (source.getReader) return relay(source.getReader(), exchange, streamed);
  // Older streams can only be piped.
  const readable = source[Symbol.asyncIterator] ? source : new PassThrough();
  if (readable !== source) {
    source.on('error', (/** @type {Error} */ error) => readable.destroy(error)).pipe(readable);
  }
  const chunks = readable[Symbol.asyncIterator]();
  const reader = {
    read: () => chunks.next(),
    cancel: () => (source.destroy?.(), readable.destroy()),
  };
  // The framework may start to listen only after the source has failed.
  const relayed = /** @type {WebStream} */ (relay(reader, exchange, streamed));
  return Readable.fromWeb(relayed).on('error', ignore);
}

module.exports = { relay, relayStream };
