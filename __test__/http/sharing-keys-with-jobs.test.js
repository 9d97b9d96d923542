'use strict';

const { httpIdempotency } = require('../..');
const { MAIN, SECRET, gate, never, open, refused, until, untilState } = require('../support');
const { app, counter, serve } = require('../support/http');
const { MapAdapter } = require('../support/map-adapter');
const { FullAdapter } = require('../../examples/full-adapter');

const route = (store, handler, options) =>
  serve(app(httpIdempotency(store, { scope: false, ...options }), handler));

const STORES = [
  ...MAIN.map((kind) => [kind, (options) => open(kind, options)]),
  ['a sealed store', (options) => open('sqlite', { secret: SECRET, ...options })],
  ['a custom adapter', (options) => open('memory', { adapter: new FullAdapter(), ...options })],
];

describe.each(STORES)('on %s', (_kind, openStore) => {
  test("a guard refuses a job's key in every state", async () => {
    const { store } = await openStore({ inFlightTtlMs: 1000 });
    const post = await route(store, never);
    const expectRefusal = async (key) => expect((await post({ key })).code).toBe('KEY_MISMATCH');

    const [started, finish] = [gate(), gate()];
    const job = store.execute({ key: 'job' }, () => (started.open(), finish));
    await started;
    await expectRefusal('job');
    finish.open('private');
    await job;
    await expectRefusal('job');

    await store.execute({ key: 'lost' }, () => new Map());
    await expectRefusal('lost');

    await store.execute({ key: 'left' }, ({ abandon }) => never(abandon())).catch(() => {});
    await untilState(store, { key: 'left' }, 'abandoned');
    await expectRefusal('left');
    expect(await store.resolve({ key: 'left' }, 'private')).toBe(true);
    await expectRefusal('left');
    expect((await store.execute({ key: 'left' }, never)).value).toBe('private');
  });

  test("a job refuses a guard's key, whatever the guard compares", async () => {
    const { store } = await openStore();
    const finish = gate();
    const handler = jest.fn((_req, res) => finish.then(() => res.json('private')));
    const first = (await route(store, handler, { fingerprint: false }))();
    await until(() => handler.mock.calls.length === 1);
    await refused(store.execute({ key: 'key-1' }, never), 'KEY_MISMATCH');
    finish.open();
    await first;
    await refused(store.execute({ key: 'key-1' }, never), 'KEY_MISMATCH');
    expect((await store.reserve({ key: 'key-1' })).value).toBe('private');
  });

  test('what is completed by hand replays for both', async () => {
    const { store } = await openStore();
    const ref = { key: 'key-1' };
    await store.complete(ref, (await store.reserve(ref)).token, 'shared');
    expect((await (await route(store, never))()).text).toBe('"shared"');
    expect((await store.execute(ref, never)).value).toBe('shared');
  });
});

test('on postgres, transaction and a guard refuse each other', async () => {
  const { store } = await open('postgres');
  const post = await route(store, counter());
  await store.transaction({ key: 'job' }, () => 'private');
  expect([(await post({ key: 'job' })).status, (await post()).status]).toEqual([422, 201]);
  await refused(store.transaction({ key: 'key-1' }, never), 'KEY_MISMATCH');
});

test("a guard cannot reach a wrapped function's key", async () => {
  const { store } = await open('memory');
  await store.wrap(() => 'private', { name: 'job', key: () => 'key-1' })();
  expect((await (await route(store, counter()))()).text).toBe('run 1');
});

test("a four-method adapter's bare value replays for a guard", async () => {
  const { store } = await open('memory', { adapter: new MapAdapter() });
  await store.execute({ key: 'key-1' }, () => 'shared');
  expect((await (await route(store, never))()).text).toBe('"shared"');
});
