'use strict';
// Handlers that have steps, and the promises that each step's history must show were kept.

const { transact, work } = require('./handlers');

/** The steps in a record, by name. */
function stepsIn(record) {
  const { steps = [] } = JSON.parse(record.split('\n')[3])[':oncekey'];
  return new Map(steps.map((step) => [step.name, step]));
}

class StepHistory {
  /** By key and name: its `calls`, and the `result` that the store has had. */
  #steps = new Map();
  #history;

  constructor(history) {
    this.#history = history;
  }

  #of(key, name) {
    const id = `${key}/${name}`;
    if (!this.#steps.has(id)) this.#steps.set(id, { id, key, name, calls: [] });
    return this.#steps.get(id);
  }

  /** The store has taken this reservation. */
  stored(key, record) {
    const stored = stepsIn(record);
    for (const name of stored.keys()) this.#of(key, name);
    for (const step of this.#steps.values()) {
      if (step.key !== key) continue;
      const { state, result } = stored.get(step.name) ?? {};
      if (step.result !== undefined && step.result !== result) {
        this.#history.object(`${step.id}: its result was lost or replaced`);
      }
      if (!state && step.calls.length > 0) this.#history.object(`${step.id}: its start was lost`);
      step.result = result;
      if (state === 'done' || state === 'unavailable') step.finishedAt ??= this.#history.now;
    }
  }

  started(name, { key, recovered }, run, options) {
    const step = this.#of(run.key, name);
    const [earlier, at] = [step.calls.at(-1), run.process.now];
    const object = (text) => this.#history.object(`${step.id}: ${text}`);
    this.#history.checkLease(run, `the step ${name}`);
    if (step.finishedAt < at) object('it had finished, and ran again');
    if (earlier && options?.atMostOnce) object('it started twice');
    if (earlier && !recovered) object('it ran again, and was not told');
    if (earlier && earlier.stepKey !== key) object('its key has changed');
    const { isCalm, leaseMs, maxRunMs } = run.plan;
    const isEarlierInTime = at - earlier?.runAt < maxRunMs - leaseMs / 10;
    if (earlier?.isRunning && isCalm && isEarlierInTime) object('it runs twice at once');
    const call = { stepKey: key, at, runAt: run.at, isRunning: true };
    step.calls.push(call);
    return call;
  }

  gave(name, run, value) {
    const step = this.#of(run.key, name);
    if (step.result !== JSON.stringify(value) && !run.hasEnded) {
      this.#history.object(`${step.id}: ${value} was given, and is not what is stored`);
    }
  }

  /** A process that stands still runs ahead of the world, so some starts are judged only now. */
  check() {
    for (const { id, calls, finishedAt } of this.#steps.values()) {
      if (calls.some(({ at }) => at > finishedAt))
        this.#history.object(`${id}: it ran when finished`);
      if (calls.filter((it) => it.hasCommitted).length > 1) {
        this.#history.object(`${id}: two transactions committed`);
      }
    }
  }
}

/** Runs one step, which fails now and then. */
async function runStep({ step }, run, name, act, options) {
  const { steps } = run.history;
  const value = await step(
    name,
    async (context) => {
      run.process.log(() => `starts the step ${name} of ${run.key}, in ${run.name}`);
      const call = steps.started(name, context, run, options);
      try {
        const result = await act(context, Object.assign(call, { ...run, at: call.at }));
        if (run.random.chance(0.2)) throw new Error('The provider failed');
        return result;
      } finally {
        call.isRunning = false;
      }
    },
    options,
  );
  steps.gave(name, run, value);
}

const call = (_context, run) => work(run).then(() => run.name);
const STEPS = {
  order: [(context, run) => transact(context, run, run.random.chance(0.8))],
  stock: [(context, run) => transact(context, run, true)],
  charge: [call],
  mail: [call, { atMostOnce: true }],
};

/** What a handler does outside its steps may be repeated. */
const withSteps = (body) => async (context, run) => {
  run.failedAt = run.process.now;
  const step = (name) => runStep(context, run, name, ...STEPS[name]);
  await body(step, run);
  run.hasEnded = true;
  return run.name;
};

const STEP_HANDLERS = {
  'steps in sequence': withSteps(async (step) => {
    for (const name of ['order', 'charge', 'mail']) await step(name);
  }),
  'steps side by side': withSteps((step) => Promise.all(Object.keys(STEPS).map(step))),
  'steps that it tries again': withSteps((step) =>
    Promise.allSettled(Object.keys(STEPS).map((name) => step(name).catch(() => step(name)))),
  ),
  'steps, and then a block': withSteps(async (step, run) => {
    const charging = step('charge');
    if (!run.plan.isCalm) run.process.pause(run.random.between(1, 2 * run.plan.leaseMs));
    await Promise.all([charging, step('mail')]);
    throw new Error('The page failed');
  }),
};

module.exports = { STEP_HANDLERS, StepHistory };
