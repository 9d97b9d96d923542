'use strict';

const assert = require('node:assert/strict');
const { BLANK_RESERVATION } = require('../base/format');

/** @import { Probe, Rule } from './probe' */

/** @type {Rule['needs']} */
const RECOVERY = ['inspect', 'forget'];

/** @param {Probe} probe */
async function abandon(probe) {
  const token = await probe.own(probe.tickMs, {});
  await probe.lapse();
  return token;
}

/**
 * The rules for renewal, recovery, listing and resolving.
 * @type {Rule[]}
 */
const OPTIONAL = [
  {
    name: 'renew extends a lease',
    needs: ['renew'],
    async check(probe) {
      assert.equal(await probe.renew(await probe.own(probe.tickMs)), true);
      await probe.lapse();
      await probe.assertInFlight();
    },
  },
  {
    name: 'renew does nothing for a token that does not own the key',
    needs: ['renew'],
    async check(probe) {
      const released = await probe.own();
      await probe.release(released);
      const token = await probe.own();
      assert.equal(await probe.renew(released), false);
      await probe.complete(token, 1, undefined, probe.tickMs);
      assert.equal(await probe.renew(token), false);
      await probe.lapse();
      await probe.own();
    },
  },
  {
    name: 'inspect follows a key through its states',
    needs: RECOVERY,
    async check(probe) {
      assert.equal(await probe.state(), 'absent');
      const token = await probe.own(undefined, {});
      assert.equal(await probe.state(), 'in_flight');
      await probe.complete(token, 'done');
      const { state, value } = await probe.adapter.inspect(probe.key);
      assert.deepEqual([state, value], ['completed', 'done']);
    },
  },
  {
    name: 'a lapsed reservation is remembered, and its owner can still complete',
    needs: RECOVERY,
    async check(probe) {
      const token = await abandon(probe);
      await probe.adapter.cleanup?.();
      assert.equal(await probe.state(), 'abandoned');
      const found = await probe.reserve(undefined, {});
      assert.equal(found.outcome === 'in_flight' && found.lapsedToken, token);
      assert.equal(await probe.complete(token, 1), true);
    },
  },
  {
    name: 'one of many racing callers takes over, and is told that it recovered the key',
    needs: RECOVERY,
    async check(probe) {
      const late = await abandon(probe);
      assert.equal((await probe.race({ replacing: late })).recovered, true);
      assert.equal(await probe.complete(late, 1), false);
    },
  },
  {
    name: 'a live lease is not taken over or forgotten',
    needs: RECOVERY,
    async check(probe) {
      const replacing = await probe.own(undefined, {});
      assert.equal((await probe.reserve(undefined, { replacing })).outcome, 'in_flight');
      assert.equal(await probe.adapter.forget(probe.key), false);
      await probe.assertInFlight();
    },
  },
  {
    name: 'releasing a recovered key leaves it abandoned',
    needs: RECOVERY,
    async check(probe) {
      const token = await probe.own(undefined, { replacing: await abandon(probe) });
      assert.equal(await probe.release(token), true);
      assert.equal(await probe.state(), 'abandoned');
      assert.equal(await probe.complete(token, 1), false);
    },
  },
  {
    name: 'an abandoned key is new again once its retention ends',
    needs: RECOVERY,
    async check(probe) {
      await probe.own(probe.tickMs / 2, { retainMs: Math.ceil(probe.tickMs / 2) });
      await probe.lapse();
      const result = await probe.reserve(undefined, {});
      assert.equal(result.outcome === 'reserved' && result.recovered, false);
    },
  },
  {
    name: 'forget frees an abandoned or completed key',
    needs: RECOVERY,
    async check(probe) {
      const forget = () => probe.adapter.forget(probe.key);
      assert.equal(await forget(), false);
      await abandon(probe);
      assert.equal(await forget(), true);
      await probe.complete(await probe.own(undefined, {}), 1);
      assert.equal(await forget(), true);
      assert.equal(await probe.state(), 'absent');
    },
  },
  {
    name: "a store on it remembers an abandoned key's request",
    needs: RECOVERY,
    async check(probe) {
      const { key, tickMs } = probe;
      const store = probe.store({ inFlightTtlMs: tickMs, onAbandoned: 'reject' });
      await store.reserve({ key, fingerprint: 'a' });
      await probe.lapse();
      const refusal = (/** @type {string} */ fingerprint) => store.reserve({ key, fingerprint });
      await assert.rejects(refusal('a'), { code: 'IDEMPOTENCY_OUTCOME_UNKNOWN' });
      await assert.rejects(refusal('b'), { code: 'IDEMPOTENCY_KEY_MISMATCH' });
    },
  },
  {
    name: "list gives the key of every record, and inspect a reservation's note",
    needs: [...RECOVERY, 'list'],
    async check(probe) {
      const [done, lapsed] = [probe.beside(' done %_*['), probe.beside(' lapsed')];
      await probe.own(undefined, {});
      await done.complete(await done.own(undefined, {}), 1);
      await abandon(lapsed);
      const missing = new Set([probe.key, done.key, lapsed.key]);
      for await (const key of probe.adapter.list()) missing.delete(key);
      assert.deepEqual([...missing], []);
      assert.equal((await lapsed.adapter.inspect(lapsed.key)).note, BLANK_RESERVATION);
    },
  },
  {
    name: 'one of many racing callers resolves an abandoned key, and its late owner is fenced',
    needs: [...RECOVERY, 'resolve'],
    async check(probe) {
      const late = await abandon(probe);
      const found = await probe.adapter.inspect(probe.key);
      const racing = Array.from({ length: 8 }, (_, at) => probe.resolve(found, at));
      const outcomes = await Promise.all(racing);
      assert.equal(outcomes.filter(Boolean).length, 1);
      assert.equal(await probe.complete(late, 'late'), false);
      await probe.assertHolds(outcomes.indexOf(true));
    },
  },
  {
    name: 'resolve changes nothing once the key holds something else',
    needs: [...RECOVERY, 'resolve'],
    async check(probe) {
      const replacing = await abandon(probe);
      const abandoned = await probe.adapter.inspect(probe.key);
      const token = await probe.own(undefined, { replacing });
      assert.equal(await probe.resolve(abandoned, 'over a lease'), false);
      await probe.complete(token, 'first');
      assert.equal(await probe.resolve(abandoned, 'over an answer'), false);
      const completed = await probe.adapter.inspect(probe.key);
      assert.equal(await probe.resolve(completed, 'second'), true);
      assert.equal(await probe.resolve(completed, 'third'), false);
      await probe.assertHolds('second');
    },
  },
];

module.exports = { OPTIONAL };
