'use strict';

const { once } = require('node:events');
const http = require('node:http');
const { setTimeout: sleep } = require('node:timers/promises');
const { HOST } = require('../../__test__/support/servers');
const { ENDINGS } = require('./endings');

/** Open requests on even the least busy server, at which no new order is begun. */
const BUSY = 16;

/** The share of guarded routes' keys whose handler ends as in `endings.js`. */
const ENDING_SHARE = 0.3;
const GUARDED_MODES = ['retry', 'reject'];
const USUAL_STATUSES = [201, 409, 502, 503];

/** Whether a client stops retrying at this answer. */
const isFinal = ({ run, status, code }) =>
  Boolean(run) || status === 410 || code === 'IDEMPOTENCY_OUTCOME_UNKNOWN';

/** A 303 or a 500 must name its run, and only a key with that ending may get one, or a 410. */
const isExpected = ({ run, status }, ending) =>
  USUAL_STATUSES.includes(status) ||
  (status === ENDINGS[ending]?.status && (status === 410 || Boolean(run)));

/** A redirect names its run in its Location, and any other answer in its JSON. */
async function answerOf(response) {
  const { statusCode: status, headers } = response;
  const body = Buffer.concat(await response.toArray());
  if (status === 303) return { status, run: headers.location?.match(/^\/orders\/(.+)$/)?.[1] };
  return { ...JSON.parse(body), status };
}

/** What the handler is to do in one attempt. */
function planFor(ending, leaseMs, random) {
  const isOvertaken = ENDINGS[ending]?.isOvertaken;
  // A handler that outlives both its timeout and a lease shows whether the lease is still renewed.
  const takesMs = random() < (isOvertaken ? 0.1 : 0.01) ? leaseMs * 1.5 : random() * 20;
  const plan = { takesMs, fails: random() < 0.05 };
  if (!isOvertaken) return plan;
  return {
    ...plan,
    timeout: { place: random() < 0.5 ? 'before' : 'after', ms: 10 + random() * 50 },
  };
}

const loadOf = (seat) => (seat.isListening ? seat.openRequests : Infinity);

/** Sends requests to any server, and keeps what each key was answered. */
class Clients {
  requests = 0;
  drops = 0;
  /** How many requests got each status, or none. */
  statuses = {};
  /**
   * `answers` has each one that ended a client's retries, and each timeout's that was replayed.
   * @type {Map<string, { mode: string, ending?: string, acknowledged: Set<string>,
   *   answers: object[], final?: object }>}
   */
  keys = new Map();
  /** Answers that no fault explains. */
  surprises = [];
  #agent = new http.Agent({ keepAlive: true });
  #sent = 0;
  #hasPool;
  #hasEndings;
  #randomFor;

  constructor(fleet, { modes, hasPool, hasEndings }, randomFor) {
    Object.assign(this, { fleet, modes });
    this.#hasPool = hasPool;
    this.#hasEndings = hasEndings;
    this.#randomFor = randomFor;
  }

  /** It depends on the seed and the key alone. Most keys have none. */
  #pickEnding(key, mode) {
    if (!this.#hasEndings || !GUARDED_MODES.includes(mode)) return undefined;
    const [random, names] = [this.#randomFor(key), Object.keys(ENDINGS)];
    return random() < ENDING_SHARE ? names[Math.floor(random() * names.length)] : undefined;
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
    const queriesUntil = usesPool && Math.max(1, poolIsBusyUntil);
    const [id, sentAt] = [++this.#sent, Date.now()];
    const headers = {
      'Content-Type': 'application/json',
      'Idempotency-Key': key,
      Plan: JSON.stringify({ ...plan, queriesUntil, request: id }),
    };
    const { mode, ending, answers } = this.keys.get(key);
    const path = ending ? `/${mode}/${ending}` : `/${mode}`;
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
      const answer = { ...(await answerOf(response)), request: id, sentAt, at: Date.now() };
      this.#count(answer.status);
      if (!isExpected(answer, ending)) this.surprises.push({ key, ending, ...answer });
      if (isFinal(answer) || (answer.timeoutOf ?? id) !== id) answers.push(answer);
      return answer;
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
    const { ending } = this.keys.get(key);
    for (let attempt = 0; attempt < attempts; attempt++) {
      const plan = isCalm ? { takesMs: 0, isCalm } : planFor(ending, leaseMs, random);
      const drops = !isCalm && random() < 0.05;
      const patienceMs = leaseMs * (isCalm ? 10 : 0.5 + random() * 3);
      this.drops += Number(drops);
      const answer = await this.#send(key, random, plan, drops ? random() * 20 : patienceMs);
      if (isFinal(answer)) return answer;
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
      const mode = this.modes[order % this.modes.length];
      const ending = this.#pickEnding(key, mode);
      const history = { mode, ending, acknowledged: new Set(), answers: [] };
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
