'use strict';

// Virtual time, and the processes that live in it. Nothing here reads a real clock.

const { setImmediate: afterMicrotasks } = require('node:timers/promises');
const { Clock } = require('../../lib/base/clock');

const EPOCH = Date.UTC(2030, 0, 1);

/** A seeded generator (mulberry32), and the ways to draw from it. */
class Random {
  #state;

  constructor(seed) {
    this.#state = Math.imul(seed, 0x9e3779b1);
  }

  fraction() {
    let bits = (this.#state = (this.#state + 0x6d2b79f5) | 0);
    bits = Math.imul(bits ^ (bits >>> 15), bits | 1);
    bits ^= bits + Math.imul(bits ^ (bits >>> 7), bits | 61);
    return ((bits ^ (bits >>> 14)) >>> 0) / 2 ** 32;
  }

  chance(probability) {
    return this.fraction() < probability;
  }

  between(least, most) {
    return least + Math.floor(this.fraction() * (most - least + 1));
  }

  pick(choices) {
    return choices[this.between(0, choices.length - 1)];
  }
}

class World {
  now = 0;
  /** Lines of `[time, text]`, if the run is traced. */
  trace;
  /** The latest first, and among those of one time, the first to be scheduled last. */
  #events = [];

  constructor(seed, isTraced) {
    this.random = new Random(seed);
    this.trace = isTraced ? [] : undefined;
  }

  log(time, describe) {
    this.trace?.push([time, describe()]);
  }

  /** With a `process`, the event waits while that is paused, and is dropped once it has died. */
  schedule(event) {
    const events = this.#events;
    let index = events.length;
    while (index > 0 && events[index - 1].at <= event.at) index--;
    events.splice(index, 0, event);
    return event;
  }

  at(time, action) {
    this.schedule({ at: time, action });
  }

  /** The events that are still to happen. */
  get pending() {
    return this.#events.filter(isLive);
  }

  /** Events of one moment run before any promise does, as the replies of one batch would. */
  async runUntil(limit) {
    const events = this.#events;
    while (events.length > 0 && events.at(-1).at <= limit) {
      this.now = Math.max(this.now, events.at(-1).at);
      let hasActed = false;
      while (events.length > 0 && events.at(-1).at <= this.now) {
        const event = events.pop();
        if (!isLive(event)) continue;
        if (event.process?.resumesAt > this.now) {
          this.schedule(Object.assign(event, { at: event.process.resumesAt }));
        } else {
          event.action();
          hasActed = true;
        }
      }
      if (hasActed) await afterMicrotasks();
    }
    this.now = limit;
  }
}

const isLive = ({ isCancelled, process }) => !isCancelled && !process?.isDead;

function unref() {
  return this;
}

class Process {
  isDead = false;
  resumesAt = 0;
  #world;

  constructor(world, name) {
    this.#world = world;
    this.name = name;
    this.clock = new Clock({
      now: () => this.now,
      date: () => EPOCH + this.now,
      setTimeout: (action, ms) => this.at(this.now + Math.max(1, Math.ceil(ms)), action),
      clearTimeout: (timer) => timer && (timer.isCancelled = true),
      setImmediate: (action) => this.at(this.now, action),
      tokenPrefix: `${name}.`,
    });
  }

  /** Code that blocks the loop runs ahead of the world, so what follows it is stamped later. */
  get now() {
    return Math.max(this.#world.now, this.resumesAt);
  }

  at(time, action) {
    return this.#world.schedule({ at: time, action, process: this, unref });
  }

  /** Called from its own code this is a blocked loop, and from outside a SIGSTOP. */
  pause(ms) {
    this.log(() => `stands still for ${ms} ms`);
    this.resumesAt = this.now + ms;
  }

  log(describe) {
    this.#world.log(this.now, () => `${this.name} ${describe()}`);
  }
}

module.exports = { Process, World };
