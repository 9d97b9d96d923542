'use strict';

// The clients of the checkout run, and its rules.

const { once } = require('node:events');
const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');
const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../../__test__/support/backends');
const { HOST } = require('../../__test__/support/servers');
const { readLedger } = require('./ledger');
const { ordersOn } = require('./orders');

const UNFINISHED = ['in_flight', 'interrupted', 'abandoned'];
const SETTLING_LEASES = 120;

class Checkouts {
  /** Counted as `torture` counts requests. */
  requests = 0;
  /** By cart: the answers that its client was given. */
  #carts = new Map();
  #agent = new http.Agent({ keepAlive: true });
  #left = 0;
  #fleet;
  #place;

  constructor(fleet, { place, currentPort = () => place.port }) {
    this.#fleet = fleet;
    this.#place = () => ({ ...place, port: currentPort() });
  }

  async #withStore(work) {
    const { adapter, client, close } = await openPlace(this.#place());
    const store = createIdempotencyStore({ adapter, secret: 'a secret for the torture run alone' });
    try {
      return await work(store, ordersOn(this.#place(), client));
    } finally {
      await store.close();
      await close();
    }
  }

  prepare() {
    return this.#withStore((_store, orders) => orders.create());
  }

  /** Gives the answer's JSON and status, or nothing if the connection broke. */
  async #send(cart, random, patienceMs) {
    const { seats } = this.#fleet;
    const [one, other] = [random(), random()].map((it) => seats[Math.floor(it * seats.length)]);
    const seat = one.isListening && one.openRequests <= other.openRequests ? one : other;
    const headers = { 'Idempotency-Key': cart, 'Content-Type': 'application/json' };
    const request = http.request({
      host: HOST,
      port: seat.port,
      method: 'POST',
      headers,
      agent: this.#agent,
    });
    const timer = setTimeout(() => request.destroy(new Error('gave up')), patienceMs);
    seat.openRequests++;
    try {
      request.on('error', () => {}).end('{"amount":1}');
      const [response] = await once(request, 'response');
      const text = String(Buffer.concat(await response.toArray()));
      return { ...JSON.parse(text), status: response.statusCode };
    } catch {
      return {};
    } finally {
      seat.openRequests--;
      clearTimeout(timer);
    }
  }

  /** Half of the clients that are told of a failure in mid-checkout never come back. */
  async #insist(cart, random) {
    const { leaseMs } = this.#fleet;
    for (let attempt = 0; attempt < 400; attempt++) {
      const answer = await this.#send(cart, random, random() < 0.02 ? random() * 20 : leaseMs * 3);
      if (![undefined, 409, 502, 503].includes(answer.status))
        return this.#carts.get(cart).push(answer);
      if (answer.hasBegun && random() < 0.5) return this.#left++;
      await sleep(answer.status === 409 || answer.status === 503 ? leaseMs / 3 : 10);
    }
  }

  async shop(name, random, isDone) {
    for (let order = 0; !isDone(); order++) {
      const cart = `${name}-${order}`;
      this.#carts.set(cart, []);
      this.requests++;
      await Promise.all([this.#insist(cart, random), random() < 0.1 && this.#insist(cart, random)]);
      await sleep(random() * 100);
    }
  }

  /** No client asks again, so only the servers' job can finish what is left. */
  async #unfinished(store) {
    const entriesIn = async (state) => {
      const entries = [];
      for await (const entry of store.list({ state })) entries.push(entry);
      return entries;
    };
    const { leaseMs } = this.#fleet;
    for (let calm = 0, leases = 0; calm < 4 && leases < SETTLING_LEASES; leases += 2) {
      await sleep(2 * leaseMs);
      calm = (await entriesIn(UNFINISHED.slice(1))).length > 0 ? 0 : calm + 1;
    }
    return entriesIn([...UNFINISHED, 'failed', 'unavailable', 'unreadable']);
  }

  async check(ledger) {
    const [unfinished, entries, orders] = await this.#withStore(async (store, { all }) => {
      const [left, noted] = [await this.#unfinished(store), readLedger(ledger)];
      return [left, noted, await all(noted)];
    });
    const effects = new Map(
      [...this.#carts.keys()].map((cart) => [
        cart,
        { orders: new Set(), charges: new Set(), mails: [] },
      ]),
    );
    for (const { cart, id } of orders) effects.get(cart).orders.add(id);
    for (const { cart, charge, mail } of entries) {
      if (charge) effects.get(cart).charges.add(`ch_${charge}`);
      if (mail) effects.get(cart).mails.push(mail);
    }
    const violations = unfinished.map((entry) => ({ rule: 'a checkout is unfinished', ...entry }));
    for (const [cart, { orders: made, charges, mails }] of effects) {
      const answers = this.#carts.get(cart);
      const isTrue = ({ status, order, charge }) =>
        status === 201 && made.has(order) && charges.has(charge);
      const rules = {
        'it has not one order': made.size !== 1,
        'it has not one charge': charges.size !== 1,
        'it has two mails': mails.length > 1,
        'its client was told something else': !answers.every(isTrue),
      };
      for (const rule in rules) {
        if (rules[rule])
          violations.push({ rule, cart, orders: [...made], charges: [...charges], mails, answers });
      }
    }
    const count = (member) => entries.filter((it) => it[member]).length;
    const figures = {
      checkouts: effects.size,
      clientsThatLeft: this.#left,
      resumed: count('resumed'),
      repeatedCharges: count('charge') - effects.size,
      mails: count('mail'),
    };
    return { figures, violations };
  }

  close() {
    this.#agent.destroy();
  }
}

module.exports = { Checkouts };
