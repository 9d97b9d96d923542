'use strict';

// A run mostly waits for its faults, so two go side by side. Other tests would starve their servers, so
// `npm test` runs this file after those.

const { STORES: ALL, torture } = require('../../tools/torture/run');
const { MONGO } = require('../support/servers');

const STORES = ALL.filter((store) => store !== 'mongodb' || MONGO.includes(store));

// The lease is long, since a busy machine's stalls are no excuse for a second run.
const short = { seed: 1, requests: 1000, kills: 8, customers: 16, leaseMs: 2000, maxMinutes: 3 };

test.concurrent.each(STORES)(
  'a short fault run on %s breaks no rule',
  async (store) => {
    const { figures, violations, isComplete } = await torture({ ...short, store });
    expect(violations).toEqual([]);
    expect(isComplete).toBe(true);
    expect(figures.pauses).toBeGreaterThan(0);
    expect(figures.keys).toBeGreaterThan(100);
    if (store !== 'money') expect(Object.values(figures.endings)).not.toContain(0);
  },
  300_000,
);

// The runs above have steps on every store. These add `resume`, and a step's `saveIn`.
test.concurrent.each(['redis', 'postgres'])(
  'a short run of checkouts on %s breaks no rule',
  async (store) => {
    const settings = { ...short, store, requests: 300, kills: 4, leaseMs: 1000, isCheckout: true };
    const { figures, violations, isComplete } = await torture(settings);
    expect([violations, isComplete]).toEqual([[], true]);
    expect(figures.resumed).toBeGreaterThan(0);
  },
  300_000,
);

test.concurrent(
  'a fleet that is half on the last release breaks no rule',
  async () => {
    const { violations, isComplete } = await torture({ ...short, store: 'redis', isMixed: true });
    expect([violations, isComplete]).toEqual([[], true]);
  },
  300_000,
);

test('it catches a store with fencing removed', async () => {
  const unfenced = {
    ...short,
    store: 'redis',
    requests: 2000,
    customers: 32,
    leaseMs: 300,
    isUnfenced: true,
  };
  const broken = new Set();
  const isCaught = () => broken.has('an acknowledged answer is lost');
  // A short run meets a late owner only a few times, and now and then never.
  for (let seed = 1; seed <= 12 && !isCaught(); seed++) {
    const { violations } = await torture({ ...unfenced, seed });
    for (const { rule } of violations) broken.add(rule);
  }
  expect(isCaught()).toBe(true);
}, 600_000);
