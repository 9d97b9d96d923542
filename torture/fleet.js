'use strict';

const { setTimeout: sleep } = require('node:timers/promises');
const { Child } = require('../harness/child');
const { Relay } = require('../harness/relay');

const SERVERS = 3;

/** One server's seat: its current process, and its own line to the store. */
class Seat {
  #generation = 0;

  constructor(name, settings, relay, onCrash) {
    Object.assign(this, { name, settings, relay, onCrash });
  }

  async start() {
    const { place } = this.settings;
    const id = `${this.name}${++this.#generation}`;
    const settings = { ...this.settings, id, place: { ...place, port: this.relay?.port } };
    const child = new Child(require.resolve('./server'), settings, { env: process.env });
    child.exited.then(([code, signal]) => signal === 'SIGKILL' || this.onCrash(signal ?? code));
    this.child = child;
    this.port = await child.next();
  }
}

/** Each fault ends with its seat sound again. */
const FAULTS = {
  async kills(seat) {
    await seat.child.kill();
    await seat.start();
  },
  async pauses(seat, leaseMs) {
    seat.child.process.kill('SIGSTOP');
    await sleep(leaseMs * 3);
    seat.child.process.kill('SIGCONT');
  },
  async cuts({ relay }, leaseMs, random) {
    relay.down();
    await sleep(random() ** 2 * leaseMs * 3);
    relay.up();
  },
  async slowdowns({ relay }, leaseMs, random) {
    relay.delayMs = random() * leaseMs * 0.7;
    await sleep(leaseMs * 2);
    relay.delayMs = 0;
  },
};

class Fleet {
  faults = { kills: 0, pauses: 0, cuts: 0, slowdowns: 0 };
  crashes = [];
  seats = [];

  async start(settings) {
    this.leaseMs = settings.leaseMs;
    for (const name of 'abcdefgh'.slice(0, SERVERS)) {
      const relay = settings.place.port && (await Relay.to(settings.place.port));
      this.seats.push(
        new Seat(name, settings, relay || undefined, (how) => this.crashes.push(how)),
      );
    }
    await Promise.all(this.seats.map((seat) => seat.start()));
  }

  /** Harms every seat, with calm spells between, until `isDone`. */
  async harm(randomFor, isDone) {
    const harmSeat = async (seat) => {
      const random = randomFor(seat.name);
      const kinds = ['kills', 'pauses', 'kills', ...(seat.relay ? ['cuts', 'slowdowns'] : [])];
      for (let turn = Math.floor(random() * kinds.length); !isDone(); turn++) {
        await sleep((1 + random() * 4) * this.leaseMs);
        const kind = kinds[turn % kinds.length];
        await FAULTS[kind](seat, this.leaseMs, random);
        this.faults[kind]++;
      }
    };
    await Promise.all(this.seats.map(harmSeat));
  }

  async stop() {
    await Promise.all(this.seats.map(({ child }) => child?.kill()));
    await Promise.all(this.seats.map(({ relay }) => relay?.close()));
  }
}

module.exports = { Fleet };
