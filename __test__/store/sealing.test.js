'use strict';

const { RedisAdapter } = require('../..');
const { ioredis } = require('../support/backends');
const { ports } = require('../support/servers');
const { DURABLE, OTHER_SECRET, SECRET, defer, never, open, refused, times } = require('../support');

const ref = { key: 'order-1', fingerprint: { amount: 1 } };

describe.each(DURABLE)('on %s', (kind) => {
  test('after rotating, resealing and dropping the old secret, retries still replay', async () => {
    const { store: plain, place } = await open(kind);
    const under = async (secret, requireSealed) =>
      (await open(place, { secret, requireSealed })).store;
    const old = await under(SECRET);
    await plain.execute({ key: 'plain' }, () => 'plain');
    await Promise.all(times(150, (at) => old.execute({ ...ref, scope: at }, () => at, { at })));
    const running = await old.reserve({ ...ref, scope: 'running' });

    const both = await under([OTHER_SECRET, SECRET]);
    expect(await both.reseal()).toMatchObject({ migrated: 152, reason: null });
    expect(await both.reseal()).toMatchObject({ migrated: 0, reason: null });

    const store = await under(OTHER_SECRET, true);
    const replay = await store.execute({ ...ref, scope: 149 }, never);
    expect(replay).toEqual({ value: 149, cached: true, metadata: { at: 149 } });
    expect((await store.execute({ key: 'plain' }, never)).value).toBe('plain');
    await refused(store.execute({ ...ref, scope: 0, fingerprint: 2 }, never), 'KEY_MISMATCH');
    await refused(store.execute({ ...ref, scope: 'running' }, never), 'IN_FLIGHT');
    expect(await store.complete({ ...ref, scope: 'running' }, running.token, 1)).toBe(true);
  });

  test('a wrong or missing secret is refused, and the record stays', async () => {
    const { store, place } = await open(kind, { secret: SECRET });
    await store.execute(ref, () => 1);
    for (const secret of [OTHER_SECRET, undefined]) {
      const wrong = await open(place, { secret });
      await refused(wrong.store.execute(ref, never), 'RECORD_UNREADABLE');
      expect(wrong.seen()).toEqual(['unseal_failed']);
      expect((await wrong.store.reseal()).migrated).toBe(0);
    }
    expect((await store.execute(ref, never)).value).toBe(1);
  });
});

describe.each(['sqlite', 'ioredis', 'postgres', 'mysql'])('on %s', (kind) => {
  test('a plain record still reads, unless requireSealed', async () => {
    const { store, place } = await open(kind);
    await store.execute(ref, () => 1);
    expect((await (await open(place, { secret: SECRET })).store.execute(ref, never)).value).toBe(1);
    const strict = await open(place, { secret: SECRET, requireSealed: true });
    await refused(strict.store.execute(ref, never), 'RECORD_UNREADABLE');
  });

  test('resealing beside live traffic never brings back an older record', async () => {
    const { store: old, place } = await open(kind, { secret: SECRET });
    const { store } = await open(place, { secret: [OTHER_SECRET, SECRET] });
    const refs = times(300, (scope) => ({ ...ref, scope }));
    const owners = await Promise.all(refs.map(old.reserve));
    const completeAll = async () => {
      for (const [at, each] of refs.entries()) await old.complete(each, owners[at].token, at);
    };
    await Promise.all([store.reseal(), completeAll(), store.reseal()]);
    const replays = await Promise.all(refs.map((each) => store.execute(each, never)));
    expect(replays.map(({ value }) => value)).toEqual(times(300, (at) => at));
  });
});

test('Redis holds no key, value or metadata in the clear, and a moved record is refused', async () => {
  const { client, place } = await open('ioredis');
  const adapter = new RedisAdapter(client, { keyPrefix: place.name, hashKeys: true });
  const { store } = await open(place, { adapter, secret: SECRET });
  for (const key of ['private-a', 'private-b']) {
    await store.execute({ key }, () => 'private', { note: 'private' });
  }
  const keys = await client.keys(`${place.name}*`);
  const values = await client.mget(keys);
  expect([keys, values].join()).not.toContain('private');
  await client.mset(keys[0], values[1], keys[1], values[0]);
  await refused(store.execute({ key: 'private-a' }, never), 'RECORD_UNREADABLE');
});

test("resealing finds keys under the client's own prefix, and under one with wildcards", async () => {
  const client = ioredis(ports().redis, { keyPrefix: `app${Date.now()}:` });
  defer(() => client.disconnect());
  const adapter = new RedisAdapter(client, { keyPrefix: '[a]*:' });
  await (await open('memory', { adapter })).store.execute(ref, () => 1);
  const { store } = await open('memory', { adapter, secret: SECRET });
  expect(await store.reseal()).toEqual({ migrated: 1, skipped: 0, reason: null });
});

test('reseal says why when it can do nothing', async () => {
  const reasonOn = async (kind) => (await (await open(kind)).store.reseal()).reason;
  expect(await reasonOn('memory')).toBe('store-does-not-support-reseal');
  expect(await reasonOn('sqlite')).toBe('no-secret');
});

test('a result whose sealed record passes 200 MiB holds its key as unavailable', async () => {
  const { store } = await open('sqlite', { secret: SECRET });
  const huge = () => 'x'.repeat(151 * 2 ** 20);
  await refused(store.execute(ref, huge), 'RESULT_UNAVAILABLE');
  await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
});
