'use strict';

// The reference pages show pieces of programs. Each is run here, with what it leaves to its reader.

const fs = require('node:fs');
const path = require('node:path');
const express = require('express');
const oncekey = require('..');
const { openOrm } = require('./support/orms');
const { defer, never, open, refused } = require('./support');
const { ROOT } = require('./support/commands');
const { CONVENTIONS, GUIDES, RECIPES, blocksOf } = require('./support/docs');
const { serve } = require('./support/http');
const { MONGO } = require('./support/servers');
const { MapAdapter } = require('./support/map-adapter');

const PAGES = fs.readdirSync(path.join(ROOT, 'docs')).map((file) => path.basename(file, '.md'));
const AsyncFunction = (async () => {}).constructor;
const ref = { key: 'k' };
const order = { id: 'o1' };

/** In the order of their page. Each gets `run(given, resultExpression?)`. */
const CHECKS = {
  api: [
    async function execute(run) {
      const adapter = new oncekey.MemoryAdapter();
      const given = { adapter, user: { id: 1 }, order, charge: () => 42 };
      expect(await run(given, '[value, cached]')).toEqual([42, false]);
      expect(await run(given, '[value, cached]')).toEqual([42, true]);
    },
    async function abandon(run) {
      const { store } = await open('memory');
      const provider = { charge: () => Promise.reject(new DOMException('late', 'TimeoutError')) };
      await expect(run({ store, ref, order, provider })).rejects.toMatchObject({ message: 'late' });
      await refused(store.execute(ref, never), 'IN_FLIGHT');
    },
    async function wrap(run) {
      const given = { ...(await open('memory')), order, chargeOrder: Math.random };
      expect(await run(given, 'receipt')).toBe(await run(given, 'receipt'));
    },
  ],

  http: [
    async function rawBody(run) {
      const app = express();
      await run({ app, express });
      app.use(oncekey.httpIdempotency(oncekey.createIdempotencyStore()), (_req, res) => res.end());
      const post = await serve(app);
      await post({ body: '{"id":9007199254740992}' });
      expect((await post({ body: '{"id":9007199254740993}' })).status).toBe(422);
    },
  ],

  transactions: [
    async function saveIn(run) {
      const { store, place } = await open('postgres');
      const db = await openOrm('drizzle', place);
      defer(db.close);
      await run({ store, ref, db, insertTransfer: () => 7 });
      expect(await run({ store, ref, db, insertTransfer: never }, 'value')).toBe(7);
    },
    async function onMongo(run) {
      if (MONGO.length === 0) return;
      const { store, client } = await open('mongodb');
      await run({ store, ref, client, insertTransfer: () => 7 });
      expect((await store.execute(ref, never)).value).toBe(7);
    },
    async function saveInSync(run) {
      const { client: db } = await open('better-sqlite3');
      const given = { ...oncekey, db, secret: 'x'.repeat(32), ref, insertTransfer: () => 7 };
      expect((await (await run(given, 'store')).execute(ref, never)).value).toBe(7);
    },
    async function transaction(run) {
      const { store } = await open('postgres');
      await run({ store, ref, insertOrder: 'SELECT $1::text AS item', item: 'tea' });
      expect((await store.execute(ref, never)).value).toEqual({ item: 'tea' });
    },
  ],

  adapters: [
    async function use(run) {
      const store = await run({ ...oncekey, MyAdapter: MapAdapter }, 'store');
      expect((await store.execute(ref, () => 1)).value).toBe(1);
    },
    async function conformance(run) {
      const test = jest.fn();
      const passed = await run({ MyAdapter: MapAdapter, test }, 'passed');
      expect(test.mock.calls.map(([name]) => name)).toEqual(expect.arrayContaining(passed));
      await test.mock.calls[0][1]();
    },
    async function extend(run) {
      const { client, place } = await open('ioredis');
      const CountingAdapter = await run(oncekey, 'CountingAdapter');
      const adapter = new CountingAdapter(client, { keyPrefix: place.name });
      await (await open(place, { adapter })).store.execute(ref, () => 1);
      expect(adapter.reserves).toBe(1);
    },
  ],
};

const cases = Object.entries(CHECKS).flatMap(([page, checks]) =>
  checks.map((check, at) => [page, check.name, check, at]),
);

test.each(cases)('%s.md: %s', (page, _name, check, at) =>
  check((given, result) => {
    const scope = { ...given, require };
    const program = `${blocksOf(page)[at].code}\nreturn ${result};`;
    return new AsyncFunction(...Object.keys(scope), program)(...Object.values(scope));
  }),
);

// The task pages have their own tests.
const ELSEWHERE = ['functions', ...CONVENTIONS, ...GUIDES, ...RECIPES];

test.each(PAGES.filter((page) => !ELSEWHERE.includes(page)))('all code in %s.md is run', (page) => {
  expect(blocksOf(page)).toHaveLength(CHECKS[page]?.length ?? 0);
});
