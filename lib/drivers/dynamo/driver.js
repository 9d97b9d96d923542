'use strict';
// Each transition is one conditional write. The SDK sends a write again if its reply is lost, so one
// whose condition fails looks for its own token in the item.

const { failure } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { checkClient } = require('../client-errors');
const { noEffect, problem } = require('../contract');
const { forgetWhatIsRead } = require('../forget');
const { B, S, heldOf, itemOf, leasing, reservationOf } = require('./items');
const { DynamoTable } = require('./table');

/** @import { Layout } from '../../base/format' */
/** @import { Driver, Keyed, Listing, Timed } from '../contract' */
/** @import { Item } from './items' */
/** @import { Input, Write } from './table' */

const IS_LIVE = 'expires_ms > :now';
const IS_EXPIRED = 'expires_ms <= :now';
const IS_OWNED = '#token = :token AND attribute_exists(retain_ms)';
const IS_ABANDONED = `#token = :token AND lapses_ms <= :now AND ${IS_LIVE}`;
const IS_SETTLED = `${IS_LIVE} AND (attribute_not_exists(retain_ms) OR lapses_ms <= :now)`;
const RESERVE_ATTEMPTS = 8;
const DELETES_AT_ONCE = 16;

/** @implements {Driver} */
class DynamoDriver {
  kind = 'dynamodb';
  hasReceipts = true;
  /** So that the names of 100 steps still fit beside them, escaped and sealed. */
  maxResultBytes = 100 << 10;
  #table;

  /**
   * @param {object} client
   * @param {{ table: string, hashKeys?: boolean }} options
   */
  constructor(client, { table: name, hashKeys }) {
    const isUsable = (/** @type {any} */ it) => it.send && it.config?.serviceId === 'DynamoDB';
    checkClient('DynamoAdapter', client, 'a DynamoDBClient of version 3 of the SDK', isUsable);
    const table = (this.#table = new DynamoTable(client, name));
    /** @type {Layout} */
    this.layout = { table: name, naming: hashKeys ? 'hashed' : 'partition' };
    /** @type {Listing} */
    this.listing = {
      async *pages({ isWanted, onlyReservations, timeoutMs }) {
        const filter = onlyReservations ? 'lapses_ms <= :now' : IS_LIVE;
        for await (const items of table.scan(filter, { timeoutMs })) {
          yield items.flatMap((item) => {
            const held = isWanted(item.id.S) && heldOf(item);
            return held ? { key: item.id.S, ...held } : [];
          });
        }
      },
      replace: (call) =>
        this.#change('UpdateItem', call, '#record = :from', {
          UpdateExpression: 'SET #record = :to',
          values: { from: B(call.from), to: B(call.to) },
        }).catch((error) => error.code !== 'RECORD_TOO_LARGE' && Promise.reject(error)),
    };
  }

  /** @type {(action: Write, call: Keyed & { token?: string }, condition: string, input?: Input) => Promise<boolean>} */
  async #change(action, call, condition, input) {
    const values = { token: S(call.token ?? ''), ...input?.values };
    return (await this.#table.writeIf(action, call, condition, { ...input, values })) === true;
  }

  /**
   * Gives whether the key has come to hold `item`, by this request or by an earlier copy of it.
   * @type {(call: Keyed, item: Item, condition: string, values: Item) => Promise<boolean>}
   */
  async #put(call, item, condition, values) {
    const outcome = await this.#table.writeIf('PutItem', call, condition, { Item: item, values });
    return outcome === true || (await outcome())?.token.S === item.token.S;
  }

  /** @type {Driver['reserve']} */
  async reserve(call) {
    let { replacing } = call;
    for (let attempt = 0; attempt < RESERVE_ATTEMPTS; attempt++, replacing = undefined) {
      const recovered = replacing !== undefined;
      const condition = recovered ? IS_ABANDONED : `attribute_not_exists(id) OR ${IS_EXPIRED}`;
      const input = { Item: reservationOf(call, recovered), values: { token: S(replacing ?? '') } };
      const outcome = await this.#table.writeIf('PutItem', call, condition, input);
      if (outcome === true) return { state: 'reserved', recovered };
      const item = await outcome();
      const held = heldOf(item);
      if (held && item?.token.S === call.token)
        return { state: 'reserved', recovered: item.recovered.BOOL };
      if (held) return held;
    }
    throw noEffect(failure('an item kept changing under this call', 'CONTENDED'));
  }

  /** @type {Driver['complete']} */
  complete(call) {
    const item = itemOf(call.key, call.receipt, call.record, Date.now() + call.ttlMs);
    return this.#put(call, item, IS_OWNED, { token: S(call.token) });
  }

  /** @type {Required<Driver>['saveSteps']} */
  saveSteps(call) {
    const item = reservationOf({ ...call, token: call.nextToken }, true);
    return this.#put(call, item, call.ifAbandoned ? IS_ABANDONED : IS_OWNED, {
      token: S(call.token),
    });
  }

  /** @type {Required<Driver>['resolve']} */
  resolve(call) {
    const item = itemOf(call.key, call.receipt, call.record, Date.now() + call.ttlMs);
    return this.#put(call, item, `#record = :from AND ${IS_SETTLED}`, { from: B(call.from) });
  }

  /** @type {Driver['renew']} */
  async renew(call) {
    const { values, ...update } = leasing(call.token, call.leaseMs);
    const input = { ...update, values: { ...values, token: S(call.token) } };
    // One that lands late has the times of when it was sent, and must not cut a later lease short.
    const condition = call.leaseMs > 0 ? `${IS_OWNED} AND lease_ends_ms <= :ends` : IS_OWNED;
    const outcome = await this.#table.writeIf('UpdateItem', call, condition, input);
    const item = outcome === true ? undefined : await outcome();
    return outcome === true || (item?.token.S === call.token && 'retain_ms' in item);
  }

  /** @type {Driver['release']} */
  async release(call) {
    const values = { no: { BOOL: false } };
    return (
      (await this.#change('DeleteItem', call, `${IS_OWNED} AND recovered = :no`, { values })) ||
      this.#change('UpdateItem', call, IS_OWNED, leasing(call.restoring ?? `~${call.token}`, 0))
    );
  }

  /** @type {Driver['read']} */
  async read(call) {
    return heldOf(await this.#table.get(call));
  }

  /** @type {Driver['forget']} */
  forget(call) {
    return forgetWhatIsRead(this, call, (rest, token) =>
      this.#change('DeleteItem', { ...rest, token }, `#token = :token AND ${IS_SETTLED}`),
    );
  }

  /** DynamoDB's own sweep can be days late, which is too long for a tenant that is to be erased. */
  async cleanup() {
    let removed = 0;
    const remove = async (/** @type {Item} */ { id }) => {
      if (await this.#change('DeleteItem', { key: id.S }, IS_EXPIRED)) removed++;
    };
    for await (const items of this.#table.scan(IS_EXPIRED, {})) {
      while (items.length > 0) await Promise.all(items.splice(0, DELETES_AT_ONCE).map(remove));
    }
    return removed;
  }

  async close() {
    this.#table.isClosed = true;
  }

  /** @param {Timed} call A role need not be allowed to describe the table. */
  async check(call) {
    const described = await this.#table.send('DescribeTable', {}, call).catch(ignore);
    const message =
      'It is a global table, so two regions can both reserve a key. Send every request to one region';
    return described?.Table.Replicas?.length > 0
      ? [problem('warning', 'GLOBAL_TABLE', message)]
      : [];
  }
}

module.exports = { DynamoDriver };
