'use strict';

const { Readable } = require('node:stream');
const { never, open, refused } = require('../support');

const ref = { key: 'order-1' };

class Money {
  #cents = 5;
  get cents() {
    return this.#cents;
  }
}

describe.each([
  ['a Map', new Map([['a', 1]])],
  ['a Set, deep down', { list: [{ ids: new Set([1]) }] }],
  ['an Error with a code', { error: Object.assign(new Error('declined'), { code: 'card' }) }],
  ['an ArrayBuffer', [new ArrayBuffer(1)]],
  ['only private fields', { total: new Money() }],
  ['a RegExp', /a/],
  ['a promise', { later: Promise.resolve(1) }],
  ['a Response', new Response('a')],
  ['a stream', { file: Readable.from(['a']) }],
  ['a toJSON that gives a Map', { toJSON: () => new Map([['a', 1]]) }],
])('a result with %s', (_what, value) => {
  test('goes to its first caller alone', async () => {
    const { store } = await open('memory');
    expect((await store.execute(ref, () => value)).value).toBe(value);
    await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');

    const wrapped = store.wrap(() => value, { name: 'job', key: () => 'k' });
    expect(await wrapped()).toBe(value);
    await refused(wrapped(), 'RESULT_UNAVAILABLE');
  });

  test('is lost if completed by hand, and resolves nothing', async () => {
    const { store } = await open('memory');
    expect(await store.complete(ref, (await store.reserve(ref)).token, value)).toBe(true);
    await refused(store.resolve(ref, value), 'INVALID_ARGUMENT');
    await refused(store.resolve(ref, value, { status: 200 }), 'INVALID_ARGUMENT');
    await refused(store.reserve(ref), 'RESULT_UNAVAILABLE');
  });
});

test('a result that JSON holds whole replays', async () => {
  const { store } = await open('memory');
  const value = [
    [{}, Object.create(null), new (class Empty {})(), NaN, new Date(0), Buffer.of(1), Object(1)],
    [Object.assign(new Money(), { id: 1 }), new URL('https://a.test')],
    Object.assign(new Map(), { toJSON: () => 'its own' }),
  ];
  await store.execute(ref, () => value);
  expect((await store.execute(ref, never)).value).toEqual(JSON.parse(JSON.stringify(value)));
});

test('a Map commits with saveInSync, and goes to its first caller alone', async () => {
  const { store, client: db } = await open('better-sqlite3');
  const value = new Map([['a', 1]]);
  const handler = ({ saveInSync }) => db.transaction(() => saveInSync(db, value))();
  expect((await store.execute(ref, handler)).value).toBe(value);
  await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
});

test("on postgres, so it does with the store's transaction", async () => {
  const { store } = await open('postgres');
  const value = new Map([['a', 1]]);
  expect((await store.transaction(ref, () => value)).value).toBe(value);
  await refused(store.transaction(ref, never), 'RESULT_UNAVAILABLE');
});

const cycle = {};
cycle.self = cycle;

describe.each(['memory', 'sqlite'])('on %s', (kind) => {
  test.each([[{ order: 1n }], [cycle], [{ ids: new Set([1]) }]])(
    'the metadata %p is left out, and costs no result',
    async (metadata) => {
      const { store } = await open(kind);
      await store.execute(ref, () => 'paid', metadata);
      expect(await store.execute(ref, never)).toEqual({ value: 'paid', cached: true });
    },
  );
});
