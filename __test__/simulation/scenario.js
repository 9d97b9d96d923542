'use strict';

// One seed: real engines serve a few keys through faults, and are then left in peace to settle them.

const { setTimeout: sleep } = require('node:timers/promises');
const { setFlagsFromString } = require('node:v8');
const { runInNewContext } = require('node:vm');
const { storeOn } = require('../../lib/api/store');
const { keyHash } = require('../../lib/base/native');
const { Engine } = require('../../lib/engine/engine');
const { Database } = require('./database');
const { HANDLERS } = require('./handlers');
const { History } = require('./history');
const { Link } = require('./link');
const { STEP_HANDLERS } = require('./steps');
const { Process, World } = require('./world');

const EVERY_HANDLER = { ...HANDLERS, ...STEP_HANDLERS };
const LEASE_MS = 1000;
const FAULTS_END_AT = 6000;
/** By then every call of the faulty time has ended, and every lease that nobody renews. */
const QUIET_AT = 25_000;
const CHECKED_AT = 30_000;
/** Longer than a scenario, so that no record expires before it is checked. */
const TTL_MS = 40_000;

/** A collection takes as long as fifty seeds, so few check the heap, and fewer past those of the tests. */
const checksHeap = (seed) => seed % (seed <= 2000 ? 25 : 1000) === 0;

setFlagsFromString('--expose-gc');
const collectGarbage = runInNewContext('gc');

const SETTLED = /RESULT_UNAVAILABLE|OUTCOME_UNKNOWN/;

/** A seed turns each kind of fault on or off, which finds more than a little of everything does. */
function planOf(random) {
  const isCalm = random.chance(0.1);
  // With no fault of the store's to blame, every failed save is the engine's.
  const isStoreSound = isCalm || random.chance(0.1);
  const some = (most) => (isCalm || random.chance(0.5) ? 0 : random.between(1, most));
  const someOfStore = (most) => (isStoreSound ? 0 : some(most));
  const share = random.pick([0.15, 0.4]);
  const mayUse = (name) => random.chance(share) && !(isCalm && name === 'blocks');
  const ofSteps = Object.keys(STEP_HANDLERS).filter(() => random.chance(0.6));
  const others = [
    isCalm ? 'returns' : random.pick(['returns', 'blocks']),
    ...Object.keys(HANDLERS).filter(mayUse),
  ];
  return {
    isCalm,
    leaseMs: LEASE_MS,
    maxRunMs: 3 * LEASE_MS,
    faultsEndAt: FAULTS_END_AT,
    storeTimeoutMs: random.pick([200, 700, 1500]),
    onAbandoned: random.chance(0.3) ? 'reject' : 'retry',
    canReplace: random.chance(0.7),
    // At 1, the replies to a burst arrive together.
    latencyMs: random.between(1, 2),
    processes: random.between(1, 3),
    keys: random.between(1, 8),
    // A call comes with the one before it this often, as in a burst.
    burst: random.pick([0.4, 0.4, 0.9]),
    calls: random.between(5, 40),
    handlers: random.pick([
      others,
      others,
      [...others, ...ofSteps],
      ['steps in sequence', ...ofSteps],
    ]),
    // This share of the calls is of `resume`.
    resumes: random.pick([0, 0, 0.3]),
    rates: {
      delay: someOfStore(30) / 100,
      lostRequest: someOfStore(30) / 100,
      lostReply: someOfStore(30) / 100,
    },
    faults: {
      crash: some(3),
      pause: some(3),
      close: some(1),
      outage: someOfStore(3),
      refusal: someOfStore(1),
    },
  };
}

class Scenario {
  #servers = [];
  #everyServer = [];
  #runs = 0;
  #resumed = new Set();
  /** For each call, its process and something that only its request refers to. */
  #calls = [];
  #checksHeap;

  constructor(seed, isTraced) {
    this.#checksHeap = checksHeap(seed);
    this.world = new World(seed, isTraced);
    this.random = this.world.random;
    this.plan = planOf(this.random);
    this.history = new History(this.world);
    this.database = new Database(this.world, this.history);
    // Waiters are woken by the name of their key, so no two scenarios share one.
    this.keys = Array.from({ length: this.plan.keys }, (_, at) => `::${seed}${'abcdefgh'[at]}`);
  }

  #start(slot) {
    const { world, plan, history } = this;
    const { outage, refusal } = plan.faults;
    // A lock can hold a save up too.
    const isStoreSound =
      Math.max(outage, refusal, ...Object.values(plan.rates)) === 0 &&
      !plan.handlers.some((name) => /commits|rolls back|keeps|steps/.test(name));
    const process = new Process(world, `p${this.#everyServer.length + 1}`);
    const link = new Link(world, process, this.database, plan);
    const doubted = new Set();
    const options = {
      ttlMs: TTL_MS,
      inFlightTtlMs: plan.leaseMs,
      maxRunMs: plan.maxRunMs,
      storeTimeoutMs: plan.storeTimeoutMs,
      onAbandoned: plan.onAbandoned,
      waitMs: this.random.pick([0, 0, 300, 2000]),
      onEvent({ type, keyHash }) {
        if (/save_failed|lease_lost/.test(type)) doubted.add(keyHash);
        if (type.endsWith('save_failed') && isStoreSound) {
          history.object(`${process.name} gave an answer before a sound store had it`);
        }
      },
    };
    const engine = new Engine(link, options, process.clock);
    const server = { process, link, engine, doubted, store: storeOn(engine) };
    this.#everyServer.push((this.#servers[slot] = server));
  }

  #kill({ process }, how) {
    process.log(() => how);
    process.isDead = true;
    // What it did before it stood still has happened, though the world has yet to get there.
    this.world.at(process.now, () => this.database.rollBackAllOf(process));
  }

  #inflict(fault) {
    const { random, plan } = this;
    const slot = random.between(0, plan.processes - 1);
    const server = this.#servers[slot];
    const { process, link, store } = server;
    const forMs = random.between(10, 2 * LEASE_MS);
    if (fault === 'pause') return process.pause(forMs);
    if (fault === 'refusal') return this.database.refuses.add(random.pick(this.keys));
    if (fault === 'outage') {
      process.log(() => `is cut off for ${forMs} ms`);
      return (link.downUntil = process.now + forMs);
    }
    this.#start(slot);
    if (fault === 'crash') return this.#kill(server, 'crashes');
    process.at(process.now, () => store.close().then(() => this.#kill(server, 'has closed')));
  }

  /** One call of `execute` or `resume`. Gives its error's code, if it fails. */
  async #call({ process, link, store, doubted }, key, handlerName, isResumed) {
    const { random, plan, history, database } = this;
    const name = `run ${++this.#runs}`;
    function handler(context) {
      const { recovered } = context;
      process.log(
        () => `starts ${name} of ${key}${recovered ? ', recovered' : ''}: ${handlerName}`,
      );
      const run = { name, key, at: process.now, recovered, process, link, database, random, plan };
      Object.assign(run, { history, isResumed });
      return EVERY_HANDLER[handlerName](context, history.started(key, run));
    }
    try {
      if (isResumed) this.#resumed.add(key);
      if (isResumed) return void (await store.resume({ id: key }, handler));
      const metadata = {};
      this.#calls.push({ process, metadata: new WeakRef(metadata) });
      const { value } = await store.execute({ key: key.slice(2) }, handler, metadata);
      process.log(() => `answers ${key} with ${value}`);
      history.answered(key, JSON.stringify(value), doubted.has(keyHash('', key.slice(2))));
    } catch (error) {
      process.log(() => `fails ${key}: ${error.code ?? error.message}`);
      if (error instanceof TypeError && !error.code) history.object(`${key}: ${error.stack}`);
      return error.code ?? error.message;
    }
  }

  #scheduleLoad() {
    const { world, random, plan } = this;
    let [at, slot] = [0, 0];
    for (let call = 0; call < plan.calls; call++) {
      if (!random.chance(plan.burst)) {
        [at, slot] = [random.between(0, FAULTS_END_AT), random.between(0, plan.processes - 1)];
      }
      const chosen = slot;
      world.at(at, () => {
        const server = this.#servers[chosen];
        const [key, handler] = [random.pick(this.keys), random.pick(plan.handlers)];
        const isResumed = random.chance(plan.resumes);
        server.process.at(world.now, () => this.#call(server, key, handler, isResumed));
      });
    }
    for (const [fault, count] of Object.entries(plan.faults)) {
      for (let at = 0; at < count; at++) {
        world.at(random.between(0, FAULTS_END_AT), () => this.#inflict(fault));
      }
    }
  }

  async #checkSettled() {
    const { world, plan, history } = this;
    const outcomes = new Map();
    world.log(world.now, () => 'Faults are over. Each key is called once more.');
    for (const key of this.keys) {
      const server = this.#servers[0];
      const call = () => this.#call(server, key, 'returns at once');
      server.process.at(world.now, () => call().then((code) => outcomes.set(key, code ?? 'done')));
    }
    await world.runUntil(CHECKED_AT);
    const hasEnded = this.#everyServer.some(({ process }) => process.isDead);
    for (const key of this.keys) {
      const outcome = outcomes.get(key) ?? 'no answer';
      if (outcome !== 'done' && !SETTLED.test(outcome)) history.object(`${key}: stuck, ${outcome}`);
      // A `resume` that gives a key back leaves it marked as taken over, and no release then frees it.
      const awaitsResume = this.#resumed.has(key) && outcome === 'IDEMPOTENCY_OUTCOME_UNKNOWN';
      const isUnexplained = history.runsOf(key).length === 0 && !hasEnded && !awaitsResume;
      if (outcome !== 'done' && isUnexplained) history.object(`${key}: never ran, and is held`);
      history.check(key, this.database, plan);
    }
    history.steps.check();
  }

  async #checkNothingIsLeft() {
    const { world, history } = this;
    await world.runUntil(CHECKED_AT + 2 * TTL_MS);
    for (const { process } of world.pending) history.object(`${process?.name} still has a timer`);
    for (const { process, engine } of this.#servers) {
      if (!engine.isIdle || engine.retries.size > 0)
        history.object(`${process.name} still holds a call`);
    }
    if (this.database.size > 0) history.object('The store still has a record');
    if (this.#checksHeap) await this.#checkHeap();
  }

  /** V8 holds on to what its compiler is at work on, so a request gets some time to go. */
  async #checkHeap() {
    const isKept = ({ process, metadata }) => !process.isDead && metadata.deref();
    for (let pauseMs = 0; pauseMs < 100; pauseMs += 10) {
      await sleep(pauseMs);
      collectGarbage();
      if (!this.#calls.some(isKept)) return;
    }
    this.history.object('A request is still in memory');
  }

  async play() {
    for (let slot = 0; slot < this.plan.processes; slot++) this.#start(slot);
    this.#scheduleLoad();
    await this.world.runUntil(QUIET_AT);
    await this.#checkSettled();
    await this.#checkNothingIsLeft();
    this.database.free();
    return { plan: this.plan, violations: this.history.violations, trace: this.world.trace };
  }
}

/** Gives the seed's `plan`, its `violations`, and with `isTraced` its `trace`. */
const simulate = (seed, isTraced) => new Scenario(seed, isTraced).play();

module.exports = { simulate };
