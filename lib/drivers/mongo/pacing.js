'use strict';

const { clearTimeout, setTimeout } = require('../../base/timers');

/** @import { Transport } from '../batcher' */

const MOST_AT_ONCE = 2;
/** By then a batch may have met a lock or a dead connection, which must not hold up the rest. */
const OVERDUE_MS = 100;

/**
 * Holds calls back while earlier batches are on their way, so that a slow server gets fewer and larger
 * commands. The client's pool would open a connection for each, and slow it further.
 * @param {Transport['send']} send
 * @returns {Transport}
 */
function paced(send) {
  /** @type {Set<NodeJS.Timeout>} A timer for each batch that is on its way. */
  const underWay = new Set();
  /** @type {Array<() => void>} */
  const waiting = [];

  function serve() {
    while (waiting.length > 0 && underWay.size < MOST_AT_ONCE) waiting.shift()?.();
  }

  return {
    whenReady: (sendNext) => (waiting.push(sendNext), serve()),
    send(calls, largest) {
      const makeRoom = () => (clearTimeout(timer), underWay.delete(timer), serve());
      const timer = setTimeout(makeRoom, OVERDUE_MS).unref();
      underWay.add(timer);
      return send(calls, largest).finally(makeRoom);
    },
  };
}

module.exports = { paced };
