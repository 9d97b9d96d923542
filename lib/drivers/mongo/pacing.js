'use strict';

const { performance } = require('node:perf_hooks');
const { clearTimeout, setTimeout } = require('../../base/timers');

/** @import { Transport } from '../batcher' */
/** @typedef {Array<() => void>} Queue */

const MOST_AT_ONCE = 3;
const SHORTEST_PATIENCE_MS = 100;
const LONGEST_PATIENCE_MS = 400;

/**
 * Holds calls back while earlier batches of any kind are on their way, so that a slow server gets fewer
 * and larger commands. The client's pool would open a connection for each, and slow it further. The
 * kinds take turns, so that a crowd of large answers or locked documents holds up no other kind.
 */
class Pacer {
  /** @type {Set<NodeJS.Timeout>} A timer for each batch that is on its way. */
  #underWay = new Set();
  /** @type {Set<Queue>} Each kind that has a batch waiting, in the order of their turns. */
  #waiting = new Set();
  /** @type {Queue} It gets every second turn, since leases hang on it. */
  #renewals = [];
  #isRenewalsTurn = false;
  /** After this long a batch may have met a lock or a dead connection, which must not hold up the rest. */
  #patienceMs = SHORTEST_PATIENCE_MS;

  #serve() {
    while (this.#waiting.size > 0 && this.#underWay.size < MOST_AT_ONCE) {
      this.#isRenewalsTurn = !this.#isRenewalsTurn && this.#renewals.length > 0;
      const [queue] = this.#isRenewalsTurn ? [this.#renewals] : this.#waiting;
      const sendNext = queue.shift();
      this.#waiting.delete(queue);
      if (queue.length > 0) this.#waiting.add(queue);
      sendNext?.();
    }
  }

  /** @type {(send: Transport['send'], isRenewal: boolean) => Transport} */
  pace(send, isRenewal) {
    const queue = isRenewal ? this.#renewals : [];
    return {
      whenReady: (sendNext) => {
        queue.push(sendNext);
        this.#waiting.add(queue);
        this.#serve();
      },
      send: (calls, largest) => this.#whileUnderWay(() => send(calls, largest)),
    };
  }

  /** @param {() => Promise<unknown[]>} send */
  async #whileUnderWay(send) {
    const makeRoom = () => (clearTimeout(timer), this.#underWay.delete(timer), this.#serve());
    const [timer, sentAt] = [setTimeout(makeRoom, this.#patienceMs).unref(), performance.now()];
    this.#underWay.add(timer);
    try {
      const replies = await send();
      this.#learn(performance.now() - sentAt);
      return replies;
    } finally {
      makeRoom();
    }
  }

  /** @param {number} tookMs Patience grows at once with a server that slows, and shrinks by degrees. */
  #learn(tookMs) {
    const wantedMs = Math.max(3 * tookMs, 0.9 * this.#patienceMs, SHORTEST_PATIENCE_MS);
    this.#patienceMs = Math.min(wantedMs, LONGEST_PATIENCE_MS);
  }
}

module.exports = { Pacer };
