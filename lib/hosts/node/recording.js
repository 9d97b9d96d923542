'use strict';

const { isSuccess } = require('../../http/statuses');
const { Body } = require('../body');
const { SilenceTimer } = require('../silence');
const { Departure, isDisconnected, onRefusedPipeline, wasCutByServer } = require('./departure');

/** @import { IncomingMessage, ServerResponse } from 'node:http' */
/** @import { Answer } from '../../engine/records' */
/** @import { Exchange, Sender } from '../../http/exchange' */
/** @import { Fields, Head } from './head' */

/**
 * Decides what a response's answer is, and when it is known. While the client is there, the answer
 * is what the client gets. After it has left, handlers stop early and streams fail, and what they
 * leave behind must pass neither for a whole answer nor for failed work.
 */
class Recording {
  isSettled = false;
  /** @type {Departure | undefined} Set when the response closes before its answer is known. */
  departure = undefined;
  /** Set if the handler, behind later middleware, wrote nothing between a departure and its end. */
  wasEndedEarly = false;
  /** The status that the response had when the handler set out to stream it, or 0. */
  #streamStatus = 0;
  /** The size of the body when the client left, if the handler had begun to send it by then. */
  #sizeAtDeparture = -1;
  #isFlushed = false;
  /** @type {SilenceTimer | undefined} */
  #silence;
  #body;
  #req;
  #res;
  #exchange;
  #onAnswer;
  #senderOf;

  /**
   * @param {IncomingMessage} req
   * @param {ServerResponse} res
   * @param {Head} head
   * @param {Exchange} exchange
   * @param {(status: number) => Sender} senderOf
   * @param {(answer: Answer) => void} onAnswer Called once. A lost answer has no body.
   */
  constructor(req, res, head, exchange, senderOf, onAnswer) {
    this.#senderOf = senderOf;
    this.head = head;
    this.#body = new Body(exchange.maxBodyBytes);
    this.#req = req;
    this.#res = res;
    this.#exchange = exchange;
    this.#onAnswer = onAnswer;
  }

  /** @param {Fields | undefined} fields From `head.read`. */
  addHead(fields) {
    if (!fields || this.isSettled) return;
    if (this.#isFailureToSend(fields) && isDisconnected(this.#req)) return this.giveUp();
    this.head.accept(fields);
    this.#exchange.begin(fields.status, this.#senderOf(fields.status));
    this.#expectMore();
  }

  /**
   * With the client gone, an error handler can answer over a begun response, since Node never
   * marked its head as sent. A stream to that client fails too, after the work is done.
   * @param {Fields} fields
   */
  #isFailureToSend({ status }) {
    if (this.head.isBegun) return true;
    return this.#streamStatus !== 0 && status >= 400 && status !== this.#streamStatus;
  }

  /** The head is about to go to the client with no body. */
  flush() {
    this.#isFlushed = true;
    if (this.head.bodyLength() === 0) this.#settle(true);
  }

  /** @param {Buffer} bytes */
  write(bytes) {
    if (this.isSettled) return;
    this.#add(bytes);
    const [size, length] = [this.#body.size, this.head.bodyLength()];
    if (size >= length) this.#settle(size === length);
    else if (this.departure && this.#body.isTooLong) this.giveUp();
    else if (bytes.length > 0) this.#expectMore();
  }

  /**
   * @param {Buffer | undefined} bytes
   * @param {boolean} wasBegun Whether the head was begun before this call.
   */
  end(bytes, wasBegun) {
    if (this.isSettled) return;
    if (bytes) this.#add(bytes);
    const length = this.head.bodyLength();
    if (length !== Infinity) this.#settle(this.#body.size === length);
    else this.#settle(Boolean(bytes?.length) || !this.#isCutShort(wasBegun));
  }

  /** @param {Buffer} bytes */
  #add(bytes) {
    if (!this.head.isBodiless()) this.#body.add(bytes);
  }

  /**
   * Whether an `end` with no chunk is the handler giving up on a client that has left.
   * @param {boolean} wasBegun
   */
  #isCutShort(wasBegun) {
    const { departure, head } = this;
    if (!departure && !isDisconnected(this.#req)) return false;
    const { size } = this.#body;
    if (departure ? size === this.#sizeAtDeparture : wasBegun) return true;
    if (size > 0) return false;
    // An empty body is an answer, unless the head promised more or the handler never gave one.
    if (this.#isFlushed || this.#streamStatus || head.has('content-type')) return true;
    return (departure?.isFresh ?? true) && head.status === 200;
  }

  /** The handler has set out to stream the body. */
  stream() {
    this.#streamStatus ||= this.#res.statusCode;
    if (this.departure) this.#beginUnsent(this.#streamStatus);
    this.#expectMore();
  }

  /** The same for Express's `sendFile`, which never gets far once the client has left. */
  streamFile() {
    this.stream();
    if (this.departure) this.giveUp();
  }

  /**
   * The response is emitting `close`.
   * @param {boolean} owesDrain Whether the last write gave false.
   */
  close(owesDrain) {
    if (this.isSettled || this.departure) return;
    const { isBegun } = this.head;
    // A stream is unpiped now, so the rest will not come.
    if (this.#streamStatus || (isBegun && wasCutByServer(this.#req))) return this.giveUp();
    this.departure = new Departure(this.#res, owesDrain);
    this.#silence = new SilenceTimer(() => this.giveUp());
    if (isBegun) {
      this.#sizeAtDeparture = this.#body.size;
      this.#expectMore();
    }
    onRefusedPipeline(this.#res, () => this.stream());
  }

  #expectMore() {
    if (!this.isSettled) this.#silence?.restart();
  }

  /** The answer is lost. Its status still decides whether the key is freed. */
  giveUp() {
    this.#settle(false);
  }

  stop() {
    this.isSettled = true;
    this.departure?.end();
    this.#silence?.stop();
  }

  /** @param {number} status Of a response whose head never left. A success is the handler's. */
  #beginUnsent(status) {
    if (this.head.isBegun) return;
    this.#exchange.begin(status, isSuccess(status) ? 'handler' : this.#senderOf(status));
  }

  /** @param {boolean} isWhole */
  #settle(isWhole) {
    if (this.isSettled) return;
    // Later middleware has sent what it had of an unfinished body.
    if (this.wasEndedEarly && this.#body.size > 0) isWhole = false;
    this.stop();
    const { head } = this;
    const body = this.#body.take();
    const status = head.status || this.#streamStatus || this.#res.statusCode;
    this.#beginUnsent(status);
    this.#onAnswer({ body: isWhole ? body : undefined, head: head.changes, status });
  }
}

module.exports = { Recording };
