'use strict';

const { outcomeOf } = require('../support/commands');
const { BREAKAGES } = require('./breakages');

const simulate = (...args) => outcomeOf(process.execPath, [__dirname, ...args]);

test('the engine keeps its promises through 2,000 seeds', async () => {
  expect(await simulate()).toEqual({ status: 0, stdout: '2000 seeds pass\n', stderr: '' });
}, 120_000);

test.each(Object.keys(BREAKAGES))(
  'those seeds catch an engine with this fault: %s',
  async (name) => {
    const { status, stdout } = await simulate('--break', name);
    expect([status, stdout]).toEqual([1, expect.stringMatching(/^Seed \d+ fails: /)]);
  },
);

test('a seed that fails does so again by itself, with the same trace each time', async () => {
  const broken = ['--break', 'no fence'];
  const [failure, seed] = /^Seed (\d+) .*/.exec((await simulate(...broken)).stdout);
  const [one, other] = await Promise.all([1, 2].map(() => simulate(...broken, '--seed', seed)));
  expect(one.stdout).toContain(failure);
  expect(other).toEqual(one);
});

test.each([
  [94450, 'saveIn meets a takeover that is then given back'],
  [2341, "a transaction commits another step's result, and the store then refuses results"],
  [12203, "a renewal that maxRunMs cuts short is sent again after a step's write"],
  [21659, 'such a renewal races the one before a step'],
  [124010, 'such a renewal is overdue'],
  [111148, "a transaction's renewal races the one before a step"],
  [65397, "a step's write lands after the renewal before another step"],
])('the engine holds on seed %i, where %s', async (seed) => {
  expect((await simulate('--from', String(seed), '--seeds', '1')).status).toBe(0);
});
