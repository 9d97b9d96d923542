'use strict';

const { performance } = require('node:perf_hooks');
const { timedOut } = require('../base/clock');
const { failure } = require('../base/errors');
const { clearTimeout, setImmediate, setTimeout } = require('../base/timers');
const { detached } = require('../base/tracing');
const { hadNoEffect, noEffect, withUnknownEffect } = require('./contract');

/** @import { Op, Timed } from './contract' */

/**
 * @typedef {object} Call
 * @property {Op} op
 * @property {any} args
 * @property {number} bytes Of the record that it carries, or that its reply will.
 * @property {number} giveUpAt
 * @property {(reply: unknown) => void} resolve
 * @property {(error: unknown) => void} reject
 */

/**
 * @typedef {object} Transport
 * @property {(calls: Call[], largest: number | undefined) => Promise<unknown[]>} send Gives
 *   `ONE_BY_ONE`, or for each call a reply, an `Error` or a `SendAlone`, which is also the reply to give in place of a record
 *   of more than `largest` bytes.
 * @property {(send: () => void) => void} [whenReady] Calls back when one more batch can be sent.
 * @property {(error: unknown) => boolean} [isCallFault] Whether one call may have failed its batch.
 * @property {number} [maxCalls]
 * @property {boolean} [isEager] Whether a lone call may leave at once. A handler may block the loop just
 *   after, so that suits only a store that takes each batch whole, in one message.
 */

const MAX_CALLS = 256;
const MAX_BATCH_BYTES = 1 << 20;
const MAX_REPLY_BYTES = 4 << 20;
const LARGEST_UNSKIPPED_BYTES = 32 << 10;
const LARGE_RECORD_BYTES = 256 << 10;
/** Of large records on their way at once. This much delays the small ones behind them very little. */
const MAX_LARGE_BYTES = 8 << 20;
const PARTS_OF_FAILED_BATCH = 16;
const REPLIES_PER_TURN = 32;
/** After this many calls that had no company, the next does not wait a turn for any. */
const LONE_STREAK = 8;

/** @type {unknown[]} The replies to a batch that was not sent, since its calls cannot go together. */
const ONE_BY_ONE = [];

/** The reply to a call that had no effect, and is to be sent again by itself. */
class SendAlone {
  /** @param {number} bytes What its reply will take. */
  constructor(bytes) {
    this.bytes = bytes;
  }
}

/**
 * Drops a call whose caller has left, which would only delay those who have not.
 * @param {Call} call
 * @param {number} now
 */
function isStillWanted(call, now) {
  if (now >= call.giveUpAt) call.reject(noEffect(timedOut()));
  return now < call.giveUpAt;
}

/** @type {(call: Call) => Call} One whose batch failed, and may have been applied in part. */
const inDoubt = (call) => ({ ...call, reject: (error) => call.reject(withUnknownEffect(error)) });

/** Sends the calls of one event-loop turn together, such that none is the worse for the others. */
class Batcher {
  /** @type {Call[]} */
  #queue = [];
  #isScheduled = false;
  #batchesUnderWay = 0;
  /** How many batches in a row have had one call, and no other batch beside them. */
  #loneStreak = 0;
  /** @type {Call[]} */
  #aloneQueue = [];
  #aloneBytes = 0;
  #send;
  #whenReady;
  #isCallFault;
  #maxCalls;
  #isEager;

  /** @param {Transport} transport */
  constructor({ send, whenReady = (now) => now(), isCallFault, maxCalls = MAX_CALLS, isEager }) {
    this.#isEager = isEager;
    this.#send = detached(send);
    this.#whenReady = detached(whenReady);
    this.#isCallFault = isCallFault;
    this.#maxCalls = maxCalls;
  }

  /**
   * @param {Op} op
   * @param {Timed & { record?: string, to?: string }} args
   * @returns {Promise<any>}
   */
  add(op, args) {
    const bytes = (args.record ?? args.to)?.length ?? 0;
    const now = performance.now();
    const giveUpAt = now + (args.timeoutMs ?? Infinity);
    return new Promise((resolve, reject) => {
      const call = { op, args, bytes, giveUpAt, resolve, reject };
      if (bytes > LARGE_RECORD_BYTES) this.#queueAlone(call);
      else this.#queue.push(call);
      if (this.#isScheduled) return;
      this.#isScheduled = true;
      const isAlone = this.#loneStreak >= LONE_STREAK && this.#batchesUnderWay === 0;
      if (isAlone && this.#isEager) this.flush();
      else setImmediate(this.#flushAfterTurn, now);
    });
  }

  /** @param {number} queuedAt A handler may have blocked the loop since, and its mates still wait. */
  #flushAfterTurn = (queuedAt) => {
    const turnMs = performance.now() - queuedAt;
    for (const call of this.#queue) call.giveUpAt += turnMs;
    for (const call of this.#aloneQueue) call.giveUpAt += turnMs;
    this.#isScheduled = this.#queue.length > 0;
    if (this.#isScheduled) this.flush();
  };

  flush = () => this.#whenReady(this.#sendNextBatch);

  #sendNextBatch = () => {
    const now = performance.now();
    const batch = [];
    let [taken, bytes] = [0, 0];
    for (const call of this.#queue) {
      if (batch.length === this.#maxCalls || bytes >= MAX_BATCH_BYTES) break;
      taken++;
      if (!isStillWanted(call, now)) continue;
      batch.push(call);
      bytes += call.bytes;
    }
    this.#queue.splice(0, taken);
    this.#isScheduled = this.#queue.length > 0;
    if (batch.length > 0) this.#sendTogether(batch);
    if (this.#isScheduled) queueMicrotask(this.flush);
  };

  /** @param {Call[]} calls */
  #sendTogether(calls) {
    const share = Math.ceil(MAX_REPLY_BYTES / Math.max(calls.length, 4));
    const skips = calls.some(({ args }) => args.skipsLarge);
    const isLone = this.#batchesUnderWay++ === 0 && calls.length === 1;
    this.#loneStreak = isLone ? this.#loneStreak + 1 : 0;
    this.#send(calls, skips ? Math.min(share, LARGEST_UNSKIPPED_BYTES) : share).then(
      (replies) => {
        this.#batchesUnderWay--;
        if (replies === ONE_BY_ONE) this.#sendInParts(calls, 1);
        else this.#deliver(calls, replies, 0);
      },
      (error) => {
        this.#batchesUnderWay--;
        const mayBeOneCall = calls.length > 1 && this.#isCallFault?.(error);
        if (!mayBeOneCall) return calls.forEach((call) => call.reject(error));
        const again = hadNoEffect(error) ? calls : calls.map(inDoubt);
        this.#sendInParts(again, Math.ceil(calls.length / PARTS_OF_FAILED_BATCH));
      },
    );
  }

  /**
   * @param {Call[]} calls
   * @param {number} size
   */
  #sendInParts(calls, size) {
    for (let from = 0; from < calls.length; from += size) {
      this.#whenReady(() => {
        const now = performance.now();
        const part = calls.slice(from, from + size).filter((call) => isStillWanted(call, now));
        if (part.length > 0) this.#sendTogether(part);
      });
    }
  }

  /**
   * Resolves 32 replies at a time, so that Node and the database work at once.
   * @param {Call[]} calls
   * @param {unknown[]} replies
   * @param {number} from
   */
  #deliver = (calls, replies, from) => {
    const to = Math.min(from + REPLIES_PER_TURN, calls.length);
    for (let at = from; at < to; at++) {
      const [call, reply] = [calls[at], replies[at]];
      if (reply instanceof Error) call.reject(reply);
      else if (!(reply instanceof SendAlone)) call.resolve(reply);
      else if (call.args.skipsLarge) call.reject(failure('the record is large', 'SKIPPED'));
      else this.#queueAlone({ ...call, bytes: reply.bytes });
    }
    // Two turns on, since the next one sends what these callers are about to ask.
    if (to < calls.length) setImmediate(() => setImmediate(this.#deliver, calls, replies, to));
  };

  /** @param {Call} call */
  #queueAlone(call) {
    // Smallest first, or a record of 300 KB would wait for a hundred of 8 MB.
    const after = this.#aloneQueue.findLastIndex(({ bytes }) => bytes <= call.bytes * 2);
    this.#aloneQueue.splice(after + 1, 0, call);
    this.#sendAloneWhileRoom();
  }

  #sendAloneWhileRoom() {
    while (this.#aloneQueue.length > 0) {
      const [call] = this.#aloneQueue;
      if (this.#aloneBytes >= MAX_LARGE_BYTES && call.bytes > 0) return;
      this.#aloneQueue.shift();
      if (!isStillWanted(call, performance.now())) continue;
      this.#aloneBytes += call.bytes;
      this.#whenReady(() => this.#sendAlone(call));
    }
  }

  /** @param {Call} call */
  async #sendAlone(call) {
    let heldBytes = call.bytes;
    const makeRoom = () => {
      this.#aloneBytes -= heldBytes;
      heldBytes = 0;
      this.#sendAloneWhileRoom();
    };
    // A call on a dead connection may never end.
    const { timeoutMs } = call.args;
    const timer = timeoutMs === undefined ? undefined : setTimeout(makeRoom, timeoutMs).unref();
    await this.#send([call], undefined).then(
      (replies) => this.#deliver([call], replies, 0),
      call.reject,
    );
    clearTimeout(timer);
    makeRoom();
  }
}

module.exports = { Batcher, ONE_BY_ONE, SendAlone };
