'use strict';

// A healthy store may never take one answer. Its key must not run again all the same.

const express = require('express');
const { MemoryAdapter, PostgresAdapter, createIdempotencyStore, idempotencyKey } = require('../..');
const { defer, never, newPlace, open, refused, times, until, untilState } = require('../support');
const { postgresPool } = require('../support/backends');
const { app, serve } = require('../support/http');
const { MapAdapter } = require('../support/map-adapter');

const ref = { key: 'k' };
const LONG = 'x'.repeat(1000);

const CONSTRAINTS = { postgres: 'length(value::text) < 500', mysql: 'length(record) < 500' };

describe.each(Object.keys(CONSTRAINTS))('under a constraint on %s', (kind) => {
  async function refuseAnswer() {
    const opened = await open(kind);
    const alter = (change) => opened.client.query(`ALTER TABLE ${opened.place.name} ${change}`);
    await alter(`ADD CONSTRAINT ${opened.place.name}_short CHECK (${CONSTRAINTS[kind]})`);
    const { store: other } = await open(opened.place);
    expect(await opened.store.execute(ref, () => LONG)).toEqual({
      value: LONG,
      cached: false,
      unsaved: true,
    });
    return { ...opened, other, lift: () => alter(`DROP CONSTRAINT ${opened.place.name}_short`) };
  }

  test('the key is result-unavailable before the caller goes on', async () => {
    const { store, other, seen } = await refuseAnswer();
    await refused(other.execute(ref, never), 'RESULT_UNAVAILABLE');
    expect(seen()).toEqual(['run', 'store_failure', 'save_failed']);
    expect(await store.close()).toEqual({ unsaved: 0 });
  });

  test('the answer takes its place once the store will have it', async () => {
    const { other, lift } = await refuseAnswer();
    await lift();
    await untilState(other, ref, 'completed');
    expect((await other.execute(ref, never)).value).toBe(LONG);
  });
});

test('an answer that is refused for its encoding fails none of its batch', async () => {
  const place = await newPlace('postgres');
  const admin = postgresPool(place.port);
  await admin.query(`CREATE DATABASE ${place.name} ENCODING 'LATIN1' TEMPLATE template0`);
  await admin.end();
  const pool = postgresPool(place.port, { database: place.name });
  defer(() => pool.end());
  await pool.query(PostgresAdapter.schemaSql());
  const { store } = await open(place, { adapter: new PostgresAdapter(pool) });
  const others = times(49, String);

  await Promise.all([
    store.execute(ref, () => '5 €'),
    ...others.map((key) => store.execute({ key }, () => key)),
  ]);
  await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
  for (const key of others) expect((await store.execute({ key }, never)).value).toBe(key);
});

test('a get/set store with a size limit holds the key', async () => {
  const records = new Map();
  const store = {
    get: (key) => records.get(key),
    delete: (key) => records.delete(key),
    set(key, record) {
      if (record.body.length > 500) throw new Error('Object too large for cache');
      records.set(key, record);
    },
  };
  const send = await serve(
    app(express.json(), idempotencyKey({ store, onEvent() {} }), (_, res) => res.send(LONG)),
  );
  expect((await send()).text).toBe(LONG);
  await until(() => records.has('key-1'));
  expect((await send()).status).toBe(410);
});

describe('on an adapter that cannot replace a record', () => {
  function storeWhere(refuses) {
    const adapter = new MapAdapter();
    const complete = adapter.complete.bind(adapter);
    adapter.complete = async (key, token, value, ...rest) => {
      if (refuses(value)) throw new Error('No');
      return complete(key, token, value, ...rest);
    };
    const store = createIdempotencyStore({ adapter, onEvent() {} });
    return { store, saved: () => until(() => adapter.records.get('::k').json) };
  }

  test('an answer over its size limit is saved as unavailable', async () => {
    const { store, saved } = storeWhere((value) => JSON.stringify(value).length > 500);
    await store.execute(ref, () => LONG).then(saved);
    await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
  });

  test.each(times(10, (at) => at + 1))('%i failed saves do not cost the answer', async (left) => {
    const { store, saved } = storeWhere(() => left-- > 0);
    await store.execute(ref, () => 'charged').then(saved);
    expect((await store.execute(ref, never)).value).toBe('charged');
  });
});

describe('a store that only fails for a while keeps the answer', () => {
  test('on a subclass that stores under keys of its own', async () => {
    let failures = 2;
    class Prefixed extends MemoryAdapter {
      reserve(key, ...rest) {
        return super.reserve(`a${key}`, ...rest);
      }

      async complete(key, ...rest) {
        if (failures-- > 0) throw new Error('No');
        return super.complete(`a${key}`, ...rest);
      }
    }
    const { store } = await open('memory', { adapter: new Prefixed() });
    await store.execute(ref, () => 'charged');
    expect((await store.execute(ref, never)).value).toBe('charged');
  });

  test('when it goes away between the placeholder and the answer', async () => {
    const adapter = new MemoryAdapter();
    const [no, away] = [new Error('No'), Object.assign(new Error(), { code: 'ECONNRESET' })];
    jest.spyOn(adapter, 'complete').mockRejectedValueOnce(no).mockRejectedValueOnce(no);
    const resolve = jest.spyOn(adapter, 'resolve').mockRejectedValue(away);
    const { store } = await open('memory', { adapter, storeTimeoutMs: 100 });
    await store.execute(ref, () => 'charged');
    expect(await store.close()).toEqual({ unsaved: 1 });
    resolve.mockRestore();
    await untilState(store, ref, 'completed');
  });

  test('when a save lands unanswered and the next is refused', async () => {
    const { client, place } = await open('postgres');
    let saves = 0;
    async function query(text, values) {
      const save = /SET state = 'completed'/.test(text) && ++saves;
      const result = save === 2 ? undefined : await client.query(text, values);
      if (save === 1 || save === 2) throw new Error('No');
      return result;
    }
    const adapter = new PostgresAdapter({ query }, { table: place.name });
    const { store } = await open(place, { adapter });
    expect(await store.execute(ref, () => 'charged')).toEqual({ value: 'charged', cached: false });
    expect((await store.execute(ref, never)).value).toBe('charged');
  });
});
