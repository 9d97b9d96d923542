'use strict';

const { checkArgument, checkOptions, is, withMethods } = require('../../base/options');
const { Batcher } = require('../batcher');
const { BuiltInAdapter } = require('../../api/built-in-adapter');
const { surviveErrorEvents } = require('../client-errors');
const { dialectOf, evaluate, scanKeys } = require('./client');
const { argumentsOf, replyOf } = require('./script');

/** @import { RedisAdapterOptions } from '../../../index' */
/** @import { Layout } from '../../base/format' */
/** @import { Driver, Op, Row } from '../contract' */
/** @typedef {Extract<Op, { key: string }>} KeyOp */

/** A storage key or its hash. Other keys under the prefix are someone else's. */
const ROW_KEY = /^[^:]*::|^[0-9a-f]{128}$/;

/** @implements {Driver} */
class RedisDriver {
  hasReceipts = true;
  holdsTenantRecords = true;
  /** @type {Batcher<KeyOp>} */
  #batcher = new Batcher((ops) => this.#sendBatch(ops));
  #dialect;
  #prefix;
  #hasSlots;

  /**
   * @param {object} client
   * @param {RedisAdapterOptions} options
   */
  constructor(client, { keyPrefix = 'idempotency:', hashKeys = false }) {
    /** @type {Layout} */
    this.layout = { table: keyPrefix, naming: hashKeys ? 'hashed' : 'joined' };
    this.#dialect = dialectOf(client);
    this.#prefix = keyPrefix;
    this.#hasSlots = this.#dialect.isCluster;
    this.pages = 'scan' in client ? this.#pages : undefined;
    // ioredis logs such errors instead, and a listener would silence that.
    if ('evalSha' in client) surviveErrorEvents(client);
  }

  /** @param {Op} op */
  run(op) {
    return this.#batcher.add(/** @type {KeyOp} */ (op));
  }

  /**
   * @param {KeyOp[]} ops
   * @returns {Promise<unknown[]>}
   */
  async #sendBatch(ops) {
    // A script's keys must share a Cluster slot, so there each call goes by itself.
    if (this.#hasSlots) return ops.map((op) => this.#sendAlone(op));
    try {
      return await this.#send(ops);
    } catch (error) {
      if (!String(error).includes('CROSSSLOT')) throw error;
      this.#hasSlots = true;
      return this.#sendBatch(ops);
    }
  }

  /** @param {KeyOp} op */
  async #sendAlone(op) {
    const [reply] = await this.#send([op]);
    if (reply instanceof Error) throw reply;
    return reply;
  }

  /** @param {KeyOp[]} ops */
  async #send(ops) {
    const keys = ops.map((op) => this.#prefix + op.key);
    const args = [];
    for (const op of ops) args.push(op.op, ...argumentsOf(op));
    const replies = await evaluate(this.#dialect, keys, args);
    return ops.map((op, at) => replyOf(op, replies[at]));
  }

  /** @returns {AsyncIterable<Row[]>} */
  async *#pages() {
    /** @param {string} key */
    const read = async (key) => {
      const held = await this.run({ op: 'read', key }).catch((error) => {
        if (!String(error).includes('WRONGTYPE')) throw error;
      });
      return held ? [{ key, record: held.record }] : [];
    };
    for await (const keys of scanKeys(this.#dialect, this.#prefix)) {
      yield (await Promise.all(keys.filter((key) => ROW_KEY.test(key)).map(read))).flat();
    }
  }
}

class RedisAdapter extends BuiltInAdapter {
  /**
   * @param {object} client
   * @param {RedisAdapterOptions} [options]
   */
  constructor(client, options = {}) {
    checkArgument('RedisAdapter: the client', client, withMethods('eval'));
    checkOptions('RedisAdapter', options, { keyPrefix: is.string, hashKeys: is.boolean });
    super(new RedisDriver(client, options));
  }
}

module.exports = { RedisAdapter };
