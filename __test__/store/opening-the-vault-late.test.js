'use strict';

const Database = require('better-sqlite3');
const express = require('express');
const { createIdempotencyStore, idempotencyKey, vault } = require('../..');
const { defer, never, tempDir } = require('../support');
const { app, counter, serve } = require('../support/http');

test('a dbStore seals from when the vault is ready, through all that was made on it', async () => {
  const db = new Database(':memory:');
  defer(() => db.close());
  const make = (options) =>
    idempotencyKey.dbStore({ db, hashKeys: false, onEvent() {}, ...options });
  const onEvent = jest.fn();
  const [adapter, unused] = [make(), make({ onEvent })];
  const store = createIdempotencyStore({ adapter });
  defer(store.close);
  const post = await serve(app(express.json(), idempotencyKey({ store: adapter }), counter()));
  const record = { fingerprint: 'abc', statusCode: 200, headers: {}, body: '' };
  const later = () => new Date(Date.now() + 60_000);
  async function write(when) {
    await post({ key: `${when}-guard` });
    await store.execute({ key: `${when}-execute` }, () => 'paid');
    adapter.set(`${when}-set`, record);
    const { token } = await adapter.reserve(`::${when}-adapter`, later());
    await adapter.complete(`::${when}-adapter`, token, 'paid', undefined, later());
  }
  const select = db.prepare(
    "SELECT k FROM blamejs_idempotency_keys WHERE headers LIKE 'sealed1.%'",
  );
  const sealed = () => select.all().map(({ k }) => k.split('-')[0]);

  await write('before');
  expect(sealed()).toEqual([]);
  await vault.init({ dataDir: tempDir() });
  await write('after');
  unused.set('after-unused', record);
  expect(sealed()).toEqual(Array(5).fill('after'));
  expect(onEvent).not.toHaveBeenCalled();

  for (const when of ['before', 'after']) {
    expect((await post({ key: `${when}-guard` })).isReplay).toBe(true);
    expect((await store.execute({ key: `${when}-execute` }, never)).value).toBe('paid');
    expect(make().get(`${when}-set`)).toEqual(record);
  }
  expect(idempotencyKey.resealMigrate(adapter).migrated).toBe(4);
  expect(await store.reseal()).toEqual({ migrated: 0, skipped: 9, reason: null });
});
