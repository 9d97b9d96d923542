'use strict';

const { setImmediate } = require('node:timers');

/** @import { Op } from './contract' */

const MAX_CALLS = 256;
const MAX_CHARACTERS = 1024 * 1024;

const REPLIES_PER_TURN = 32;

/**
 * Callers that are answered together call again together, so the store and this process would
 * take turns to idle. Answered a part at a time, they keep both busy.
 * @param {Array<(reply: unknown) => void>} callers
 * @param {unknown[]} replies
 * @param {number} from
 */
function deliver(callers, replies, from) {
  const to = Math.min(from + REPLIES_PER_TURN, callers.length);
  for (let at = from; at < to; at++) {
    const reply = replies[at];
    callers[at](reply instanceof Error ? Promise.reject(reply) : reply);
  }
  // Two turns on, since the next one sends what these callers are about to ask.
  if (to < callers.length) setImmediate(() => setImmediate(deliver, callers, replies, to));
}

/**
 * Gathers the calls made in one turn of the event loop.
 * @template {Op} Call
 */
class Batcher {
  /** @type {Call[]} */
  #ops = [];
  /** @type {Array<(reply: unknown) => void>} */
  #callers = [];
  #characters = 0;
  #send;

  /** @param {(ops: Call[]) => Promise<unknown[]>} send Gives for each call a reply, a promise of one, or an `Error`. */
  constructor(send) {
    this.#send = send;
  }

  /**
   * @param {Call} op
   * @returns {Promise<any>}
   */
  add(op) {
    const characters = 'record' in op ? op.record.length : 0;
    if (this.#ops.length === MAX_CALLS || this.#characters + characters > MAX_CHARACTERS) {
      this.flush();
    }
    if (this.#ops.length === 0) setImmediate(this.flush);
    this.#ops.push(op);
    this.#characters += characters;
    return new Promise((resolve) => this.#callers.push(resolve));
  }

  flush = () => {
    const [ops, callers] = [this.#ops, this.#callers];
    if (ops.length === 0) return;
    this.#ops = [];
    this.#callers = [];
    this.#characters = 0;
    this.#send(ops).then(
      (replies) => {
        // A reply that is still a promise cannot wait its turn: it might reject unhandled.
        replies.forEach((reply, at) => reply instanceof Promise && callers[at](reply));
        deliver(callers, replies, 0);
      },
      (error) => callers.forEach((resolve) => resolve(Promise.reject(error))),
    );
  };
}

module.exports = { Batcher };
