'use strict';

const { once } = require('node:events');
const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');
const { HOST } = require('../harness/servers');

/** Open requests on even the least busy server, at which no new order is begun. */
const BUSY = 16;

const loadOf = (seat) => (seat.isListening ? seat.openRequests : Infinity);

/** Sends requests to any server, and keeps what each key was answered. */
class Clients {
  requests = 0;
  drops = 0;
  /** How many requests got each status, or none. */
  statuses = {};
  /** @type {Map<string, { mode: string, acknowledged: Set<string>, final?: object }>} */
  keys = new Map();
  /** Answers that no fault explains. */
  surprises = [];
  #agent = new http.Agent({ keepAlive: true });
  #hasPool;

  constructor(fleet, { modes, hasPool }) {
    Object.assign(this, { fleet, modes });
    this.#hasPool = hasPool;
  }

  #count(status) {
    this.requests++;
    this.statuses[status] = (this.statuses[status] ?? 0) + 1;
  }

  /** The less busy of two, as a load balancer picks. A server that hangs still gets a share. */
  #pickSeat(random) {
    const { seats } = this.fleet;
    const [one, other] = [random(), random()].map((it) => seats[Math.floor(it * seats.length)]);
    return loadOf(one) <= loadOf(other) ? one : other;
  }

  /** Gives the answer's JSON and status, or nothing if the connection broke. */
  async #send(key, random, plan, patienceMs) {
    const seat = this.#pickSeat(random);
    const { port, poolIsBusyUntil } = seat;
    const usesPool = this.#hasPool && (random() < 0.3 || poolIsBusyUntil > Date.now());
    const headers = {
      'Content-Type': 'application/json',
      'Idempotency-Key': key,
      Plan: JSON.stringify({ ...plan, queriesUntil: usesPool && Math.max(1, poolIsBusyUntil) }),
    };
    const path = `/${this.keys.get(key).mode}`;
    const request = http.request({
      host: HOST,
      port,
      method: 'POST',
      path,
      headers,
      agent: this.#agent,
    });
    const timer = setTimeout(() => request.destroy(new Error('gave up')), patienceMs);
    seat.openRequests++;
    try {
      request.on('error', () => {}).end('{"amount":1}');
      const [response] = await once(request, 'response');
      const answer = JSON.parse(Buffer.concat(await response.toArray()));
      this.#count(response.statusCode);
      if (![201, 409, 502, 503].includes(response.statusCode))
        this.surprises.push({ key, ...answer });
      return { ...answer, status: response.statusCode };
    } catch (error) {
      // A server that is not listening was sent nothing.
      if (error.code !== 'ECONNREFUSED') this.#count('none');
      return {};
    } finally {
      seat.openRequests--;
      clearTimeout(timer);
    }
  }

  /** Retries until the key has its answer, or has been refused for good. */
  async #insist(key, random, attempts, isCalm) {
    const { leaseMs } = this.fleet;
    for (let attempt = 0; attempt < attempts; attempt++) {
      const takesMs = random() < 0.01 ? leaseMs * 1.5 : random() * 20;
      const plan = isCalm ? { takesMs: 0 } : { takesMs, fails: random() < 0.05 };
      const drops = !isCalm && random() < 0.05;
      const patienceMs = leaseMs * (isCalm ? 10 : 0.5 + random() * 3);
      this.drops += Number(drops);
      const answer = await this.#send(key, random, plan, drops ? random() * 20 : patienceMs);
      if (answer.run || answer.code === 'IDEMPOTENCY_OUTCOME_UNKNOWN') return answer;
      await sleep(answer.status ? leaseMs / 3 : 10);
    }
  }

  /** One customer after another. Some click twice, and ask again later. */
  async shop(name, random, isDone) {
    for (let order = 0; !isDone(); order++) {
      // Left to themselves, the clients would take the CPU that the servers need to renew leases.
      const pauseMs = 10 + random() * 150;
      do await sleep(pauseMs);
      while (this.fleet.seats.every((seat) => loadOf(seat) >= BUSY) && !isDone());
      const key = `${name}-${order}`;
      const history = { mode: this.modes[order % this.modes.length], acknowledged: new Set() };
      this.keys.set(key, history);
      const pay = async () => {
        const { run } = (await this.#insist(key, random, 12)) ?? {};
        if (run) history.acknowledged.add(run);
      };
      await Promise.all([pay(), random() < 0.3 && pay()]);
      if (random() < 0.3) await pay();
    }
  }

  /** Asks once more for every key, with no faults. */
  async audit(random, workers) {
    const remaining = this.keys.entries();
    const work = async () => {
      for (const [key, history] of remaining)
        history.final = await this.#insist(key, random, 30, true);
    };
    await Promise.all(Array.from({ length: workers }, work));
  }

  close() {
    this.#agent.destroy();
  }
}

module.exports = { Clients };
