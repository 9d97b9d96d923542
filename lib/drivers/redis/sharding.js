'use strict';

const { randomBytes } = require('node:crypto');
const { performance } = require('node:perf_hooks');
const { withDeadline } = require('../../base/clock');
const { ignore } = require('../../base/events');
const { DEFAULT_PATIENCE_MS } = require('../retry');

/** @import { Client } from './client' */
/** @import { Connection } from './connection' */

const PROBE_KEYS = 64;
const RETRY_MS = 1000;
/** Shards can be added behind a proxy while the app runs. */
const RECHECK_MS = 60_000;

const SET_ALL =
  "for _, key in ipairs(KEYS) do redis.call('SET', key, '1', 'PX', 60000) end return 1";
const DELETE_ALL = "return redis.call('DEL', unpack(KEYS))";

/**
 * Finds out whether one script may have several keys. A sharding proxy such as twemproxy looks like
 * one Redis, and runs a script on its first key's shard, so the other keys would be written where
 * no retry looks for them. It refuses INFO, so the way to tell is to try.
 */
class Sharding {
  /** @type {'unknown' | 'one_server' | 'cluster' | 'proxy'} */
  #kind;
  /** @type {Promise<void> | undefined} */
  #probing;
  #nextProbeAt = 0;
  #connection;
  #prefix;

  /**
   * @param {Connection} connection
   * @param {string} prefix
   * @param {boolean} isCluster
   */
  constructor(connection, prefix, isCluster) {
    this.#connection = connection;
    this.#prefix = prefix;
    this.#kind = isCluster ? 'cluster' : 'unknown';
  }

  /**
   * Until it is known that they may, keys go one to a script, which is always right.
   * @param {number} patienceMs
   * @returns {boolean | Promise<boolean>}
   */
  mayShareScript(patienceMs) {
    const isOneServer = () => this.#kind === 'one_server';
    const probing = this.#probeIfDue();
    if (this.#kind !== 'unknown' || !probing) return isOneServer();
    return withDeadline(probing, patienceMs, true).then(isOneServer, isOneServer);
  }

  async isBehindProxy() {
    await this.#probeIfDue();
    return this.#kind === 'proxy';
  }

  noteCluster() {
    this.#kind = 'cluster';
  }

  #probeIfDue() {
    const mayChange = this.#kind === 'unknown' || this.#kind === 'one_server';
    if (mayChange && performance.now() >= this.#nextProbeAt) {
      this.#nextProbeAt = Infinity;
      this.#probing = this.#connection
        .use(DEFAULT_PATIENCE_MS, (client) => this.#probe(client))
        .finally(() => {
          this.#probing = undefined;
          this.#nextProbeAt =
            performance.now() + (this.#kind === 'unknown' ? RETRY_MS : RECHECK_MS);
        });
    }
    return this.#probing;
  }

  /**
   * Writes random keys in one script, and looks for each by itself.
   * @param {Client} client
   */
  async #probe(client) {
    const random = () => randomBytes(8).toString('hex');
    const keys = Array.from(
      { length: PROBE_KEYS },
      () => `${this.#prefix}${random()}::${random()}`,
    );
    try {
      await client.eval(SET_ALL, keys, []);
      const found = await Promise.all(keys.map((key) => client.eval(DELETE_ALL, [key], [])));
      const isOneServer = found.every((count) => Number(count) === 1);
      this.#kind = isOneServer ? 'one_server' : 'proxy';
      if (!isOneServer) await client.eval(DELETE_ALL, keys, []).catch(ignore);
    } catch (error) {
      if (String(error).includes('CROSSSLOT')) this.noteCluster();
    }
  }
}

module.exports = { Sharding };
