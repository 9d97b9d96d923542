'use strict';

// One process's driver. Each call crosses a network that the seed can delay, cut or take down.

const { failure } = require('../../lib/base/errors');
const { MessageDriver, noEffect } = require('../../lib/drivers/contract');

const reset = () => failure('the connection broke', 'ECONNRESET');

const shown = (reply) =>
  reply?.code ?? reply?.state ?? (reply?.record && reply.token ? 'committed' : reply);

class Link extends MessageDriver {
  kind = 'simulated';
  layout = { table: '', naming: 'joined' };
  hasReceipts = true;
  downUntil = 0;
  transactions = {
    method: 'saveIn',
    join: (tx) => ({
      save: (call) => this.call('saveIn', call, (database) => database.saveIn(tx, call)),
      isOutsideTransaction: () => false,
      doom: () => void this.#database.end(tx, false),
    }),
    fateOf: (owner, saves) => this.call('fateOf', owner, (it) => it.fateOf(owner, saves)),
  };
  #world;
  #process;
  #database;
  #plan;

  constructor(world, process, database, plan) {
    super();
    this.#world = world;
    this.#process = process;
    this.#database = database;
    this.#plan = plan;
    if (!plan.canReplace) this.resolve = undefined;
  }

  send(op, call) {
    return this.call(op, call, (database) => database.apply(op, call));
  }

  /** Whether a fault of this kind strikes now. */
  #strikes(kind) {
    const plan = this.#plan;
    return this.#process.now < plan.faultsEndAt && this.#world.random.chance(plan.rates[kind]);
  }

  #latency() {
    const { random } = this.#world;
    return this.#strikes('delay')
      ? random.between(10, 2 * this.#plan.leaseMs)
      : random.between(1, this.#plan.latencyMs);
  }

  /** Does `work` at the database, unless the request is lost, and gives its reply, unless that is. */
  call(name, { key, token = '', nextToken }, work) {
    const [world, process] = [this.#world, this.#process];
    const describe = () => `${name}(${key} ${token}${nextToken ? ` to ${nextToken}` : ''})`;
    return new Promise((resolve, reject) => {
      const fail = (time, error) =>
        process.at(time, () => (process.log(() => `${describe()}: ${error.code}`), reject(error)));
      if (process.isDead) return;
      const sentAt = process.now;
      if (sentAt < this.downUntil) return fail(sentAt + 1, noEffect(reset()));
      const brokenAt = sentAt + world.random.between(1, 3 * this.#plan.leaseMs);
      if (this.#strikes('lostRequest')) return fail(brokenAt, reset());
      world.at(sentAt + this.#latency(), () => {
        let reply;
        try {
          reply = work(this.#database);
        } catch (error) {
          return fail(world.now + this.#latency(), error);
        }
        world.log(
          world.now,
          () => `   store: ${process.name} ${describe()}, sent at ${sentAt}, gives ${shown(reply)}`,
        );
        if (this.#strikes('lostReply')) return fail(Math.max(brokenAt, world.now + 1), reset());
        process.at(world.now + this.#latency(), () => resolve(reply));
      });
    });
  }
}

module.exports = { Link };
