'use strict';

// A race that needs four delays to line up, which random seeds do not reach.

const { storeOn } = require('../../lib/api/store');
const { Engine } = require('../../lib/engine/engine');
const { Database } = require('./database');
const { History } = require('./history');
const { Link } = require('./link');
const { Process, World } = require('./world');

const OPTIONS = { inFlightTtlMs: 2000, maxRunMs: 2450, storeTimeoutMs: 5000, onEvent() {} };

/** `timesOf(op, sentAt)` may say when a call `lands`, and when it is `answered`. */
function storeIn(world, database, name, timesOf = () => ({})) {
  const process = new Process(world, name);
  const link = new Link(world, process, database, {});
  link.call = (op, _call, work) =>
    new Promise((resolve) => {
      const { lands = world.now + 1, answered = lands + 1 } = timesOf(op, world.now);
      world.at(lands, () => {
        const reply = work(database);
        process.at(answered, () => resolve(reply));
      });
    });
  return storeOn(new Engine(link, OPTIONS, process.clock));
}

test('a renewal that is sent while a step waits for earlier ones does not cut its lease', async () => {
  const world = new World(1);
  const database = new Database(world, new History(world));
  const slow = storeIn(world, database, 'slow', (op, sentAt) => {
    if (op === 'saveSteps' && sentAt < 100) return { lands: 1400 };
    if (op !== 'renew') return {};
    // The step waits for these.
    if (sentAt < 2100) return { answered: 2350 };
    // This one is near maxRunMs, and lands after the step's own.
    if (sentAt < 2350) return { lands: 2400 };
    return sentAt < 2500 ? { answered: 3000 } : {};
  });
  const rival = storeIn(world, database, 'rival');
  const charge = jest.fn(() => new Promise((resolve) => world.at(world.now + 600, resolve)));
  const pay = (store) => store.execute({ key: 'k' }, ({ step }) => step('charge', charge));
  const outcomes = {};
  const attempt = (name, store) => () =>
    pay(store).then(
      () => (outcomes[name] = 'paid'),
      ({ code }) => (outcomes[name] = code),
    );
  world.at(0, attempt('slow', slow));
  world.at(2750, attempt('rival', rival));
  await world.runUntil(10_000);
  database.free();
  expect(outcomes).toEqual({ slow: 'paid', rival: 'IDEMPOTENCY_IN_FLIGHT' });
  expect(charge).toHaveBeenCalledTimes(1);
});
