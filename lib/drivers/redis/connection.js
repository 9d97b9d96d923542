'use strict';

const { performance } = require('node:perf_hooks');
const { overdueAfter } = require('../../base/backoff');
const { withDeadline } = require('../../base/clock');
const { ignore } = require('../../base/events');
const { clearInterval, clearTimeout, setInterval, setTimeout } = require('../../base/timers');
const { systemClock } = require('../../base/clock');
const { withoutCommand } = require('./client');
const { SCRIPT, SCRIPT_SHA } = require('./script');
const { Standby } = require('./standby');

/** @import { Client, Duplicate } from './client' */

const STANDBY_PAUSE_MS = 250;
const LONGEST_CONNECT_MS = 1500;
const PING = "redis.call('GET', KEYS[1]) return 1";

/**
 * The number of the connection's database, found by leaving a mark and looking for it in each. It is
 * -1 where SELECT is not allowed. A SELECT in a script does not change the connection.
 */
const WHICH_DATABASE = `
redis.call('SET', KEYS[1], '1', 'PX', 10000)
local db = 0
while true do
  local isOpen = not redis.pcall('SELECT', db).err
  if isOpen and redis.call('DEL', KEYS[1]) == 1 then return db end
  if not isOpen and db >= 15 then return -1 end
  db = db + 1
end`;

/**
 * Runs the script on the user's client. A connection can go silent without closing, and neither
 * client notices for many minutes. It is not ours to close, so while it leaves a call overdue, the
 * calls go to a standby: a duplicate of the client.
 */
class Connection {
  /** Calls that the user's client has held for too long, and still holds. */
  #overdue = 0;
  /** @type {Standby | undefined} The latest. */
  #standby;
  /** @type {Set<Standby>} With the retired ones that still carry calls. */
  #openStandbys = new Set();
  #nextStandbyAt = 0;
  #failedStandbys = 0;
  /** @type {NodeJS.Timeout | undefined} */
  #watch;
  #mayUseDigest = true;
  /** @type {number | 'unknown' | 'asking'} That of the user's client. */
  #database = 'unknown';
  #client;
  #prefix;

  /**
   * @param {Client} client
   * @param {string} prefix
   */
  constructor(client, prefix) {
    this.#client = client;
    this.#prefix = prefix;
  }

  /**
   * @param {string[]} keys
   * @param {string[]} args
   * @param {number} timeoutMs
   * @returns {Promise<unknown[]>}
   */
  async run(keys, args, timeoutMs) {
    if (this.#client.hidesDatabase && this.#database === 'unknown') this.#learnDatabase();
    if (this.#overdue > 0) this.#openStandby(timeoutMs);
    if (this.#overdue > 0 && this.#standby?.state === 'ready') {
      return this.#standby
        .run((client) => this.#evaluate(client, keys, args), timeoutMs)
        .catch((error) => Promise.reject(withoutCommand(error)));
    }
    let isOverdue = false;
    const onOverdue = () => {
      isOverdue = true;
      this.#overdue++;
      this.#openStandby(timeoutMs);
    };
    const timer = setTimeout(onOverdue, overdueAfter(timeoutMs)).unref();
    try {
      return await this.#evaluate(this.#client, keys, args);
    } catch (/** @type {any} */ error) {
      throw withoutCommand(error);
    } finally {
      clearTimeout(timer);
      if (isOverdue) this.#overdue--;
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

  /**
   * @param {Client} client
   * @param {string} script
   */
  async #probe(client, script) {
    return Number(
      await client.eval(script, [`${this.#prefix}oncekey-probe::${systemClock.newToken()}`], []),
    );
  }

  /** With the first call, since a silent client cannot be asked. */
  async #learnDatabase() {
    this.#database = 'asking';
    this.#database = (await this.#probe(this.#client, WHICH_DATABASE).catch(ignore)) ?? 'unknown';
  }

  /** @param {number} timeoutMs */
  async #openStandby(timeoutMs) {
    const client = this.#client;
    const hasOne = this.#standby !== undefined && this.#standby.state !== 'retired';
    if (hasOne || performance.now() < this.#nextStandbyAt) return;
    if (!client.duplicate || !client.looksConnected()) return;
    let standby;
    try {
      const duplicate = client.duplicate();
      standby = this.#standby = new Standby(duplicate, this.#onClose);
      this.#openStandbys.add(standby);
      this.#watch ??= setInterval(this.#closeIfUnneeded, STANDBY_PAUSE_MS).unref();
      // Mostly short, to be quick once the network is back, and now and then long, for a slow one.
      const isPatient = ++this.#failedStandbys % 4 === 0;
      const waitMs = isPatient ? Math.max(timeoutMs, LONGEST_CONNECT_MS) : LONGEST_CONNECT_MS;
      const isUsable = await withDeadline(this.#isOnSameDatabase(duplicate), waitMs, true);
      if (!isUsable || standby.state === 'retired') return standby.close();
      standby.state = 'ready';
      this.#failedStandbys = 0;
    } catch {
      // The user's client is still there, and its calls report the failure.
      this.#nextStandbyAt = performance.now() + STANDBY_PAUSE_MS;
      standby?.close();
    }
  }

  /** @param {Duplicate} duplicate */
  async #isOnSameDatabase({ client, connected }) {
    await connected;
    if (!client.hidesDatabase) return this.#probe(client, PING).then(() => true);
    return (await this.#probe(client, WHICH_DATABASE)) === this.#database;
  }

  #closeIfUnneeded = () => {
    if (!this.#client.looksConnected()) this.close();
    else if (this.#overdue === 0) this.#standby?.retire();
  };

  /** @param {Standby} standby */
  #onClose = (standby) => {
    this.#openStandbys.delete(standby);
    if (standby === this.#standby) this.#standby = undefined;
    this.#nextStandbyAt = performance.now() + STANDBY_PAUSE_MS;
    if (this.#openStandbys.size > 0) return;
    clearInterval(this.#watch);
    this.#watch = undefined;
  };

  close() {
    for (const standby of this.#openStandbys) standby.close();
  }
}

module.exports = { Connection };
