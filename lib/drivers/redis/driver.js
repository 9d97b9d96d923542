'use strict';

const { misuse } = require('../../base/errors');
const { Batcher, ONE_BY_ONE } = require('../batcher');
const { surviveErrorEvents } = require('../client-errors');
const { MessageDriver } = require('../contract');
const { forgetWhatIsRead } = require('../forget');
const { pagesByRead } = require('../listing');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { checkRedis, notChecked } = require('./check');
const { clientOf, scanKeys } = require('./client');
const { Connection } = require('./connection');
const { argumentsOf, replyOf } = require('./script');
const { Sharding } = require('./sharding');

/** @import { RedisAdapterOptions } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Call } from '../batcher' */
/** @import { Driver, Keyed, Listing, Timed } from '../contract' */

/** A storage key or its hash. Other keys under the prefix are someone else's. */
const ROW_KEY = /^[^:]*::|^[0-9a-f]{128}$/;
/** What the probes of `Sharding` and `Connection` leave for a moment, under keys of that form. */
const PROBE_VALUE = '1';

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
  });
  #client;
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
    this.#client = clientOf(client);
    this.#connection = new Connection(this.#client, keyPrefix);
    this.#sharding = new Sharding(this.#client, keyPrefix);
    this.#prefix = keyPrefix;
    /** @type {Listing} */
    const listing = {
      pages: pagesByRead(
        () => this.#keyPages(),
        (call) => this.#readIfRecord(call),
      ),
      replace: (call) => this.send('replace', call),
    };
    this.listing = 'scan' in client || this.#client.isCluster ? listing : undefined;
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
    const values = [];
    for (const { op, args } of calls) values.push(op, ...argumentsOf(op, args));
    values.push(String(largest));
    const { timeoutMs = DEFAULT_PATIENCE_MS } = calls[0].args;
    const replies = await this.#connection.run(keys, values, timeoutMs);
    return calls.map((call, at) => replyOf(call.op, replies[at]));
  }

  async *#keyPages() {
    // twemproxy closes the connection at a command that it does not know.
    if (await this.#sharding.isBehindProxy()) {
      throw misuse(
        'reseal(), list() and forgetScope() need SCAN, which a sharding proxy lacks. Run them on ' +
          'each shard',
      );
    }
    for await (const keys of scanKeys(this.#client, this.#prefix)) {
      yield keys.filter((key) => ROW_KEY.test(key));
    }
  }

  /** @param {Keyed} call */
  async #readIfRecord(call) {
    const isOtherType = (/** @type {unknown} */ error) => String(error).includes('WRONGTYPE');
    const held = await this.read(call).catch((error) =>
      isOtherType(error) ? null : Promise.reject(error),
    );
    return held?.record === PROBE_VALUE ? null : held;
  }

  /** @param {Timed} call */
  async check({ timeoutMs }) {
    // First, so that a store out of reach is not taken for one that refuses INFO.
    await this.read({ key: '::oncekey-check', timeoutMs });
    if (!(await this.#sharding.isBehindProxy())) return checkRedis(this.#client);
    return [notChecked('A sharding proxy hides its servers')];
  }

  async close() {
    this.#connection.close();
  }
}

module.exports = { RedisDriver };
