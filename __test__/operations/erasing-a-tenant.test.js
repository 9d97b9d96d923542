'use strict';

const { PostgresAdapter } = require('../..');
const {
  OTHER_SECRET,
  SECRET,
  never,
  open,
  refused,
  sleep,
  times,
  newPlace,
} = require('../support');
const { FORMS, listed, loseAnswer, openForm } = require('../support/operations');
const { holdTransaction } = require('../support/remote');
const { start } = require('../support/programs');

const SCOPES = ['a', 'ab', 'a%', 'a_', 'a*', 'a[b]', 'a:', 'a::b', 'a%3A', 'A', '*', '%'];
const only = (forgotten) => ({ forgotten, inFlight: 0, unknown: 0 });

describe.each(FORMS)('on %s', (_name, form) => {
  test('it takes every settled record of the tenant, and counts those in flight', async () => {
    const { store, abandon } = await openForm(form);
    const of = (key) => ({ key, scope: 42 });
    await Promise.all(times(250, (at) => store.execute(of(`${at}`), () => at)));
    await Promise.all([abandon(of('abandoned')), loseAnswer(store, of('lost'))]);
    const { token } = await store.reserve(of('running'));
    expect(await store.forgetScope('42')).toEqual({ forgotten: 252, inFlight: 1, unknown: 0 });
    expect(await store.complete(of('running'), token, 1)).toBe(true);
    expect([await store.forgetScope(42), await listed(store)]).toEqual([only(1), []]);
  });

  test('it never touches another', async () => {
    const { store } = await openForm(form);
    const keys = ['k', 'b::k'];
    const refs = [...SCOPES, ''].flatMap((scope) => keys.map((key) => ({ key, scope })));
    await Promise.all([...refs, { key: 'a::k' }].map((ref) => store.execute(ref, () => 1)));
    for (const scope of SCOPES) {
      expect(await store.forgetScope(scope)).toEqual(only(keys.length));
      expect((await store.inspect({ key: 'k', scope })).state).toBe('absent');
    }
    expect(await listed(store)).toHaveLength(3);
  });

  test('a retry or late owner that races it keeps its lease, or is told', async () => {
    const { store, another, abandon } = await openForm(form);
    const rival = await another();
    const refs = times(30, (at) => ({ key: `${at}`, scope: 'acme' }));
    const tokens = await Promise.all(refs.map(abandon));
    const race = async (ref, at) => {
      await sleep(at % 10);
      if (at % 2 === 0) return rival.renew(ref, tokens[at]);
      // On Postgres, a retry that meets the lock of the delete is told to try again.
      return (await rival.reserve(ref)).outcome === 'reserved';
    };
    const [{ unknown }, ...outcomes] = await Promise.all([
      store.forgetScope('acme'),
      ...refs.map(race),
    ]);
    const states = await Promise.all(refs.map(async (ref) => (await store.inspect(ref)).state));
    expect([states, unknown]).toEqual([outcomes.map((it) => (it ? 'in_flight' : 'absent')), 0]);
  });
});

test.each([
  [false, only(1)],
  [true, { ...only(0), unknown: 1 }],
])('with hashKeys %p, a record that does not decode gives %j', async (hashKeys, result) => {
  const { store, another } = await openForm({ kind: 'postgres', hashKeys, secret: SECRET });
  await (await another({ secret: OTHER_SECRET })).execute({ key: 'k', scope: 'a' }, () => 1);
  expect(await store.forgetScope('a')).toEqual(result);
});

test('resealing keeps the scope of a hashed record', async () => {
  const { store, another } = await openForm({ kind: 'ioredis', hashKeys: true, secret: SECRET });
  await store.execute({ key: 'k', scope: 'a' }, () => 1);
  await store.reserve({ key: 'running', scope: 'a' });
  const rotating = await another({ secret: [OTHER_SECRET, SECRET] });
  expect((await rotating.reseal()).migrated).toBe(2);
  const rotated = await another({ secret: OTHER_SECRET });
  expect(await rotated.forgetScope('a')).toEqual({ ...only(1), inFlight: 1 });
});

test('what has expired and awaits its sweep goes too', async () => {
  const { store, client, place } = await open('postgres');
  await store.execute({ key: 'k', scope: 'a' }, () => 'personal');
  await client.query(`UPDATE ${place.name} SET expires_at = now()`);
  await store.forgetScope('a');
  expect((await client.query(`SELECT FROM ${place.name}`)).rowCount).toBe(0);
});

test('a locked answer counts as in flight, and stops no other from going', async () => {
  const { store, place } = await open('postgres', { storeTimeoutMs: 2000 });
  for (const key of ['locked', 'free']) await store.execute({ key, scope: 'a' }, () => 1);
  await holdTransaction(place, `SELECT FROM ${place.name} WHERE key = 'a::locked' FOR UPDATE`);
  expect(await store.forgetScope('a')).toEqual({ ...only(1), inFlight: 1 });
});

test('so it does through a subclass of the adapter', async () => {
  const { client, place } = await open('postgres');
  class Own extends PostgresAdapter {
    forget = (key) => super.forget(key);
  }
  const adapter = new Own(client, { table: place.name });
  const { store } = await open(place, { adapter, storeTimeoutMs: 10_000 });
  for (const key of ['locked', 'free']) await store.execute({ key, scope: 'a' }, () => 1);
  await holdTransaction(place, `SELECT FROM ${place.name} WHERE key = 'a::locked' FOR UPDATE`);
  expect(await store.forgetScope('a')).toEqual({ ...only(1), inFlight: 1 });
});

test.each([
  ['a retry runs', (store, ref) => store.reserve(ref), { outcome: 'reserved' }],
  ['inspect finds nothing', (store, ref) => store.inspect(ref), { state: 'absent' }],
  ['a listing leaves it out', (store) => listed(store), []],
  ['a second erase counts nothing', (store) => store.forgetScope('a'), only(0)],
])('if an abandoned key is erased just after it is read, %s', async (_, call, expected) => {
  const { store, client, place, abandon } = await openForm({ kind: 'postgres' });
  const ref = { key: 'k', scope: 'a' };
  await abandon(ref);
  async function query(text, values) {
    if (text.includes('FOR SHARE')) await store.forgetScope('a');
    return client.query(text, values);
  }
  const adapter = new PostgresAdapter({ query }, { table: place.name });
  expect(await call((await open(place, { adapter })).store, ref)).toMatchObject(expected);
});

test.each([undefined, null, '', {}])(
  'the scope %p is misuse, and erases nothing',
  async (scope) => {
    const { store } = await open('memory');
    await store.execute({ key: 'k' }, () => 1);
    await refused(store.forgetScope(scope), 'INVALID_ARGUMENT');
    expect((await store.execute({ key: 'k' }, never)).value).toBe(1);
  },
);

test.each(['memory', 'sqlite', 'ioredis', 'postgres', 'mysql'])(
  "on %s, another tenant's 45 answers of 2 MB are passed in a small heap",
  async (kind) => {
    const place = await newPlace(kind, { seal: false });
    const { report } = await start('erase-beside-large', { place }, { heapMib: 72 });
    expect(report).toEqual({ listed: 75, forgotten: 30 });
  },
  120_000,
);
