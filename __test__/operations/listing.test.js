'use strict';

const express = require('express');
const { MemoryAdapter, SqliteAdapter, httpIdempotency, RedisAdapter } = require('../..');
const { OTHER_SECRET, SECRET, never, open, refused, tempDir, times } = require('../support');
const { defer, gate } = require('../support');
const { app, counter, serve } = require('../support/http');
const { MapAdapter } = require('../support/map-adapter');
const { FORMS, listed, loseAnswer, openForm } = require('../support/operations');

const ODD_SCOPES = ['a', 'ab', 'a%', 'a_', 'a*', 'a[b]', 'a:', 'a::b', 'a%3A', 'A', '*', 'é\\', ''];

describe.each(FORMS)('on %s', (_name, form) => {
  const namesOf = (key, scope) => (form.hashKeys ? {} : { key, scope });

  test('an entry says which call it was, in every state', async () => {
    const { store, abandon } = await openForm(form);
    const [before, finish, started] = [Date.now(), gate(), gate()];
    defer(finish.open);
    const ref = (key) => ({ key, scope: 'acme', fingerprint: key });
    const metadata = { order: 'é €' };
    const running = store.execute(ref('in_flight'), () => (started.open(), finish), metadata);
    await store.execute(ref('completed'), () => 1, metadata);
    await loseAnswer(store, ref('unavailable'), metadata);
    await abandon(ref('abandoned'));
    await started;

    for (const state of ['in_flight', 'completed', 'unavailable', 'abandoned']) {
      const [entry, ...others] = await listed(store, { state });
      const expected = {
        id: form.hashKeys ? expect.stringMatching(/^[0-9a-f]{128}$/) : `acme::${state}`,
        state,
        expiresAt: expect.any(Date),
        startedAt: expect.any(Date),
        ...namesOf(state, 'acme'),
        ...(state !== 'abandoned' && { metadata }),
      };
      expect([entry, others]).toEqual([expected, []]);
      expect(+entry.startedAt).toBeGreaterThanOrEqual(before);
      expect(+entry.expiresAt).toBeGreaterThan(+entry.startedAt);
      const same = { ...entry, expiresAt: expect.any(Date) };
      expect([await store.inspect(ref(state)), await store.inspect({ id: entry.id })]).toEqual([
        same,
        same,
      ]);
    }
    finish.open();
    await running;
  });

  test("a request's entry has its route, and the metadata as it was at the save", async () => {
    const { store } = await openForm(form);
    let during;
    const guard = httpIdempotency(store, { scope: () => 7, metadata: async (req) => req.body });
    const pay = async (req, res) => {
      [during] = await listed(store);
      req.body.charge = 'ch_1';
      res.json({});
    };
    const post = await serve(app(express.json(), express.Router().post('/pay/:id', guard, pay)));
    await post({ path: '/pay/1?card=4242' });
    const entry = { request: 'POST /pay/1', ...namesOf('key-1', '7') };
    expect(during).toMatchObject({ ...entry, state: 'in_flight' });
    expect(during.metadata).toEqual({ amount: 1 });
    expect(await listed(store, { scope: 7 })).toMatchObject([
      { ...entry, startedAt: during.startedAt, metadata: { amount: 1, charge: 'ch_1' } },
    ]);
  });

  test('a scope is matched literally', async () => {
    const { store } = await openForm(form);
    const keys = ['k', 'b::k', '%_*['];
    for (const scope of ODD_SCOPES) {
      await Promise.all(keys.map((key) => store.execute({ key, scope }, () => 1, { key, scope })));
    }
    for (const scope of ODD_SCOPES) {
      const entries = await listed(store, { scope });
      expect(entries.map(({ metadata }) => metadata.scope)).toEqual(keys.map(() => scope));
      for (const entry of entries) expect(entry).toMatchObject(namesOf(entry.metadata.key, scope));
    }
  });

  test('it misses no record that stays, while others come and go', async () => {
    const { store } = await openForm(form);
    const save = (key, metadata) => store.execute({ key }, () => 1, metadata);
    await Promise.all(times(350, (at) => save(`stays-${at}`, { at })));
    await Promise.all(times(50, (at) => save(`goes-${at}`)));
    const seen = new Set();
    let step = 0;
    for await (const { metadata } of store.list()) {
      if (metadata) seen.add(metadata.at);
      if (step < 50) await Promise.all([store.forget({ key: `goes-${step}` }), save(`${step++}`)]);
    }
    expect(seen.size).toBe(350);
  });

  test('an id names its record, unless a key is beside it', async () => {
    const { store } = await openForm(form);
    for (const key of ['a', 'b']) await store.execute({ key }, () => key);
    const { id } = await store.inspect({ key: 'a' });
    expect(await store.forget({ id, key: 'b' })).toBe(true);
    expect((await listed(store)).map((it) => it.id)).toEqual([id]);
    expect([await store.forget({ id }), await store.forget({ id })]).toEqual([true, false]);
    expect(await store.inspect({ id })).toStrictEqual({ state: 'absent' });
  });
});

test.each(FORMS.filter(([, { secret }]) => secret))(
  'on %s, a record under another secret is unreadable, and can be forgotten',
  async (_name, form) => {
    const { store, another } = await openForm(form);
    const ref = { key: 'k', fingerprint: 'f' };
    await (await another({ secret: OTHER_SECRET })).execute(ref, () => 1);
    const [entry] = await listed(store, { state: 'unreadable' });
    expect(await store.inspect({ id: entry.id })).toMatchObject({ state: 'unreadable' });
    expect([await store.forget({ id: entry.id }), await listed(store)]).toEqual([true, []]);
  },
);

test('a damaged SQLite row is unreadable, and the rest are listed', async () => {
  const { store, client } = await openForm({
    kind: 'better-sqlite3',
    hashKeys: false,
    seal: false,
  });
  for (const key of ['a', 'b']) await store.execute({ key }, () => 1);
  client.exec(`UPDATE blamejs_idempotency_keys SET headers = x'00' WHERE k = 'a'`);
  expect((await listed(store)).map(({ state }) => state)).toEqual(['unreadable', 'completed']);
  expect((await store.inspect({ id: 'a' })).state).toBe('unreadable');
});

test('other Redis keys under the prefix are neither listed nor forgotten', async () => {
  const { store, client, place } = await open('ioredis');
  await client.set(`${place.name}:session`, 'text');
  await client.sadd(`${place.name}:a::set`, 'member');
  expect([await listed(store), await store.forget({ id: 'session' })]).toEqual([[], false]);
  expect(await client.get(`${place.name}:session`)).toBe('text');
});

test('with a secret, the store holds none of what an entry shows', async () => {
  const { store, client, place } = await openForm({
    kind: 'ioredis',
    hashKeys: true,
    secret: SECRET,
  });
  const guard = httpIdempotency(store, { scope: () => 'acme', metadata: () => ({ card: 4242 }) });
  const stored = [];
  const read = async () => stored.push(await client.get((await client.keys(`${place.name}:*`))[0]));
  await (
    await serve(app(guard, (_req, res) => read().then(() => res.end())))
  )();
  await read();
  await store.reserve({ key: 'no fingerprint' });
  for (const key of await client.keys(`${place.name}:*`)) stored.push(await client.get(key));
  expect(stored).toEqual(times(4, () => expect.stringContaining('sealed1.')));
  expect(stored.join()).not.toMatch(/"started|POST \/pay|card"|"scope/);
});

test('metadata that is long or not JSON is left out of a reservation, and refuses nothing', async () => {
  const { store } = await open('postgres');
  for (const [key, metadata] of Object.entries({
    long: { a: 'x'.repeat(70_000) },
    big: { a: 1n },
  })) {
    let during;
    await store
      .execute({ key }, async () => void (during = await store.inspect({ key })), metadata)
      .catch(() => {});
    expect([during.state, during.metadata]).toEqual(['in_flight', undefined]);
  }
});

test.each([() => 'text', never])(
  'a metadata function that fails runs nothing: %p',
  async (metadata) => {
    const [{ store }, handler] = [await open('memory'), counter()];
    const post = await serve(app(httpIdempotency(store, { metadata }), handler));
    expect([(await post()).status, handler.mock.calls, await listed(store)]).toEqual([500, [], []]);
  },
);

test("a custom adapter's values that were completed by hand stay plain", async () => {
  const { store, adapter } = await open('custom');
  await store.complete({ key: 'k' }, (await store.reserve({ key: 'k' })).token, 1, { n: 1 });
  expect(adapter.records.get('::k').json).toBe('{"value":1,"metadata":{"n":1}}');
  expect(await listed(store)).toMatchObject([{ key: 'k', scope: '', metadata: { n: 1 } }]);
});

test('a subclass of a built-in adapter lists through its own methods', async () => {
  class Counting extends MemoryAdapter {
    reserve = jest.fn((...args) => super.reserve(...args));
  }
  const { store } = await open('memory', { adapter: new Counting(), secret: SECRET });
  await store.reserve({ key: 'k', scope: 'acme' });
  expect(await listed(store)).toMatchObject([{ key: 'k', startedAt: expect.any(Date) }]);
});

test('a record that such a subclass cannot read does not end the listing or an erase', async () => {
  class Own extends SqliteAdapter {
    reserve = (...args) => super.reserve(...args);
  }
  const table = { path: `${tempDir()}/keys.db`, hashKeys: false };
  const on = async (adapter) => (await open('memory', { adapter })).store;
  const other = await on(new SqliteAdapter({ ...table, secret: OTHER_SECRET }));
  const store = await on(new Own({ ...table, secret: SECRET }));
  await other.execute({ key: 'a', scope: 'acme' }, () => 1);
  await other.reserve({ key: 'b', scope: 'acme' });
  await store.execute({ key: 'c', scope: 'acme' }, () => 1);
  const states = (await listed(store)).map(({ state }) => state);
  expect(states).toEqual(['unreadable', 'unreadable', 'completed']);
  expect(await store.forgetScope('acme')).toEqual({ forgotten: 2, inFlight: 1, unknown: 0 });
});

test('the keys with which another process probes Redis are not listed', async () => {
  const { store, client, place } = await open('ioredis');
  await store.execute({ key: 'k' }, () => 1);
  const [probed, finish] = [gate(), gate()];
  defer(finish.open);
  async function evaluate(script, ...args) {
    if (script.startsWith("return redis.call('DEL'")) await (probed.open(), finish);
    return client.eval(script, ...args);
  }
  const slow = { eval: evaluate, scan: client.scan.bind(client) };
  const other = await open(place, {
    adapter: new RedisAdapter(slow, { keyPrefix: `${place.name}:` }),
  });
  const probing = listed(other.store);
  await probed;
  expect(await listed(store)).toMatchObject([{ key: 'k' }]);
  await (finish.open(), probing);
});

test('a store that cannot do something names what it lacks', async () => {
  const lacks = (promise, what) =>
    expect(promise).rejects.toMatchObject({
      code: 'IDEMPOTENCY_INVALID_ARGUMENT',
      message: expect.stringContaining(what),
    });
  const on = async (adapter) => (await open('memory', { adapter })).store;
  await lacks(listed(await on(new MapAdapter())), 'inspect() and forget()');
  const partial = await on(Object.assign(new MapAdapter(), { inspect() {}, forget() {} }));
  await lacks(listed(partial), 'list()');
  await lacks(partial.forgetScope('a'), 'list()');
  await lacks(partial.resolve({ key: 'k' }, 1), 'resolve()');
  const hashed = new SqliteAdapter({ path: `${tempDir()}/keys.db` });
  hashed.reserve = never;
  await lacks(listed(await on(hashed)), 'hashKeys');
  await lacks(listed((await open('ioredis twemproxy')).store), 'SCAN');
});

test.each([{ state: 'absent' }, { scope: null }, { tenant: 'a' }, 'abandoned'])(
  'the filter %j is misuse',
  async (filter) => refused(listed((await open('memory')).store, filter), 'INVALID_ARGUMENT'),
);

test.each([7, '', 'a\0', 'x'.repeat(5000)])(
  'the id %#, which no entry has, is refused',
  async (id) => refused((await open('memory')).store.inspect({ id }), 'KEY_INVALID'),
);
