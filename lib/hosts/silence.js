'use strict';

// The one rule for a body whose client has left. The retry needs all of it, so it is recorded for as
// long as it goes on. It is lost once it has been silent for a while, or has gone on for too long.

const { performance } = require('node:perf_hooks');
const { clearTimeout, setTimeout } = require('../base/timers');

const SILENCE_MS = 2000;
/** The lease is held meanwhile, and a heartbeat never ends. */
const LONGEST_MS = 15 * 60_000;

class SilenceTimer {
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  /** @type {number | undefined} */
  #endsAt;
  #onLost;

  /** @param {() => void} onLost */
  constructor(onLost) {
    this.#onLost = onLost;
  }

  /** Call it when the client leaves a begun body, and for each later chunk. */
  restart() {
    const now = performance.now();
    if (now > (this.#endsAt ??= now + LONGEST_MS)) return;
    this.stop();
    this.#timer = setTimeout(this.#onLost, SILENCE_MS).unref();
  }

  stop() {
    clearTimeout(this.#timer);
  }
}

module.exports = { SilenceTimer };
