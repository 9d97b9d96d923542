'use strict';

const fc = require('fast-check');
const oncekey = require('../..');
const native = require('../../lib/base/native');
const { SECRET, never, open, refused, warnings } = require('../support');
const { MapAdapter } = require('../support/map-adapter');

const { createIdempotencyStore: create, httpIdempotency, idempotencyKey } = oncekey;
const client = { eval() {}, query() {} };

describe.each(['memory', 'sqlite'])('on %s', (kind) => {
  test.each([
    [undefined],
    [{}],
    ...['', 'k'.repeat(256), 'a\0b', '\ud800', 7, ['k'], null].map((key) => [{ key }]),
    ...['s'.repeat(256), '\0', '\udc00', null, NaN, {}, true].map((scope) => [{ key: 'k', scope }]),
  ])('the ref %#, which is malformed, is refused by every method', async (ref) => {
    const { store } = await open(kind);
    await expect(store.execute(ref, never)).rejects.toThrow(oncekey.InvalidIdempotencyKeyError);
    for (const method of ['reserve', 'complete', 'release', 'renew', 'inspect', 'forget']) {
      await refused(store[method](ref, 'token'), 'KEY_INVALID');
    }
  });
});

test('a wrong handler, token or fingerprint reserves nothing', async () => {
  const store = create();
  await refused(store.execute({ key: 'k' }, 'handler'), 'INVALID_ARGUMENT');
  await refused(store.complete({ key: 'k' }, 7, 1), 'INVALID_ARGUMENT');
  await refused(store.transaction({ key: 'k' }, never), 'INVALID_ARGUMENT');
  for (const fingerprint of [
    1n,
    { a: new Map() },
    [NaN],
    new URLSearchParams('a'),
    never,
    Symbol('s'),
  ]) {
    await refused(store.execute({ key: 'k', fingerprint }, never), 'INVALID_ARGUMENT');
  }
  const fingerprint = JSON.parse('['.repeat(513) + ']'.repeat(513));
  await refused(store.execute({ key: 'k', fingerprint }, never), 'REQUEST_TOO_LARGE');
  expect(await store.inspect({ key: 'k' })).toEqual({ state: 'absent' });
});

test('scope: undefined is unscoped, and warns once', async () => {
  const codes = warnings();
  const store = create();
  await store.execute({ key: 'k' }, () => 1);
  expect(codes()).toEqual([]);
  await store.execute({ key: 'k', scope: undefined }, never);
  await store.execute({ key: 'k', scope: undefined }, never);
  expect(codes()).toEqual(['IDEMPOTENCY_SCOPE_UNDEFINED']);
});

test.each([
  ['ttl', () => create({ ttl: 1 })],
  ['ttlMs', () => create({ ttlMs: NaN })],
  ['ttlMs', () => create({ ttlMs: '60' })],
  ['inFlightTtlMs', () => create({ inFlightTtlMs: 0 })],
  ['storeTimeoutMs', () => create({ storeTimeoutMs: Infinity })],
  ['waitMs', () => create({ waitMs: -1 })],
  ['adapter', () => create({ adapter: {} })],
  ['onAbandoned', () => create({ onAbandoned: 'ignore' })],
  ['onAbandoned', () => create({ adapter: new MapAdapter(), onAbandoned: 'reject' })],
  ['maxRunMs', () => create({ adapter: new MapAdapter(), maxRunMs: 600_000 })],
  ['secret', () => create({ secret: 'short' })],
  ['secret', () => create({ secret: [SECRET, Buffer.alloc(31)] })],
  ['secret', () => create({ secret: [] })],
  ['requireSealed', () => create({ requireSealed: true })],
  ['maxBytes', () => new oncekey.MemoryAdapter({ maxBytes: -1 })],
  ['path', () => new oncekey.SqliteAdapter({})],
  ['path', () => new oncekey.SqliteAdapter({ path: ':memory:' })],
  ['synchronous', () => new oncekey.SqliteAdapter({ path: 'unused.db', synchronous: 'off' })],
  ['tableName', () => new oncekey.SqliteAdapter({ path: 'unused.db', tableName: 'a; DROP' })],
  ['keyPrefix', () => new oncekey.RedisAdapter(client, { keyPrefix: 1 })],
  ['table', () => new oncekey.PostgresAdapter(client, { table: 'a b' })],
  ['store', () => httpIdempotency({})],
  ['scope', () => httpIdempotency(create(), { scope: 'acme' })],
  ['header', () => httpIdempotency(create(), { header: 'a b' })],
  ['headerName', () => httpIdempotency(create(), { headerName: 'x' })],
  ['replayHeader', () => httpIdempotency(create(), { replayHeader: 'a\r\nb' })],
  ['store', () => idempotencyKey({ store: { get() {} } })],
  ['methods', () => idempotencyKey({ store: create(), methods: 'POST' })],
  ['maxEntries', () => idempotencyKey.memoryStore({ maxEntries: 0 })],
  ['db', () => idempotencyKey.dbStore({})],
])('misuse of %s throws at construction and names it', (name, construct) => {
  expect(construct).toThrow(TypeError);
  expect(construct).toThrow(`"${name}"`);
});

test('no native call ends the process, whatever it is given', async () => {
  const anything = fc.oneof(fc.anything({ withTypedArray: true, withBigInt: true }), fc.string());
  // The openers would leave a file or a store behind for each string or number.
  const calls = Object.entries(native).filter(([name]) => !name.startsWith('open'));
  const outcomes = new Set();
  for (const args of fc.sample(fc.array(anything, { maxLength: 9 }), { seed: 1, numRuns: 150 })) {
    for (const [name, call] of calls) {
      const given = name.startsWith('memory') ? [2 ** 31, ...args] : args;
      outcomes.add(
        await (async () => call(...given))().then(
          () => 'returned',
          () => 'threw',
        ),
      );
    }
  }
  expect(outcomes).toEqual(new Set(['returned', 'threw']));
  expect(() => native.openSqlite(1, {}, [])).toThrow();
  expect(() => native.openMemory('much')).toThrow();
});

test.each([
  'undefined',
  'null',
  'NaN',
  '[object Object]',
  '[object Promise]:1',
  'acme:undefined',
  'null/42',
  'user-undefined',
])('the scope %j starts no run, and holds no key', async (scope) => {
  const { store } = await open('memory');
  const wrapped = store.wrap(never, { name: 'charge', key: () => 'a', scope: () => scope });
  await refused(store.execute({ key: 'a', scope }, never), 'KEY_INVALID');
  await refused(store.reserve({ key: 'a', scope }), 'KEY_INVALID');
  await refused(wrapped(), 'KEY_INVALID');
  expect(await store.inspect({ key: 'a', scope })).toEqual({ state: 'absent' });
});

test.each(['nullable', 'null-island', 'ann@null.example', 'object', 'Nan'])(
  'the scope %j is a name like any other',
  async (scope) => {
    const { store } = await open('memory');
    expect((await store.execute({ key: 'a', scope }, () => 1)).value).toBe(1);
  },
);

test('what was stored under a scope that spells undefined still replays', async () => {
  const { store, adapter } = await open('sqlite');
  const later = new Date(Date.now() + 60_000);
  const { token } = await adapter.reserve('undefined::a', later);
  await adapter.complete('undefined::a', token, 'charged', undefined, later);
  expect((await store.execute({ key: 'a', scope: 'undefined' }, never)).value).toBe('charged');
});
