'use strict';

const fs = require('node:fs');
const express = require('express');
const { createIdempotencyStore, idempotencyKey } = require('../..');
const { HANDLES, SECRET, SQLITES, gate, open, sleep, until, warnings } = require('../support');
const { EXPRESSES, app, appOn, counter, serve } = require('../support/http');

const { memoryStore } = idempotencyKey;

const route = (options, handler = counter()) =>
  serve(app(express.json(), idempotencyKey({ store: memoryStore(), ...options }), handler));

/** A user's store that answers later, and holds only text. */
function remoteStore() {
  const texts = new Map();
  return {
    texts,
    get: (key) => sleep(2).then(() => JSON.parse(texts.get(key) ?? null)),
    set: (key, value) => sleep(2).then(() => texts.set(key, JSON.stringify(value))),
    delete: async (key) => texts.delete(key),
  };
}

test.each([
  ['a memoryStore', memoryStore],
  ...[...HANDLES, 'sqlite', 'ioredis'].map((kind) => [
    kind,
    async () => (await open(kind)).adapter,
  ]),
  ['an IdempotencyStore', createIdempotencyStore],
  ['a Map', () => new Map()],
  ['an async store', remoteStore],
])('on %s: one run, 409 and 422 meanwhile, then replays', async (_name, create) => {
  warnings();
  const finish = gate();
  const handler = jest.fn((_req, res) => finish.then(() => res.status(201).json({ id: 1 })));
  const store = await create();
  const [post, elsewhere] = [await route({ store }, handler), await route({ store }, handler)];
  const first = post();
  await until(() => handler.mock.calls.length === 1);
  expect((await elsewhere()).status).toBe(409);
  expect((await elsewhere({ json: {} })).problem.type).toMatch(/idempotency\/key-reuse-mismatch$/);
  finish.open();
  await first;
  const replay = { status: 201, text: '{"id":1}', isReplay: true };
  expect(await Promise.all([post(), elsewhere(), post()])).toMatchObject([replay, replay, replay]);
  expect((await post({ json: {} })).status).toBe(422);
  expect(handler).toHaveBeenCalledTimes(1);
});

test('a Content-Type from before the guard belongs to the stored answer', async () => {
  const label = (req, res, next) => next(void res.setHeader('Content-Type', req.get('Accept')));
  const post = await serve(
    app(express.json(), label, idempotencyKey({ store: memoryStore() }), counter()),
  );
  await post({ headers: { Accept: 'text/csv' } });
  expect(await post({ headers: { Accept: 'text/html' } })).toMatchObject({
    isReplay: true,
    headers: { 'content-type': 'text/csv' },
  });
});

test('the key is optional, and only four methods are covered', async () => {
  const post = await route();
  const replays = async (options) => (await post(options), (await post(options)).isReplay);
  expect(await replays({ key: null })).toBe(false);
  expect(await replays({ method: 'GET', body: null })).toBe(false);
  for (const method of ['PUT', 'PATCH']) expect(await replays({ key: method, method })).toBe(true);
  expect(await replays({ method: 'DELETE', body: null })).toBe(true);
  expect((await post({ key: 'a\tb' })).problem.type).toMatch(/idempotency\/bad-key$/);
});

test.each([
  [undefined, 'run 2'],
  [['GET'], 'run 1'],
])('on a GET route it follows methods, here %j', async (methods, second) => {
  const post = await serve(
    express().get('/pay', idempotencyKey({ store: memoryStore(), methods }), counter()),
  );
  const get = async () => (await post({ method: 'GET', body: null })).text;
  expect([await get(), await get()]).toEqual(['run 1', second]);
});

test('requireIdempotencyKey, headerName and methods', async () => {
  const post = await route({ requireIdempotencyKey: true, headerName: 'X-Key', methods: ['PUT'] });
  expect((await post()).status).toBe(201);
  expect((await post({ method: 'PUT' })).problem.type).toMatch(/idempotency\/missing-key$/);
  expect((await post({ method: 'PUT', headers: { 'x-key': 'k' } })).status).toBe(201);
});

test.each([
  [400, true],
  [499, true],
  [500, false],
])('a %d is stored: %s', async (status, isStored) => {
  const post = await route({}, (_req, res) => res.status(status).end());
  await post();
  expect((await post()).isReplay).toBe(isStored);
});

test('the response limit is 1 MiB', async () => {
  const post = await route({}, (req, res) => res.end(Buffer.alloc(2 ** 20 + req.body.extra)));
  for (const [extra, status] of [
    [0, 200],
    [1, 410],
  ]) {
    await post({ key: `${extra}`, json: { extra } });
    expect((await post({ key: `${extra}`, json: { extra } })).status).toBe(status);
  }
});

test.each([
  ['unread', { body: 'a', headers: { 'Content-Type': 'text/plain' } }, {}],
  ['absent', { body: null }, {}],
  ['hidden by the hook', {}, { bodyFingerprint: () => null }],
])('a body that is %s is refused, or else left out', async (_what, request, options) => {
  const onEvent = jest.fn();
  const strict = await route({ ...options, onEvent });
  expect((await strict(request)).problem.type).toMatch(/idempotency\/missing-body-fingerprint$/);
  const lenient = await route({ ...options, onEvent, bodyFingerprintFallback: 'method-path-only' });
  await lenient(request);
  expect((await lenient(request)).isReplay).toBe(true);
  expect((await lenient({ ...request, path: '/other' })).status).toBe(422);
  const isEmpty = ([{ type }]) => type === 'idempotency.empty_body_fingerprint';
  expect(onEvent.mock.calls.filter(isEmpty)).toHaveLength(4);
});

test.each(EXPRESSES)(
  'on %s a hook that gives a skipped req.body is refused',
  async (_, framework) => {
    const guard = idempotencyKey({
      store: memoryStore(),
      bodyFingerprint: (req) => req.body || null,
    });
    const post = await serve(appOn(framework, framework.json(), guard, counter()));
    expect((await post({ body: 'a', headers: { 'Content-Type': 'text/plain' } })).status).toBe(400);
    expect((await post({ json: {} })).status).toBe(201);
  },
);

test("a user's store gets one finished record, with no cookie or credential", async () => {
  const store = new Map();
  const set = jest.spyOn(store, 'set');
  const respond = (_req, res) =>
    res.cookie('session', 'a').writeHead(201, { Location: '/a' }).end('hi');
  await (
    await route({ store, scope: false }, respond)
  )({ headers: { Authorization: 'Bearer a' } });
  const fingerprint = expect.stringMatching(/^[0-9a-f]{64}$/);
  const record = { fingerprint, statusCode: 201, headers: { location: '/a' }, body: 'aGk=' };
  expect(set.mock.calls).toEqual([['key-1', record, 86_400_000]]);
});

test("with a secret, a user's store gets nothing in the clear", async () => {
  const store = remoteStore();
  const post = await route({ store, secret: SECRET }, (_req, res) =>
    res.set('X-A', 'private').end(),
  );
  await post();
  expect(store.texts.get('key-1')).not.toContain('private');
  expect((await post()).headers['x-a']).toBe('private');
});

test("a user's store that fails or holds nonsense runs no handler", async () => {
  const store = remoteStore();
  const post = await route({ store });
  jest.spyOn(store, 'get').mockRejectedValueOnce(new Error('private')).mockResolvedValueOnce(7);
  expect(await post()).toMatchObject({ status: 503, text: expect.not.stringContaining('private') });
  expect(await post()).toMatchObject({ status: 500, code: 'RECORD_UNREADABLE' });
  expect((await post()).text).toBe('run 1');
});

test("get, delete and the store's ttlMs apply to what the middleware stores", async () => {
  const store = memoryStore({ ttlMs: 500 });
  const post = await route({ store });
  await post();
  expect(atob(store.get('key-1').body)).toBe('run 1');
  store.delete('key-1');
  expect((await post()).text).toBe('run 2');
  await until(() => store.get('key-1') === null);
});

test.each(SQLITES)(
  'on %s no key, body, header or bare fingerprint reaches the disk',
  async (kind) => {
    const respond = (_req, res) => res.set('X-Private', 'private').end('private!!');
    const request = { key: 'private', json: { private: 1 } };
    const plain = memoryStore();
    await (
      await route({ store: plain }, respond)
    )(request);
    const { store, place } = await open(kind, { secret: SECRET });
    await (
      await route({ store }, respond)
    )(request);

    const bytes = [place.file, `${place.file}-wal`]
      .map((file) => fs.readFileSync(file, 'latin1'))
      .join();
    expect(bytes).toContain('sealed1.');
    const { fingerprint, body } = plain.get('private');
    for (const secret of ['private', fingerprint, body]) expect(bytes.includes(secret)).toBe(false);
  },
);

test('a body of no stated length that is left out still reaches the handler', async () => {
  const echo = async (req, res) => res.end(Buffer.concat(await req.toArray()));
  const post = await route({ bodyFingerprintFallback: 'method-path-only' }, echo);
  const answer = post({ body: 'a', isOpen: true, headers: { 'Content-Type': 'text/plain' } });
  answer.request.end('b');
  expect((await answer).text).toBe('ab');
});
