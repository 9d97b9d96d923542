'use strict';

const assert = require('node:assert/strict');
const { randomUUID } = require('node:crypto');
const { BLANK_RESERVATION } = require('../base/format');
const { dateIn } = require('../drivers/contract');

/** @import { HandlerContext } from '../../index' */
/** @import { Probe, Rule } from './probe' */

const LONG_MS = 60_000;
/** @type {Rule['needs']} */
const needs = ['saveSteps'];

/**
 * Gives the next token, or false.
 * @param {Probe} probe
 * @param {string} token
 */
async function save(
  { adapter, key },
  token,
  { leaseMs = LONG_MS, retainMs = LONG_MS, ifAbandoned = false } = {},
) {
  const update = {
    note: BLANK_RESERVATION,
    nextToken: randomUUID(),
    retainMs,
    ifAbandoned,
  };
  return (await adapter.saveSteps(key, token, dateIn(leaseMs), update)) && update.nextToken;
}

/** @type {Rule[]} */
const STEPS = [
  {
    name: 'saveSteps gives the key a new token, which inspect shows, and a new lease',
    needs,
    async check(probe) {
      const first = await probe.own(probe.tickMs, {});
      const next = await save(probe, first);
      await probe.lapse();
      const { state, token } = await probe.adapter.inspect(probe.key);
      assert.deepEqual([state, token], ['in_flight', next]);
      const late = [save(probe, first), probe.renew(first), probe.complete(first, 1)];
      assert.deepEqual(await Promise.all(late), [false, false, false]);
      assert.equal(await probe.complete(String(next), 2), true);
      assert.equal(await save(probe, String(next)), false);
      await probe.assertHolds(2);
    },
  },
  {
    name: 'saveSteps can end a lease, and a release then leaves the key abandoned',
    needs,
    async check(probe) {
      const next = await save(probe, await probe.own(undefined, {}), { leaseMs: 0 });
      const found = await probe.reserve(undefined, {});
      assert.equal(found.outcome === 'in_flight' && found.lapsedToken, next);
      assert.equal(await probe.release(String(next)), true);
      assert.equal(await probe.state(), 'abandoned');
    },
  },
  {
    name: 'saveSteps sets the retention anew',
    needs,
    async check(probe) {
      await save(probe, await probe.own(undefined, { retainMs: 1 }), { leaseMs: 0 });
      await probe.lapse();
      assert.equal(await probe.state(), 'abandoned');
    },
  },
  {
    name: 'one of many racing callers of saveSteps gets an abandoned key, and none a live or absent one',
    needs,
    async check(probe) {
      const takeOver = (/** @type {string} */ token) => save(probe, token, { ifAbandoned: true });
      const live = await probe.own(undefined, {});
      assert.equal(await takeOver(live), false);
      const lapsed = String(await save(probe, live, { leaseMs: 0 }));
      const racing = await Promise.all(Array.from({ length: 16 }, () => takeOver(lapsed)));
      const winners = racing.filter(Boolean);
      assert.equal(winners.length, 1);
      const erased = String(await save(probe, String(winners[0]), { leaseMs: 0 }));
      await probe.adapter.forget(probe.key);
      assert.deepEqual([await takeOver(erased), await probe.state()], [false, 'absent']);
    },
  },
  {
    name: 'a store on it goes on from the steps that have finished',
    needs,
    async check(probe) {
      const [{ key }, store] = [probe, probe.store({ onAbandoned: 'reject' })];
      const result = `é\u0000"\\${'x'.repeat(100_000)}`;
      const handler = async (/** @type {HandlerContext} */ { step, recovered }) => {
        const value = await step('a', () => (recovered ? assert.fail('a step ran twice') : result));
        // A backend may refuse one this large, but not cut it short.
        const large = await step('b', () => result.repeat(9)).catch(({ code }) => code);
        assert.ok(large === result.repeat(9) || large === 'IDEMPOTENCY_RESULT_UNAVAILABLE');
        if (recovered) return value;
        throw new RangeError('The first attempt fails');
      };
      await assert.rejects(store.execute({ key }, handler), RangeError);
      assert.equal((await store.inspect({ key })).state, 'interrupted');
      assert.equal((await store.execute({ key }, handler)).value, result);
    },
  },
];

module.exports = { STEPS };
