'use strict';

const { setTimeout: sleep } = require('node:timers/promises');
const { Child } = require('../../__test__/support/child');
const { Relay } = require('../../__test__/support/relay');

const SEATS = ['a', 'b', 'c', 'd'];
/** These are never killed, so that one process lives through every other fault, again and again. */
const SURVIVORS = ['c', 'd'];
const KILLS_PER_OTHER_FAULT = 3;

/** One server's seat: its current process, and its own line to the store. */
class Seat {
  isListening = false;
  openRequests = 0;
  poolIsBusyUntil = 0;
  #generation = 0;

  constructor(name, settings, relay, onCrash) {
    Object.assign(this, { name, settings, relay, onCrash });
    this.isSurvivor = SURVIVORS.includes(name);
  }

  async start() {
    const { place } = this.settings;
    const id = (this.id = `${this.name}${++this.#generation}`);
    const settings = { ...this.settings, id, place: { ...place, port: this.relay?.port } };
    // The rest are killed before optimised code would repay the CPU that compiling it takes.
    const options = { env: process.env, execArgv: this.isSurvivor ? [] : ['--no-opt'] };
    const child = new Child(require.resolve(settings.program), settings, options);
    child.exited.then(([code, signal]) => signal === 'SIGKILL' || this.onCrash(signal ?? code));
    this.child = child;
    this.isListening = false;
    this.port = await child.next();
    this.isListening = true;
  }
}

/** The servers, and a record of what was done to them. */
class Fleet {
  /** How often each fault has happened. */
  faults = {};
  /** @type {import('./excuses').Outage[]} */
  outages = [];
  /** Faults that are no outage. They excuse nothing, but help to explain a violation. */
  strains = [];
  crashes = [];
  seats = [];
  #store;

  constructor(store, leaseMs) {
    this.#store = store;
    this.leaseMs = leaseMs;
    for (const name in { ...store.serverFaults, ...store.storeFaults }) this.faults[name] = 0;
  }

  /** With `oldLibrary`, every second seat runs that copy of the package. */
  async start({ oldLibrary, ...settings }) {
    const onCrash = (how) => this.crashes.push(how);
    for (const [at, name] of SEATS.entries()) {
      const place = { ...this.#store.place, library: at % 2 ? oldLibrary : undefined };
      const relay = place.port && (await Relay.to(place.port));
      this.seats.push(
        new Seat(name, { ...settings, place, leaseMs: this.leaseMs }, relay, onCrash),
      );
    }
    await Promise.all(this.seats.map((seat) => seat.start()));
  }

  /** Harms every seat and the store, with calm spells between, until `isDone`. */
  async harm(randomFor, isDone) {
    const { serverFaults, storeFaults } = this.#store;
    const diceFor = (name) => ({ leaseMs: this.leaseMs, random: randomFor(name) });
    // The seats draw from one rota, so that even a short run meets every fault.
    const rota = Object.keys(serverFaults).filter((name) => name !== 'kills');
    let turn = 0;

    const harmSeat = async (seat) => {
      const dice = diceFor(seat.name);
      for (let at = 1; await this.#calm(dice, seat.isSurvivor ? 2 : 1, isDone); at++) {
        const isKill = !seat.isSurvivor && at % (KILLS_PER_OTHER_FAULT + 1) !== 0;
        const name = isKill ? 'kills' : rota[turn++ % rota.length];
        const [server, from] = [seat.id, Date.now()];
        const kind = await serverFaults[name](seat, dice, this);
        if (kind) this.outages.push({ kind, server, from, to: Date.now() });
        else this.strains.push({ kind: name, server, from, to: Date.now() });
        this.faults[name]++;
      }
    };
    const harmStore = async ([name, fault]) => {
      const dice = diceFor(name);
      while (await this.#calm(dice, 3, isDone)) {
        this.outages.push(...(await fault(this, dice)));
        this.faults[name]++;
      }
    };
    await Promise.all([...this.seats.map(harmSeat), ...Object.entries(storeFaults).map(harmStore)]);
  }

  /** Waits `leases` to twice as many, so that leases recover. Gives whether to go on. */
  async #calm({ leaseMs, random }, leases, isDone) {
    const endsAt = Date.now() + (1 + random()) * leases * leaseMs;
    while (Date.now() < endsAt && !isDone()) await sleep(20);
    return !isDone();
  }

  async stop() {
    await Promise.all(this.seats.map(({ child }) => child?.kill()));
    await Promise.all(this.seats.map(({ relay }) => relay?.close()));
  }
}

module.exports = { Fleet };
