'use strict';

// Races that need four delays to line up, which random seeds do not reach.

const { FullAdapter } = require('../../examples/full-adapter');
const { storeOn } = require('../../lib/api/store');
const { CustomDriver } = require('../../lib/drivers/custom/adapter');
const { Engine } = require('../../lib/engine/engine');
const { Database } = require('./database');
const { History } = require('./history');
const { Link } = require('./link');
const { Process, World } = require('./world');

const OPTIONS = { inFlightTtlMs: 2000, storeTimeoutMs: 5000, onEvent() {} };

/** `timesOf(op, sentAt)` may say when a call `lands`, and when it is `answered`. */
function storeIn(world, database, name, { maxRunMs, fixesEndAtSend, timesOf = () => ({}) }) {
  const process = new Process(world, name);
  const link = Object.assign(new Link(world, process, database, {}), { fixesEndAtSend });
  link.send = (op, call) =>
    new Promise((resolve) => {
      const { lands = world.now + 1, answered = lands + 1 } = timesOf(op, world.now);
      const lostMs = fixesEndAtSend ? lands - world.now : 0;
      const leaseMs = call.leaseMs && Math.max(1, call.leaseMs - lostMs);
      world.at(lands, () => {
        const reply = database.apply(op, { ...call, leaseMs });
        process.at(answered, () => resolve(reply));
      });
    });
  return storeOn(new Engine(link, { ...OPTIONS, maxRunMs }, process.clock));
}

/** How often a step runs, when its start is stored late and a rival comes at `rivalAt`. */
async function runsOfStep({ rivalAt, renewal, ...settings }) {
  const world = new World(1);
  const database = new Database(world, new History(world));
  function timesOf(op, sentAt) {
    if (op === 'saveSteps' && sentAt < 100) return { lands: 1400 };
    return op === 'renew' ? renewal(sentAt) : {};
  }
  const charge = jest.fn(() => new Promise((resolve) => world.at(world.now + 600, resolve)));
  const pay = (store) => () =>
    store.execute({ key: 'k' }, ({ step }) => step('charge', charge)).catch(() => {});
  world.at(0, pay(storeIn(world, database, 'slow', { ...settings, timesOf })));
  world.at(rivalAt, pay(storeIn(world, database, 'rival', settings)));
  await world.runUntil(20_000);
  database.free();
  return charge.mock.calls.length;
}

// In each, the step waits for the first renewals, and the next one lands after the step's own.
describe('a renewal that is sent while a step waits for earlier ones starts no second run', () => {
  test('if maxRunMs would cut it short', async () => {
    function renewal(sentAt) {
      if (sentAt < 2100) return { answered: 2350 };
      if (sentAt < 2350) return { lands: 2400 };
      return sentAt < 2500 ? { answered: 3000 } : {};
    }
    expect(await runsOfStep({ maxRunMs: 2450, rivalAt: 2750, renewal })).toBe(1);
  });

  test('if the adapter takes a date', async () => {
    function renewal(sentAt) {
      if (sentAt < 1450) return { answered: 3500 };
      if (sentAt < 3400) return { lands: 3600, answered: 6000 };
      return sentAt < 3600 ? { answered: 4400 } : {};
    }
    const { fixesEndAtSend } = new CustomDriver(new FullAdapter());
    const settings = { maxRunMs: 3300, fixesEndAtSend };
    expect(fixesEndAtSend).toBe(true);
    expect(await runsOfStep({ ...settings, rivalAt: 4350, renewal })).toBe(1);
  });
});
