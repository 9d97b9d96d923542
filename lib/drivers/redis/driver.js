'use strict';

const { failure, misuse } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { Batcher, ONE_BY_ONE } = require('../batcher');
const { checkClient, surviveErrorEvents } = require('../client-errors');
const { MessageDriver, isOwed } = require('../contract');
const { forgetWhatIsRead } = require('../forget');
const { PAGE_ROWS, RESERVATION_ROWS, pagesOf } = require('../listing');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { checkRedis, notChecked } = require('./check');
const { clientOf, withoutCommand } = require('./client');
const { Connection } = require('./connection');
const { SCAN, SCRIPT, SCRIPT_SHA, argumentsOf, replyOf } = require('./script');
const { Sharding } = require('./sharding');

/** @import { RedisAdapterOptions } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Call } from '../batcher' */
/** @import { Driver, Listing, Read, Timed, Walk } from '../contract' */
/** @import { Client } from './client' */

/** A storage key or its hash. Other keys under the prefix are someone else's. */
const ROW_KEY = /^[^:]*::|^[0-9a-f]{128}$/;
/** What the probes of `Sharding` and `Connection` leave for a moment, under keys of that form. */
const PROBE_VALUE = '1';
/** After this many new keys in a row, the next is likely to be new too. */
const NEW_STREAK = 16;

/** @implements {Driver} */
class RedisDriver extends MessageDriver {
  kind = 'redis';
  needs = { listing: 'a Redis client with scan()' };
  hasReceipts = true;
  mayHoldLegacyRecords = true;
  #batcher = new Batcher({
    send: (calls, largest) => this.#sendBatch(calls, largest),
    // An ACL refuses a whole script for one key that it does not allow.
    isCallFault: (error) => String(error).includes('NOPERM'),
    isEager: true,
  });
  #mayUseDigest = true;
  #newStreak = 0;
  #connection;
  #sharding;
  #prefix;

  /**
   * @param {object} client
   * @param {RedisAdapterOptions} options
   */
  constructor(client, { keyPrefix = 'idempotency:', hashKeys = false }) {
    super();
    /** @type {Layout} */
    this.layout = { table: keyPrefix, naming: hashKeys ? 'hashed' : 'joined' };
    const expected = "ioredis, node-redis, or an object with ioredis's eval()";
    checkClient('RedisAdapter', client, expected, (it) => typeof it.eval === 'function');
    const theirs = clientOf(client);
    this.#connection = new Connection(theirs, keyPrefix);
    this.#sharding = new Sharding(this.#connection, keyPrefix, theirs.isCluster);
    this.#prefix = keyPrefix;
    /** @type {Listing} */
    const listing = {
      pages: pagesOf(
        (call) => this.#keyPages(call),
        (call) => this.#readIfRecord(call),
        true,
      ),
      replace: (call) => this.send('replace', call),
    };
    this.listing = 'scan' in client || theirs.isCluster ? listing : undefined;
    // ioredis logs such errors instead, and a listener would silence that.
    if ('evalSha' in client) surviveErrorEvents(client);
  }

  /** @type {MessageDriver['send']} */
  send(op, args) {
    return this.#batcher.add(op, args);
  }

  /** @type {Driver['forget']} */
  forget(call) {
    return forgetWhatIsRead(this, call, (rest, mark) =>
      this.send('forget', Object.assign(rest, { from: mark })),
    );
  }

  /**
   * @param {Call[]} calls
   * @param {number | undefined} largest
   */
  async #sendBatch(calls, largest) {
    const timeoutMs = calls[0].args.timeoutMs ?? DEFAULT_PATIENCE_MS;
    let mayShare = calls.length === 1 || this.#sharding.mayShareScript(timeoutMs / 10);
    if (typeof mayShare !== 'boolean') mayShare = await mayShare;
    try {
      if (mayShare) return await this.#run(calls, largest);
    } catch (error) {
      if (calls.length === 1 || !String(error).includes('CROSSSLOT')) throw error;
      this.#sharding.noteCluster();
    }
    return ONE_BY_ONE;
  }

  /**
   * @param {Call[]} calls
   * @param {number | undefined} largest
   */
  async #run(calls, largest = 0) {
    const keys = calls.map(({ args }) => this.#prefix + args.key);
    /** @type {string[]} */
    const values = [];
    for (const { op, args } of calls) values.push(op, ...argumentsOf(op, args));
    const { timeoutMs = DEFAULT_PATIENCE_MS } = calls[0].args;
    const areOwed = calls.some(({ op }) => isOwed(op));
    const isLoneReserve = calls.length === 1 && calls[0].op === 'reserve';
    /** @type {(client: Client, database: number) => Promise<unknown>} */
    const evaluate = async (client, database) => {
      // This takes a tenth of the script's time. If it fails or finds a value, the script says why.
      const [, , ms, value] = values;
      const mayBeNew = isLoneReserve && this.#newStreak >= NEW_STREAK;
      if (mayBeNew && (await client.setIfAbsent?.(keys[0], value, ms).catch(ignore))) return [1];
      return await this.#evaluate(client, keys, values.concat(String(largest), String(database)));
    };
    const replies = await this.#connection.use(timeoutMs, evaluate, areOwed).catch((error) => {
      // No handler should start on a SET while the script, which must save its answer, fails.
      this.#newStreak = 0;
      throw withoutCommand(error);
    });
    // Inside the app's MULTI, a client says "QUEUED".
    if (!Array.isArray(replies)) throw failure('the Redis client gave no list', 'ADAPTER_REPLY');
    if (isLoneReserve) this.#newStreak = Number(replies[0]) === 1 ? this.#newStreak + 1 : 0;
    return calls.map((call, at) => replyOf(call.op, replies[at]));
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

  /** @param {Walk} walk */
  async *#keyPages({ timeoutMs, onlyReservations }) {
    // twemproxy closes the connection at a command that it does not know.
    if (await this.#sharding.isBehindProxy()) {
      throw misuse(
        'reseal(), list() and forgetScope() need SCAN, which a sharding proxy lacks. Run them on ' +
          'each shard',
      );
    }
    /** @type {<T>(work: (client: Client, database: number) => Promise<T>) => Promise<T>} */
    const use = (work) => this.#connection.use(timeoutMs, work);
    // A client may put a prefix of its own before each key, but not before a pattern.
    const start = String(
      await use((it) => it.eval('return KEYS[1]', [`${this.#prefix}k`], [])),
    ).slice(0, -1);
    const match = `${start.replace(/[\\*?[\]]/g, '\\$&')}*`;
    const wanted = onlyReservations ? [RESERVATION_ROWS, 'p1 '] : [PAGE_ROWS, ''];
    for (const at of (await use((client) => client.primaries())).keys()) {
      let cursor = '0';
      do {
        /** @type {[unknown, unknown[]]} */
        const [next, keys] = await use(async (it, database) =>
          (await it.primaries())[at].eval(SCAN, [database, cursor, match, ...wanted].map(String)),
        );
        yield keys.map((key) => String(key).slice(start.length)).filter((key) => ROW_KEY.test(key));
        cursor = String(next);
      } while (cursor !== '0');
    }
  }

  /** @param {Read} call */
  async #readIfRecord(call) {
    const isOtherType = (/** @type {unknown} */ error) => String(error).includes('WRONGTYPE');
    const held = await this.read(call).catch((error) =>
      isOtherType(error) ? null : Promise.reject(error),
    );
    return held?.record === PROBE_VALUE ? null : held;
  }

  /** @param {Timed} call */
  async check({ timeoutMs = DEFAULT_PATIENCE_MS }) {
    // First, so that a store out of reach is not taken for one that refuses INFO.
    await this.read({ key: '::oncekey-check', timeoutMs });
    if (!(await this.#sharding.isBehindProxy())) return this.#connection.use(timeoutMs, checkRedis);
    return [notChecked('A sharding proxy hides its servers')];
  }

  async close() {
    this.#connection.close();
  }
}

module.exports = { RedisDriver };
