'use strict';

const { misuse } = require('../../base/errors');
const { Batcher, ONE_BY_ONE } = require('../batcher');
const { surviveErrorEvents } = require('../client-errors');
const { MessageDriver } = require('../contract');
const { forgetWhatIsRead } = require('../forget');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { clientOf, scanKeys } = require('./client');
const { Connection } = require('./connection');
const { argumentsOf, replyOf } = require('./script');
const { Sharding } = require('./sharding');

/** @import { RedisAdapterOptions } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Call } from '../batcher' */
/** @import { Driver, Listing, Row } from '../contract' */

/** A storage key or its hash. Other keys under the prefix are someone else's. */
const ROW_KEY = /^[^:]*::|^[0-9a-f]{128}$/;

/** @implements {Driver} */
class RedisDriver extends MessageDriver {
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
      pages: (timeoutMs) => this.#pages(timeoutMs),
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

  /**
   * @param {number} timeoutMs
   * @returns {AsyncIterable<Row[]>}
   */
  async *#pages(timeoutMs) {
    // twemproxy closes the connection at a command that it does not know.
    if (await this.#sharding.isBehindProxy()) {
      throw misuse('reseal() needs SCAN, which a sharding proxy lacks. Run it on each shard');
    }
    /** @param {string} key */
    const read = async (key) => {
      const held = await this.read({ key, timeoutMs }).catch((error) => {
        if (!String(error).includes('WRONGTYPE')) throw error;
      });
      return held ? [{ key, record: held.record }] : [];
    };
    for await (const keys of scanKeys(this.#client, this.#prefix)) {
      yield (await Promise.all(keys.filter((key) => ROW_KEY.test(key)).map(read))).flat();
    }
  }

  async close() {
    this.#connection.close();
  }
}

module.exports = { RedisDriver };
