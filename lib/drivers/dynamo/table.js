'use strict';

const sdk = require('@aws-sdk/client-dynamodb');
const { systemClock, timedOut } = require('../../base/clock');
const { failure } = require('../../base/errors');
const { noEffect } = require('../contract');
const { DEFAULT_PATIENCE_MS } = require('../retry');
const { N, S } = require('./items');

/** @import { Keyed, Timed } from '../contract' */
/** @import { Item } from './items' */
/** @typedef {'PutItem' | 'UpdateItem' | 'DeleteItem'} Write */
/** @typedef {Record<string, any> & { values?: Item }} Input With its values named without a colon. */

/** An item holds 400 KB, with its key and the names of its attributes. */
const LARGEST_RECORD = 390_000;

/** @param {Input} input Its expressions may use `:now`, and any attribute after a `#`. */
function withNamesAndValues({ values, ...input }) {
  const text = ['Condition', 'Update', 'Filter'].map((it) => input[`${it}Expression`]).join(' ');
  const known = /** @type {Item} */ ({ now: N(Date.now()), ...values });
  /** @type {(pattern: RegExp, valueOf: (name: string) => unknown) => object | undefined} */
  const used = (pattern, valueOf) => {
    const found = text.match(pattern)?.map((it) => [it, valueOf(it.slice(1))]);
    return found && Object.fromEntries(found);
  };
  return {
    ...input,
    ExpressionAttributeNames: used(/#\w+/g, (name) => name),
    ExpressionAttributeValues: used(/:\w+/g, (name) => known[name]),
  };
}

/** @param {any} command The SDK may send it several times, and reports only the last failure. */
function watchAttempts(command) {
  const attempts = { mayHaveLanded: false };
  /** @type {(next: (args: unknown) => Promise<unknown>) => typeof next} */
  const watch = (next) => (args) =>
    next(args).catch((error) => {
      attempts.mayHaveLanded ||= !(error?.$metadata?.httpStatusCode < 500);
      throw error;
    });
  command.middlewareStack.add(watch, { step: 'deserialize', priority: 'high' });
  return attempts;
}

/** The requests to one table. */
class DynamoTable {
  /** If so, a silent store gets one request at a time. Each keeps the process alive, and between them it can end. */
  isClosed = false;
  #isSilent = false;
  #open = 0;
  #client;

  /**
   * @param {any} client
   * @param {string} name
   */
  constructor(client, name) {
    this.#client = client;
    this.name = name;
  }

  /**
   * The SDK has no time limit of its own, and silent requests would use up its sockets.
   * @param {Write | 'GetItem' | 'Scan' | 'DescribeTable'} action
   * @param {Input} input
   * @param {Timed} call
   * @returns {Promise<any>}
   */
  async send(action, input, { timeoutMs = DEFAULT_PATIENCE_MS }) {
    if ((input.Item?.record ?? input.values?.to)?.B.length > LARGEST_RECORD) {
      throw noEffect(failure('an item holds 400 KB', 'RECORD_TOO_LARGE'));
    }
    const Command = /** @type {any} */ (sdk[`${action}Command`]);
    const command = new Command({ TableName: this.name, ...withNamesAndValues(input) });
    if (this.isClosed && this.#isSilent && this.#open > 0) throw noEffect(timedOut());
    const attempts = watchAttempts(command);
    const controller = new AbortController();
    const deadline = systemClock.setDeadline(() => controller.abort(), timeoutMs, true);
    this.#open++;
    try {
      return await this.#client.send(command, { abortSignal: controller.signal });
    } catch (/** @type {any} */ error) {
      if (controller.signal.aborted) throw timedOut();
      const code = error?.code ?? (error?.name === 'TimeoutError' ? 'TIMEOUT' : error?.name);
      const made = Object.assign(failure(`${error?.message} (${action} on ${this.name})`, code), {
        item: error?.Item,
      });
      // A read may follow a write that landed.
      throw attempts.mayHaveLanded || action === 'GetItem' ? made : noEffect(made);
    } finally {
      this.#open--;
      this.#isSilent = controller.signal.aborted;
      deadline.cancel();
    }
  }

  /** @type {(call: Keyed) => Promise<Item | undefined>} */
  async get(call) {
    const input = { Key: { id: S(call.key) }, ConsistentRead: true };
    return (await this.send('GetItem', input, call)).Item;
  }

  /**
   * Gives true, or if its condition fails, a function that gives the item in its way.
   * @param {Write} action
   * @param {Keyed} call
   * @param {string} condition
   * @param {Input} input
   * @returns {Promise<true | (() => Promise<Item | undefined>)>}
   */
  async writeIf(action, call, condition, input) {
    const key = action === 'PutItem' ? {} : { Key: { id: S(call.key) } };
    const guard = {
      ConditionExpression: condition,
      ReturnValuesOnConditionCheckFailure: 'ALL_OLD',
    };
    try {
      return (await this.send(action, { ...key, ...guard, ...input }, call)) && true;
    } catch (/** @type {any} */ error) {
      if (error.code !== 'ConditionalCheckFailedException') throw error;
      return async () => error.item ?? this.get(call);
    }
  }

  /**
   * @param {string} filter
   * @param {Timed} call
   * @returns {AsyncGenerator<Item[]>}
   */
  async *scan(filter, call) {
    const input = { FilterExpression: filter, ConsistentRead: true, Limit: 500 };
    for (let page; !page || page.LastEvaluatedKey; yield page.Items) {
      page = await this.send('Scan', { ...input, ExclusiveStartKey: page?.LastEvaluatedKey }, call);
    }
  }
}

module.exports = { DynamoTable };
