'use strict';

const { performance } = require('node:perf_hooks');
const { systemClock } = require('../../base/clock');
const { isRejection } = require('./errors');
const { IF_BACKEND_IS } = require('./sql');

/** @import { Result } from './connections' */

// A plan that was made for an empty table scans all of it, however it has grown since.
const CALLS_PER_PLAN = 100;
const PLAN_LIFETIME_MS = 2000;

/** @type {Map<string, string>} By statement. No other process has the same names. */
const names = new Map();

/** @param {string} text */
function nameOf(text) {
  if (!names.has(text)) names.set(text, `oncekey_${systemClock.newToken()}`);
  return names.get(text);
}

/**
 * Has a busy connection keep the plans of its statements for one row, which take longer to plan than
 * to run. Behind a pooler it keeps none, since the next statement may reach another session.
 */
class Prepared {
  #calls = 0;
  #plannedAt = -Infinity;
  /** @type {boolean | undefined} */
  #mayPrepare;
  #client;

  /** @param {any} client */
  constructor(client) {
    this.#client = client;
  }

  /** @type {(text: string, values: unknown[]) => Promise<Result>} */
  query(text, values) {
    if (this.#mayPrepare !== false && ++this.#calls % CALLS_PER_PLAN === 0) {
      return this.#planAnew().then(() => this.query(text, values));
    }
    return performance.now() - this.#plannedAt < PLAN_LIFETIME_MS
      ? this.#client.query({ name: nameOf(text), text, values })
      : this.#client.query(text, values);
  }

  async #planAnew() {
    const client = this.#client;
    this.#plannedAt = -Infinity;
    try {
      // A pooler makes up the process id that it tells its client.
      this.#mayPrepare ??= (await client.query(IF_BACKEND_IS, [client.processID])).rowCount === 1;
      if (!this.#mayPrepare) return;
      await client.query('DISCARD PLANS');
      this.#plannedAt = performance.now();
    } catch (error) {
      if (!isRejection(error)) throw error;
      this.#mayPrepare = false;
    }
  }
}

module.exports = { Prepared };
