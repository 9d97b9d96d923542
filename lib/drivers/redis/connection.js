'use strict';

const { performance } = require('node:perf_hooks');
const { clearInterval, clearTimeout, setInterval, setTimeout } = require('node:timers');
const { overdueAfter, withDeadline } = require('../../base/deadline');
const { withoutCommand } = require('./client');
const { SCRIPT, SCRIPT_SHA } = require('./script');

/** @import { Client, Duplicate } from './client' */

const STANDBY_PAUSE_MS = 250;
const LONGEST_CONNECT_MS = 1500;
const FIRST_LINE = "return string.sub(redis.call('GET', KEYS[1]) or '', 1, 100)";

/**
 * Runs the script on the user's client. A connection can go silent without closing, and neither
 * client notices for many minutes. It is not ours to close, so while it leaves a call overdue, the
 * calls go to a standby: a duplicate of the client.
 */
class Connection {
  /** Calls that the user's client has held for too long, and still holds. */
  #overdue = 0;
  /** @type {Duplicate | undefined} */
  #standby;
  #isStandbyReady = false;
  /** @type {Set<object>} The calls that the standby has yet to answer. */
  #standbyCalls = new Set();
  #nextStandbyAt = 0;
  #failedStandbys = 0;
  /** @type {NodeJS.Timeout | undefined} */
  #watch;
  #mayUseDigest = true;
  /** @type {{ reserve?: [string, string], complete?: [string, string] }} */
  #lastWritten = {};
  #client;
  #probeKey;

  /**
   * @param {Client} client
   * @param {string} probeKey Any key that the client may read.
   */
  constructor(client, probeKey) {
    this.#client = client;
    this.#probeKey = probeKey;
  }

  /**
   * Notes a write, by which a standby can show that it is on the same database.
   * @param {'reserve' | 'complete'} op
   * @param {string} key
   * @param {string} mark Its token or receipt.
   */
  noteWrite(op, key, mark) {
    this.#lastWritten[op] = [key, mark];
  }

  /**
   * @param {string[]} keys
   * @param {string[]} args
   * @param {number} timeoutMs
   * @returns {Promise<unknown[]>}
   */
  async run(keys, args, timeoutMs) {
    if (this.#overdue > 0) this.#openStandby(timeoutMs);
    const standby = this.#overdue > 0 && this.#isStandbyReady ? this.#standby : undefined;
    let isOverdue = false;
    const onOverdue = () => {
      if (standby) return this.#closeStandby(standby);
      isOverdue = true;
      this.#overdue++;
      this.#openStandby(timeoutMs);
    };
    const timer = setTimeout(onOverdue, standby ? timeoutMs : overdueAfter(timeoutMs)).unref();
    if (standby) this.#standbyCalls.add(keys);
    try {
      return await this.#evaluate(standby?.client ?? this.#client, keys, args);
    } catch (error) {
      throw withoutCommand(error);
    } finally {
      clearTimeout(timer);
      if (isOverdue) this.#overdue--;
      if (standby) this.#standbyCalls.delete(keys);
    }
  }

  /**
   * Sends the script's source if the server does not have it, or does not allow EVALSHA.
   * @param {Client} client
   * @param {string[]} keys
   * @param {string[]} args
   */
  async #evaluate(client, keys, args) {
    if (!client.evalSha || !this.#mayUseDigest) return client.eval(SCRIPT, keys, args);
    try {
      return await client.evalSha(SCRIPT_SHA, keys, args);
    } catch (error) {
      if (String(error).includes('NOSCRIPT')) return client.eval(SCRIPT, keys, args);
      if (!/(NOPERM|unknown command|not allowed).*evalsha/i.test(String(error))) throw error;
      const replies = await client.eval(SCRIPT, keys, args);
      this.#mayUseDigest = false;
      return replies;
    }
  }

  /** @param {number} timeoutMs */
  async #openStandby(timeoutMs) {
    const client = this.#client;
    const isDue = !this.#standby && performance.now() >= this.#nextStandbyAt;
    if (!isDue || !client.duplicate || !client.looksConnected()) return;
    let standby;
    try {
      standby = this.#standby = client.duplicate();
      this.#watch = setInterval(this.#closeIfUnneeded, STANDBY_PAUSE_MS).unref();
      // Mostly short, to be quick once the network is back, and now and then long, for a slow one.
      const isPatient = ++this.#failedStandbys % 4 === 0;
      const waitMs = isPatient ? Math.max(timeoutMs, LONGEST_CONNECT_MS) : LONGEST_CONNECT_MS;
      const isUsable = await withDeadline(this.#isOnSameDatabase(standby), waitMs, true);
      if (!isUsable || this.#standby !== standby) return this.#closeStandby(standby);
      this.#isStandbyReady = true;
      this.#failedStandbys = 0;
    } catch {
      // The user's client is still there, and its calls report the failure.
      this.#closeStandby(standby);
    }
  }

  /** @param {Duplicate} standby */
  async #isOnSameDatabase({ client, connected, hasSameDatabase }) {
    await connected;
    if (hasSameDatabase) return client.eval(FIRST_LINE, [this.#probeKey], []).then(() => true);
    for (const [key, mark] of Object.values(this.#lastWritten)) {
      if (String(await client.eval(FIRST_LINE, [key], [])).includes(` ${mark}`)) return true;
    }
    return false;
  }

  #closeIfUnneeded = () => {
    const isUnneeded = this.#overdue === 0 && this.#standbyCalls.size === 0;
    if (isUnneeded || !this.#client.looksConnected()) this.#closeStandby(this.#standby);
  };

  /** @param {Duplicate | undefined} standby */
  #closeStandby(standby) {
    if (standby !== this.#standby) return;
    clearInterval(this.#watch);
    this.#standby = undefined;
    this.#isStandbyReady = false;
    this.#standbyCalls.clear();
    this.#nextStandbyAt = performance.now() + STANDBY_PAUSE_MS;
    standby?.close();
  }

  close() {
    this.#closeStandby(this.#standby);
  }
}

module.exports = { Connection };
