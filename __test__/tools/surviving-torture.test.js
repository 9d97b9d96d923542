'use strict';

const { STORES, torture } = require('../../torture/run');

const short = { seed: 1, requests: 2000, kills: 8, maxMinutes: 2 };

test.each(STORES)(
  'a short fault run on %s breaks no rule',
  async (store) => {
    const { figures, violations, isComplete } = await torture({ ...short, store });
    expect(violations).toEqual([]);
    expect(isComplete).toBe(true);
    expect(figures.pauses).toBeGreaterThan(0);
  },
  240_000,
);

test('it catches a store with fencing removed', async () => {
  const broken = new Set();
  const isCaught = () => broken.has('an acknowledged answer is lost');
  // A short run meets a late owner only a few times, and now and then never.
  for (let seed = 1; seed <= 12 && !isCaught(); seed++) {
    const { violations } = await torture({ ...short, seed, store: 'redis', isUnfenced: true });
    for (const { rule } of violations) broken.add(rule);
  }
  expect(isCaught()).toBe(true);
}, 600_000);
