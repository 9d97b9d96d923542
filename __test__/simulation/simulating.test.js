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

test('the engine holds on a seed where saveIn meets a takeover that is then given back', async () => {
  expect((await simulate('--from', '94450', '--seeds', '1')).status).toBe(0);
});
