'use strict';

const fc = require('fast-check');
const { createIdempotencyStore } = require('../..');
const { MAIN, open } = require('../support');

const step = fc.record({
  action: fc.constantFrom('reserve', 'abandon', 'complete', 'release', 'forget', 'execute', 'fail'),
  key: fc.constantFrom('a', 'b'),
  fingerprint: fc.constantFrom('x', 'x', 'y'),
  tokenAge: fc.nat(2),
  value: fc.integer(),
});

/** What a store should do, with no care for storage, time or races. */
class Model {
  records = new Map();

  take({ key, fingerprint }, next) {
    const held = this.records.get(key);
    if (held && held.fingerprint !== fingerprint) return 'IDEMPOTENCY_KEY_MISMATCH';
    if (held?.state === 'in_flight') return 'IDEMPOTENCY_IN_FLIGHT';
    if (held?.state === 'completed') return held.value;
    this.records.set(key, { fingerprint, recovered: Boolean(held), ...next });
    return held ? 'recovered' : 'new';
  }

  complete({ key, value }, owner) {
    const held = this.records.get(key);
    if (!owner || held?.owner !== owner) return false;
    this.records.set(key, { fingerprint: held.fingerprint, state: 'completed', value });
    return true;
  }

  release({ key }, owner) {
    const held = this.records.get(key);
    if (!owner || held?.owner !== owner) return false;
    if (held.recovered)
      this.records.set(key, { fingerprint: held.fingerprint, state: 'abandoned' });
    else this.records.delete(key);
    return true;
  }

  forget({ key }) {
    return this.records.get(key)?.state !== 'in_flight' && this.records.delete(key);
  }
}

async function runSteps(store, brief, scope, steps) {
  const model = new Model();
  const owners = [];
  const origin = ({ recovered }) => (recovered ? 'recovered' : 'new');

  async function reserve(through, ref, state) {
    const owner = {};
    const expected = model.take(ref, { state, owner });
    const result = await through.reserve(ref).catch(({ code }) => ({ value: code }));
    if (result.outcome === 'in_flight') return ['IDEMPOTENCY_IN_FLIGHT', expected];
    if (result.outcome !== 'reserved') return [result.value, expected];
    owners.unshift(Object.assign(owner, result));
    while (through === brief && (await store.inspect(ref)).state === 'in_flight');
    return [origin(result), expected];
  }

  async function execute(ref, value, fails) {
    const owner = {};
    const expected = model.take(ref, { owner });
    model[fails ? 'release' : 'complete']({ ...ref, value }, owner);
    let ran;
    const handler = (context) => {
      ran = origin(context);
      return fails ? Promise.reject(new Error()) : value;
    };
    const result = await store.execute(ref, handler).catch(({ code }) => ({ value: code }));
    return [ran ?? result.value, expected];
  }

  for (const each of steps) {
    const ref = { scope, key: each.key, fingerprint: each.fingerprint };
    const owner = owners[each.tokenAge];
    const token = owner?.token ?? 'none';
    const [actual, expected] = await {
      reserve: () => reserve(store, ref, 'in_flight'),
      abandon: () => reserve(brief, ref, 'abandoned'),
      execute: () => execute(ref, each.value, false),
      fail: () => execute(ref, each.value, true),
      complete: async () => [
        await store.complete(ref, token, each.value),
        model.complete(each, owner),
      ],
      release: async () => [await store.release(ref, token), model.release(each, owner)],
      forget: async () => [await store.forget(ref), model.forget(each)],
    }[each.action]();
    expect(actual).toBe(expected);
    expect((await store.inspect(ref)).state).toBe(model.records.get(each.key)?.state ?? 'absent');
  }
}

test.each(MAIN)(
  '%s behaves as a simple model does',
  async (kind) => {
    const { store, adapter } = await open(kind);
    const brief = createIdempotencyStore({ adapter, inFlightTtlMs: 1, onEvent() {} });
    let scope = 0;
    const steps = fc.array(step, { minLength: 10, maxLength: 25 });
    const property = fc.asyncProperty(steps, (each) => runSteps(store, brief, ++scope, each));
    await fc.assert(property, { seed: 7, numRuns: kind === 'memory' ? 200 : 30 });
  },
  180_000,
);
