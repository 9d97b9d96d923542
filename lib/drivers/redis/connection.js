'use strict';

const { performance } = require('node:perf_hooks');
const { overdueAfter } = require('../../base/backoff');
const { systemClock, withDeadline } = require('../../base/clock');
const { failure } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { clearInterval, clearTimeout, setInterval, setTimeout } = require('../../base/timers');
const { detached } = require('../../base/tracing');
const { WHICH_DATABASE } = require('./script');

/** @import { Client, Duplicate } from './client' */
/** @typedef {Duplicate & { calls: number, usedAt: number, wantedUntil: number }} Link */

/** As after a failover or a change of password: another connection may do better. */
const SPOILS_CONNECTION = /\b(READONLY|NOAUTH|WRONGPASS|max number of clients)\b/;
const IDLE_MS = 10_000;
const TICK_MS = 50;
const PAUSE_AFTER_FAILURE_MS = 250;
const CONNECT_TIMEOUT_MS = 1500;
const PATIENT_CONNECT_TIMEOUT_MS = 10_000;

/**
 * A duplicate of the app's client, so that its SELECT, MULTI or blocking command never touches a key.
 * A connection can go silent without closing, so one that leaves a call overdue is replaced. While
 * none can be made, calls go on the app's client, and name their database.
 */
class Connection {
  /** @type {Link | undefined} */
  #link;
  /** @type {Link | undefined} The one before, until its calls have ended. */
  #replaced;
  /** @type {Promise<void> | undefined} It never rejects. */
  #opening;
  /** @type {Duplicate | undefined} */
  #candidate;
  #openingSince = 0;
  #nextOpenAt = 0;
  #failures = 0;
  /** @type {number | undefined} That of the app's client when it was first asked, or -1 for any. */
  #database;
  /** @type {Promise<void> | undefined} */
  #learning;
  /** @type {NodeJS.Timeout | undefined} */
  #timer;
  #theirs;
  #prefix;

  /**
   * @param {Client} theirs
   * @param {string} prefix
   */
  constructor(theirs, prefix) {
    this.#theirs = theirs;
    this.#prefix = prefix;
    if (theirs.isCluster) this.#database = -1;
    else if (theirs.state() === 'open') this.#learnDatabase();
  }

  /**
   * @template T
   * @param {number} timeoutMs
   * @param {(client: Client, database: number) => Promise<T>} work Gets the database to select, or -1.
   * @param {boolean} [isOwed] Whether it is for a run that has begun, and outlives the app's client.
   * @returns {Promise<T>}
   */
  async use(timeoutMs, work, isOwed = false) {
    if (!isOwed && this.#theirs.state() === 'closed') {
      throw failure("the adapter's Redis client is closed", 'CLOSED');
    }
    if (this.#link?.client.state() === 'closed') this.#close(this.#link);
    const opening = this.#link ? undefined : this.#open();
    const patienceMs = opening
      ? this.#openingSince + overdueAfter(timeoutMs) - performance.now()
      : 0;
    if (opening && patienceMs > 0)
      await withDeadline(opening, Math.ceil(patienceMs), true).catch(ignore);
    const link = this.#link;
    if (!link) return work(this.#theirs, this.#database ?? -1);

    const onOverdue = () => link === this.#link && !this.#replaced && this.#open();
    const timer = setTimeout(onOverdue, overdueAfter(timeoutMs)).unref();
    link.calls++;
    link.usedAt = performance.now();
    link.wantedUntil = Math.max(link.wantedUntil, link.usedAt + timeoutMs);
    try {
      return await work(link.client, -1);
    } catch (error) {
      const isSpoilt = SPOILS_CONNECTION.test(String(error)) || !link.client.isConnected();
      if (isSpoilt && link === this.#link) this.#giveUp(link);
      throw error;
    } finally {
      link.calls--;
      clearTimeout(timer);
    }
  }

  /** @param {Client} client */
  async #databaseOf(client) {
    const mark = `${this.#prefix}oncekey-probe::${systemClock.newToken()}`;
    return Number(await client.eval(WHICH_DATABASE, [mark], []));
  }

  /** A duplicate would miss a SELECT that the app sent by hand as it started. */
  #learnDatabase() {
    if (this.#database !== undefined) return undefined;
    return (this.#learning ??= this.#databaseOf(this.#theirs)
      .then((found) => void (this.#database = Number.isInteger(found) ? found : undefined), ignore)
      .finally(() => (this.#learning = undefined)));
  }

  #open = detached(() => {
    if (this.#opening || performance.now() < this.#nextOpenAt) return this.#opening;
    this.#openingSince = performance.now();
    return (this.#opening = this.#connect()
      .catch(() => {
        this.#failures++;
        this.#candidate?.close();
        this.#giveUp(this.#link?.client.isConnected() ? undefined : this.#link);
      })
      .finally(() => (this.#opening = this.#candidate = undefined)));
  });

  /** @param {Link | undefined} link One that is of no more use. The next is opened after a pause. */
  #giveUp(link) {
    this.#nextOpenAt = performance.now() + PAUSE_AFTER_FAILURE_MS;
    if (link) this.#close(link);
  }

  async #connect() {
    await this.#learnDatabase();
    const database = this.#database;
    if (database === undefined) throw new Error('The database is not known');
    if (!this.#theirs.duplicate) return void (this.#nextOpenAt = Infinity);
    const duplicate = (this.#candidate = this.#theirs.duplicate());
    const { client, connected } = duplicate;
    const prepare = async () => {
      await connected;
      if (database < 0) await client.eval('return 1', [`${this.#prefix}oncekey-probe`], []);
      else if ((await this.#databaseOf(client)) !== database) await client.select(database);
    };
    // Mostly short, to be quick once the network is back, and now and then long, for a slow one.
    const isPatient = this.#failures % 4 === 3;
    await withDeadline(
      prepare(),
      isPatient ? PATIENT_CONNECT_TIMEOUT_MS : CONNECT_TIMEOUT_MS,
      true,
    );
    this.#failures = 0;
    this.#replaced ??= this.#link;
    this.#link = { ...duplicate, calls: 0, usedAt: performance.now(), wantedUntil: 0 };
    this.#timer ??= setInterval(this.#tick, TICK_MS).unref();
  }

  #tick = () => {
    const [link, replaced, now] = [this.#link, this.#replaced, performance.now()];
    const isFree = (/** @type {Link} */ it) => it.calls === 0 || now >= it.wantedUntil;
    if (replaced && isFree(replaced)) this.#close(replaced);
    // An app's client that is closed while it reconnects never says so.
    const isUnwanted = link && (now - link.usedAt >= IDLE_MS || !this.#theirs.isConnected());
    if (isUnwanted && isFree(link)) this.#close(link);
  };

  /** @param {Link} link */
  #close(link) {
    link.close();
    if (link === this.#link) this.#link = undefined;
    if (link === this.#replaced) this.#replaced = undefined;
    if (this.#link || this.#replaced) return;
    clearInterval(this.#timer);
    this.#timer = undefined;
  }

  /** A later call opens another. */
  close() {
    this.#candidate?.close();
    for (const link of [this.#link, this.#replaced]) {
      if (link && link.calls === 0) this.#close(link);
      else if (link) link.usedAt = -Infinity;
    }
  }
}

module.exports = { Connection };
