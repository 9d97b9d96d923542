'use strict';

// What happened to each key, and the promises that it must show were kept.

const { StepHistory } = require('./steps');

class History {
  violations = [];
  steps = new StepHistory(this);
  #runs = new Map();
  #saves = new Map();
  #answers = new Map();
  #world;

  constructor(world) {
    this.#world = world;
  }

  get now() {
    return this.#world.now;
  }

  object(text) {
    this.violations.push(text);
    this.#world.log(this.#world.now, () => `VIOLATION: ${text}`);
  }

  runsOf(key) {
    return this.#runs.get(key) ?? [];
  }

  /** A handler sets `failedAt` on the result if it ends with none of its work done. */
  started(key, run) {
    this.checkLease(run, run.name);
    this.#runs.set(key, [...this.runsOf(key), run]);
    return run;
  }

  checkLease({ key, process, database }, name) {
    if (database.isLeasedTo(process, key, this.now)) return;
    this.object(`${key}: ${name} started with no live lease`);
  }

  /** `value` is undefined if the key was saved as result-unavailable. */
  stored(key, value) {
    const earlier = this.#saves.get(key);
    if (earlier?.value !== undefined) this.object(`${key}: its answer was replaced`);
    this.#saves.set(key, { value, at: earlier?.at ?? this.#world.now });
  }

  /** `isDoubted` if its process has reported a failed save or a lost lease for the key. */
  answered(key, value, isDoubted) {
    if (isDoubted) return;
    const saved = this.#saves.get(key);
    if (saved?.value !== value)
      this.object(`${key}: ${value} was given, and is not what is stored`);
    if ((this.#answers.get(key) ?? value) !== value) this.object(`${key}: it has two answers`);
    this.#answers.set(key, value);
  }

  /** Call it once faults have stopped and the key has settled. */
  check(key, database, { onAbandoned, isCalm }) {
    const runs = this.runsOf(key).toSorted((one, other) => one.at - other.at);
    const saved = this.#saves.get(key);
    if (saved?.value !== database.valueOf(key)) this.object(`${key}: its answer was lost`);
    for (const [index, { name, at, recovered, isResumed }] of runs.entries()) {
      const earlier = runs.slice(0, index).find(({ failedAt = Infinity }) => failedAt > at);
      if (at > saved?.at) this.object(`${key}: ${name} ran after the key was saved`);
      if (!earlier) continue;
      const fault = `${key}: ${name} ran after ${earlier.name}`;
      if (!recovered) this.object(`${fault}, and was not told`);
      else if (onAbandoned === 'reject' && !isResumed) this.object(`${fault}, under 'reject'`);
      else if (isCalm && !earlier.isInDoubt) this.object(`${fault}, with no fault to excuse it`);
    }
    const committed = runs.filter((it) => it.hasCommitted);
    if (committed.length > 1) this.object(`${key}: two transactions committed`);
  }
}

module.exports = { History };
