'use strict';

// What can happen to one server. Each fault ends with its seat sound again, and gives the `kind` of
// outage that it was, if any. See `excuses.js` for the kinds.

const { setTimeout: sleep } = require('node:timers/promises');

// A lease is renewed after a third of it has passed, so an outage of about half a lease or more
// can end it. No fault is near that length, which leaves no doubt about what it may cost.
const longMs = ({ leaseMs, random }) => leaseMs * (1.2 + random());
const shortMs = ({ leaseMs, random }) => leaseMs * 0.15 * random();
const eitherMs = (dice) => (dice.random() < 0.5 ? shortMs(dice) : longMs(dice));

const breaking =
  (begin, lengthMs) =>
  async ({ relay }, dice) => {
    begin(relay);
    await sleep(lengthMs(dice));
    relay.up();
    return 'break';
  };

const PROCESS_FAULTS = {
  async kills(seat) {
    await seat.child.kill();
    await seat.start();
    return 'kill';
  },

  async pauses(seat, dice) {
    seat.child.process.kill('SIGSTOP');
    await sleep(longMs(dice));
    seat.child.process.kill('SIGCONT');
    return 'pause';
  },
};

const NETWORK_FAULTS = {
  cuts: breaking((relay) => relay.down(), eitherMs),
  silences: breaking((relay) => relay.silence(), eitherMs),
  lostReplies: breaking((relay) => relay.loseReplies(), eitherMs),
  deadConnections: breaking((relay) => relay.silenceEstablished(), longMs),

  async lateReplies({ relay }, dice) {
    relay.stall(dice.random() < 0.5 ? 'replies' : undefined);
    await sleep(eitherMs(dice));
    relay.resume();
    return 'delay';
  },

  /** A round trip takes either a small part of the lease, or more than all of it. */
  async slowdowns({ relay }, { leaseMs, random }) {
    const isSevere = random() < 0.5;
    const delayMs = leaseMs * (isSevere ? 0.55 + random() * 0.15 : random() * 0.03);
    relay.delayMs = delayMs;
    await sleep(leaseMs * 1.5);
    relay.delayMs = 0;
    // What is under way still arrives late.
    await sleep(delayMs);
    return isSevere ? 'delay' : undefined;
  },
};

const POOL_FAULTS = {
  /** Every handler of the server holds a connection of its pool, for longer than a lease. */
  async busyPools(seat, dice) {
    const lengthMs = longMs(dice) + dice.leaseMs;
    seat.poolIsBusyUntil = Date.now() + lengthMs;
    await sleep(lengthMs);
  },
};

module.exports = { NETWORK_FAULTS, POOL_FAULTS, PROCESS_FAULTS, longMs };
