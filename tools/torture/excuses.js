'use strict';

// When a key may run twice. It goes by what was done to the servers, and by what handlers did,
// never by what oncekey reports.

/**
 * @typedef {object} Outage
 * @property {'kill' | 'pause' | 'break' | 'delay'} kind A break ends connections to the store. In a
 *   delay they stay, and get no answer.
 * @property {string} [server] The one process that it hit. Without this, it hit them all.
 * @property {string} [key] The one record that was out of reach. Without this, all were.
 * @property {number} from
 * @property {number} to
 */

/**
 * @typedef {object} Run
 * @property {string} key
 * @property {string} server
 * @property {number} arrivedAt When its request reached the server.
 * @property {number} at When its handler started.
 * @property {string} [ending] One of `endings.js`.
 * @property {number} [threwLateAt] When its handler threw, if a timeout had answered by then.
 */

/** @param {Outage} outage @param {Run} run */
const concerns = ({ server, key }, run) =>
  (server ?? run.server) === run.server && (key ?? run.key) === run.key;

/**
 * Whether an outage, or a throw that abandoned the key, explains why `second` ran, although `first` had.
 * @param {{ first: Run, second: Run, mode: string, outages: Outage[], leaseMs: number }} history
 */
function isExcused({ first, second, mode, outages, leaseMs }) {
  if (first.threwLateAt <= second.at) return true;
  const isLong = ({ from, to }) => to - from > leaseMs;

  const interruptsFirst = (outage) => {
    if (!concerns(outage, first) || outage.from > second.at) return false;
    // However short a break is, Postgres rolls back the transaction that it ends.
    if (mode === 'transaction' && outage.kind === 'break') return outage.to >= first.arrivedAt;
    return (outage.kind === 'kill' || isLong(outage)) && outage.to >= first.at;
  };

  // An owner can be paused just as its handler starts, and so run after the one that replaced it.
  const heldBack = (late, other) => (outage) =>
    outage.kind === 'pause' &&
    concerns(outage, late) &&
    isLong(outage) &&
    late.arrivedAt <= outage.to &&
    outage.from <= Math.min(late.at, other.at);

  return [interruptsFirst, heldBack(second, first), heldBack(first, second)].some((explains) =>
    outages.some(explains),
  );
}

/** Whether a run may have lost its lease by the time `at`, so that a second one would be excused. */
const mayBeAbandoned = ({ run, at, ...rest }) =>
  isExcused({ first: run, second: { ...run, at }, ...rest });

module.exports = { concerns, isExcused, mayBeAbandoned };
