'use strict';

// A locked, huge or refused record fails no other key.

const { never, open, refused, times, until, untilState } = require('../support');
const { holdTransaction, startHandlers, untilRenewedPastLease } = require('../support/remote');

const OTHERS = times(49, (at) => `key-${at}`);
const runAll = (store, keys) => Promise.all(keys.map((key) => store.execute({ key }, () => key)));
const valuesOf = (results) => results.map(({ value }) => value);

describe.each([
  ['FOR UPDATE', (table) => `SELECT FROM ${table} WHERE key = '::locked' FOR UPDATE`],
  ['by an UPDATE', (table) => `UPDATE ${table} SET created_at = now() WHERE key = '::locked'`],
])('a Postgres row that is locked %s', (_how, lockSql) => {
  const locked = { key: 'locked' };

  test('while in flight harms no other lease or save, and is not taken over', async () => {
    const { store, place } = await open('postgres', { inFlightTtlMs: 1500, maxRunMs: 60_000 });
    const { store: other } = await open(place);
    const { calls, finish } = await startHandlers(store, [...OTHERS, 'locked']);
    const unlock = await holdTransaction(place, lockSql(place.name));
    await until(async () => (await other.inspect(locked)).expiresAt <= Date.now());
    await untilRenewedPastLease(other, { key: OTHERS[0] });
    const retry = (key) => refused(other.execute({ key }, never), 'IN_FLIGHT');
    await Promise.all([...OTHERS, 'locked'].map(retry));

    const finished = finish();
    expect(valuesOf(await Promise.all(calls.slice(0, -1)))).toEqual(OTHERS);
    await unlock();
    await finished;
    await untilState(other, locked, 'completed');
    expect((await other.execute(locked, never)).value).toBe('locked');
  });

  test('once expired counts as in flight, and holds up neither its batch nor a sweep', async () => {
    const { store, client, place } = await open('postgres');
    await runAll(store, [...OTHERS, 'locked', 'swept']);
    await client.query(`UPDATE ${place.name} SET expires_at = now()`);
    const unlock = await holdTransaction(place, lockSql(place.name));
    const [results] = await Promise.all([
      runAll(store, OTHERS),
      refused(store.execute(locked, never), 'IN_FLIGHT'),
    ]);
    expect(results.filter(({ cached }) => cached)).toEqual([]);
    expect(await store.cleanup()).toBe(1);
    await unlock();
    expect(await store.execute(locked, () => 2)).toEqual({ value: 2, cached: false });
  });

  test('once completed still replays, and names the lock to forget', async () => {
    const { store, place } = await open('postgres');
    const { store: impatient } = await open(place, { storeTimeoutMs: 1000 });
    await runAll(store, ['locked']);
    await holdTransaction(place, lockSql(place.name));
    expect((await store.execute(locked, never)).value).toBe('locked');
    await refused(impatient.forget(locked), 'STORE_UNAVAILABLE');
  });
});

test('a key that an open transaction has inserted is in flight, and its batch goes on', async () => {
  const { store, place } = await open('postgres', { storeTimeoutMs: 20_000 });
  const insert = `INSERT INTO ${place.name} VALUES ('::locked', 'in_flight', 't', null, null, now())`;
  await holdTransaction(place, insert);
  const [results] = await Promise.all([
    runAll(store, OTHERS),
    refused(store.execute({ key: 'locked' }, never), 'IN_FLIGHT'),
  ]);
  expect(valuesOf(results)).toEqual(OTHERS);
});

test('a trigger that refuses one key, with a state of its own, fails no other', async () => {
  const { store, client, place } = await open('postgres');
  await client.query(`CREATE FUNCTION ${place.name}() RETURNS trigger LANGUAGE plpgsql AS
      $$ BEGIN IF new.key = '::bad' THEN RAISE insufficient_privilege; END IF; RETURN new; END $$;
    CREATE TRIGGER refuse BEFORE INSERT ON ${place.name} FOR EACH ROW EXECUTE FUNCTION ${place.name}()`);
  const [results] = await Promise.all([
    runAll(store, OTHERS),
    expect(store.execute({ key: 'bad' }, never)).rejects.toMatchObject({ reason: '42501' }),
  ]);
  expect(valuesOf(results)).toEqual(OTHERS);
});

test.each(['sqlite', 'ioredis', 'node-redis cluster', 'postgres', 'mysql'])(
  'on %s, small keys do not wait for 66 replays of 8 MB',
  async (kind) => {
    const { store } = await open(kind, { storeTimeoutMs: 50_000 });
    const size = 8 << 20;
    await store.execute({ key: 'large' }, () => 'x'.repeat(size));
    let replayed = 0;
    const replay = async () => {
      expect((await store.execute({ key: 'large' }, never)).value.length).toBe(size);
      replayed++;
    };
    const replays = Promise.all(times(66, replay));
    const small = OTHERS.slice(0, 20);
    expect(valuesOf(await runAll(store, small))).toEqual(small);
    expect(replayed).toBeLessThan(33);
    await replays;
  },
);
