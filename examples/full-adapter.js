'use strict';

// An adapter with every optional method. Run it to see the conformance kit check it.

const { randomUUID } = require('node:crypto');

class FullAdapter {
  records = new Map();

  #found(key) {
    const held = this.records.get(key);
    if (!held || held.goneAt <= Date.now()) return { state: 'absent' };
    const { token, note, leaseEndsAt, goneAt, json } = held;
    if (!token) return { state: 'completed', expiresAt: new Date(goneAt), ...JSON.parse(json) };
    return leaseEndsAt > Date.now()
      ? { state: 'in_flight', expiresAt: new Date(leaseEndsAt), note, token }
      : { state: 'abandoned', expiresAt: new Date(goneAt), note, token };
  }

  #setLease(key, lease, endsAt) {
    this.records.set(key, { ...lease, leaseEndsAt: +endsAt, goneAt: +endsAt + lease.retainMs });
    return true;
  }

  #setAnswer(key, value, metadata, expiresAt) {
    this.records.set(key, { json: JSON.stringify({ value, metadata }), goneAt: +expiresAt });
    return true;
  }

  #owns(key, token) {
    return this.records.get(key)?.token === token;
  }

  async reserve(key, endsAt, { note, retainMs = 0, replacing } = {}) {
    const { state, value, metadata, note: heldNote } = this.#found(key);
    if (state === 'completed') return { outcome: 'completed', value, metadata };
    const lapsedToken = state === 'abandoned' ? this.records.get(key).token : undefined;
    const recovered = lapsedToken !== undefined && lapsedToken === replacing;
    if (state !== 'absent' && !recovered)
      return { outcome: 'in_flight', note: heldNote, lapsedToken };
    const token = randomUUID();
    this.#setLease(key, { token, note, retainMs, recovered }, endsAt);
    return { outcome: 'reserved', token, recovered };
  }

  async cleanup() {
    const gone = [...this.records.keys()].filter((key) => this.#found(key).state === 'absent');
    for (const key of gone) this.records.delete(key);
    return gone.length;
  }

  async complete(key, token, ...answer) {
    return this.#owns(key, token) && this.#setAnswer(key, ...answer);
  }

  async release(key, token) {
    if (!this.#owns(key, token)) return false;
    const lease = this.records.get(key);
    if (!lease.recovered) return this.records.delete(key);
    return this.#setLease(key, { ...lease, token: randomUUID() }, Date.now());
  }

  async renew(key, token, endsAt) {
    return this.#owns(key, token) && this.#setLease(key, this.records.get(key), endsAt);
  }

  async saveSteps(key, token, endsAt, { note, nextToken, retainMs, ifAbandoned }) {
    if (!this.#owns(key, token) || (ifAbandoned && this.#found(key).state !== 'abandoned'))
      return false;
    return this.#setLease(key, { token: nextToken, note, retainMs, recovered: true }, endsAt);
  }

  async inspect(key) {
    return this.#found(key);
  }

  async forget(key) {
    return ['abandoned', 'completed'].includes(this.#found(key).state) && this.records.delete(key);
  }

  list() {
    return this.records.keys();
  }

  async resolve(key, found, ...answer) {
    const compared = ({ state, note, value }) => JSON.stringify([state, note, value]);
    return compared(this.#found(key)) === compared(found) && this.#setAnswer(key, ...answer);
  }
}

module.exports = { FullAdapter };

if (require.main === module) {
  const checking = require('oncekey/testing').checkAdapter(() => new FullAdapter());
  checking.then(({ passed }) => console.log(`${passed.length} rules hold`));
}
