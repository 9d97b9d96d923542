'use strict';

const assert = require('node:assert/strict');
const { assertSameJson } = require('./probe');

const VALUES = [
  ...[null, 0, -1.5, false, '', 'null', '{"a":1}', [], {}],
  ...['\u0000', '\ud800', 'é😀\n', `'); DROP TABLE t; -- ]] "\\`],
  { b: [1, { c: null }], a: 'x'.repeat(100_000) },
];

/**
 * The rules for the four methods that every adapter has.
 * @type {import('./probe').Rule[]}
 */
const REQUIRED = [
  {
    name: 'a reservation blocks duplicates',
    async check(probe) {
      assert.equal(typeof (await probe.own()), 'string');
      await probe.assertInFlight();
    },
  },
  {
    name: 'one of many racing callers reserves a key',
    async check(probe) {
      for (const round of 'abcde') await probe.beside(round).race();
    },
  },
  {
    name: 'one of many racing callers gets a key whose lease has ended',
    async check(probe) {
      await probe.own(probe.tickMs);
      await probe.lapse();
      await probe.race();
    },
  },
  {
    name: 'a completed key gives its value and metadata',
    async check(probe) {
      assert.equal(await probe.complete(await probe.own(), { id: 1 }, { statusCode: 201 }), true);
      await probe.assertHolds({ id: 1 }, { statusCode: 201 });
    },
  },
  {
    name: 'every JSON value comes back as it went in',
    async check(probe) {
      for (const [at, value] of VALUES.entries()) {
        const each = probe.beside(`-${at}`);
        await each.complete(await each.own(), value);
        await each.assertHolds(value);
      }
    },
  },
  {
    name: 'keys that differ at all share nothing',
    async check(probe) {
      const suffixes = ['', 'a', 'A', 'a ', 'é', 'e\u0301', '%', '_', '*', "'", '"\\', '{a}'];
      for (const suffix of suffixes) await probe.beside(suffix).own();
    },
  },
  {
    name: 'a released key is free, under a new token',
    async check(probe) {
      const token = await probe.own();
      assert.equal(await probe.release(token), true);
      assert.equal(await probe.release(token), false);
      assert.equal(await probe.complete(token, 1), false);
      assert.notEqual(await probe.own(), token);
    },
  },
  {
    name: "another key's token changes nothing",
    async check(probe) {
      await probe.own();
      const foreign = await probe.beside('-other').own();
      assert.equal(await probe.complete(foreign, 1), false);
      assert.equal(await probe.release(foreign), false);
      await probe.assertInFlight();
    },
  },
  {
    name: 'a late owner changes nothing once another has taken over',
    async check(probe) {
      const late = await probe.own(probe.tickMs);
      await probe.lapse();
      const current = await probe.own();
      assert.equal(await probe.release(late), false);
      assert.equal(await probe.complete(late, 'late'), false);
      assert.equal(await probe.complete(current, 'current'), true);
      assert.equal(await probe.complete(late, 'late'), false);
      await probe.assertHolds('current');
    },
  },
  {
    name: 'a result cannot be replaced or released',
    async check(probe) {
      const token = await probe.own();
      await probe.complete(token, 'first');
      await probe.complete(token, 'second');
      assert.equal(await probe.release(token), false);
      await probe.assertHolds('first');
    },
  },
  {
    name: 'a result outlives its lease, and ends at its own expiry',
    async check(probe) {
      const brief = probe.beside('-brief');
      await probe.complete(await probe.own(probe.tickMs), 1);
      await brief.complete(await brief.own(), 2, undefined, probe.tickMs);
      await probe.lapse();
      await probe.assertHolds(1);
      await brief.own();
    },
  },
  {
    name: 'cleanup leaves live records alone',
    needs: ['cleanup'],
    async check(probe) {
      const running = probe.beside('-running');
      await probe.complete(await probe.own(), 1);
      await running.own();
      assert.equal(typeof (await probe.adapter.cleanup()), 'number');
      await probe.assertHolds(1);
      await running.assertInFlight();
    },
  },
  {
    name: 'a store on it runs once, replays, and refuses another request',
    async check(probe) {
      const [{ key }, store] = [probe, probe.store()];
      const ref = { key, fingerprint: { amount: 1 } };
      const value = { $oncekey: 'looks like a wrapper' };
      await store.execute(ref, () => value, { note: 1 });
      const replay = await store.execute(ref, () => assert.fail('the handler ran twice'));
      assertSameJson(replay, { value, cached: true, metadata: { note: 1 } });
      await assert.rejects(
        store.execute({ key, fingerprint: { amount: 2 } }, () => value),
        { code: 'IDEMPOTENCY_KEY_MISMATCH' },
      );
    },
  },
];

module.exports = { REQUIRED };
