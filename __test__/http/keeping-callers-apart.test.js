'use strict';

const express = require('express');
const { createIdempotencyStore, httpIdempotency, idempotencyKey } = require('../..');
const { MAIN, SECRET, gate, open, until, warnings } = require('../support');
const { app, counter, serve } = require('../support/http');
const { MapAdapter } = require('../support/map-adapter');

const asUser = (req, id) => (req.user = { id });

/** Gives a function that posts as the caller with an id, or with none. */
async function route(guard, { signIn = asUser, handler = counter() } = {}) {
  function authenticate(req, _res, next) {
    if (req.headers.id !== undefined) signIn(req, JSON.parse(req.headers.id));
    next();
  }
  const post = await serve(app(express.json(), authenticate, guard, handler));
  return (id, key) => post({ key, headers: id === undefined ? {} : { id: JSON.stringify(id) } });
}

async function outcomes(as, ids, key) {
  const seen = [];
  for (const id of ids) {
    const { isReplay, status } = await as(id, key);
    seen.push(isReplay ? 'replay' : status);
  }
  return seen;
}

const guard = (options) => httpIdempotency(createIdempotencyStore(), options);

let codes;
beforeEach(() => void (codes = warnings()));

class ObjectId {
  #hex;
  constructor(hex) {
    this.#hex = hex;
  }
  toString() {
    return this.#hex;
  }
}

test.each([
  ['req.user.id', asUser],
  ['req.user.sub', (req, sub) => (req.user = { sub })],
  ['req.user.userId', (req, userId) => (req.user = { id: null, userId })],
  ['req.auth.sub', (req, sub) => (req.auth = { sub })],
  ['req.auth.payload.sub', (req, sub) => (req.auth = { payload: { sub } })],
  ['req.apiKey.ownerId', (req, ownerId) => (req.apiKey = { ownerId })],
  ['a BigInt', (req, id) => asUser(req, BigInt(id))],
  ['bytes', (req, id) => asUser(req, Buffer.of(200 + id))],
  ["a database's id type", (req, id) => asUser(req, new ObjectId(`${id}`))],
  ['an object', (req, id) => asUser(req, { shard: 1, id })],
])("with no scope, %s keeps one caller's answer from another", async (_where, signIn) => {
  const as = await route(guard(), { signIn });
  expect(await outcomes(as, [0, 1, undefined, 0])).toEqual([201, 422, 422, 'replay']);
  expect(await outcomes(as, [undefined, 0, undefined], 'anonymous')).toEqual([201, 422, 'replay']);
  expect(codes()).toEqual(['IDEMPOTENCY_SCOPE_MISSING']);
});

test('42 and "42" are one caller, and "none" is not nobody', async () => {
  const as = await route(guard());
  expect(await outcomes(as, [42, '42'])).toEqual([201, 'replay']);
  expect(await outcomes(as, ['none', undefined], 'other')).toEqual([201, 422]);
});

test.each([
  ["a scope of ''", { scope: () => '' }],
  ['fingerprint: false', { fingerprint: false }],
  ['a bodyFingerprint', { bodyFingerprint: () => 'same' }],
])('%s keeps callers apart too', async (_what, options) => {
  const as = await route(guard(options));
  expect(await outcomes(as, [1, 2, undefined, 1])).toEqual([201, 422, 422, 'replay']);
  expect(codes()).toEqual(['IDEMPOTENCY_SCOPE_MISSING']);
});

test.each([
  ['scope: false', false],
  ['a scope that they share', () => 'team'],
])('under %s callers share keys, with no warning', async (_what, scope) => {
  const as = await route(guard({ scope }));
  expect(await outcomes(as, [1, 2, undefined])).toEqual([201, 'replay', 'replay']);
  expect(codes()).toEqual([]);
});

test('X-Api-Key with no scope warns', async () => {
  const post = await serve(app(guard(), counter()));
  await post({ headers: { 'X-Api-Key': 'a' } });
  expect(codes()).toEqual(['IDEMPOTENCY_SCOPE_MISSING']);
});

describe.each([[undefined], [SECRET]])('with the secret %j', (secret) => {
  test.each(MAIN)('on %s another caller gets 422 during the run and after', async (kind) => {
    const { store } = await open(kind, { secret });
    const finish = gate();
    const handler = jest.fn((_req, res) => finish.then(() => res.status(201).end()));
    const as = await route(httpIdempotency(store), { handler });
    const first = as('ada');
    await until(() => handler.mock.calls.length === 1);
    expect(await outcomes(as, ['bob', 'ada'])).toEqual([422, 409]);
    finish.open();
    await first;
    await store.reseal();
    expect(await outcomes(as, ['bob', undefined, 'ada'])).toEqual([422, 422, 'replay']);
  });

  test.each([
    ['a get/set/delete store', () => new Map(), (store) => store],
    ['a four-method adapter', () => new MapAdapter(), (store) => store.records],
  ])('%s protects a caller, and never holds their id', async (_what, create, recordsOf) => {
    const store = create();
    const as = await route(idempotencyKey({ store, secret }));
    const ids = ['ada@example', 'bob@example', undefined, 'ada@example'];
    expect(await outcomes(as, ids)).toEqual([201, 422, 422, 'replay']);
    expect(JSON.stringify([...recordsOf(store)])).not.toContain('ada@example');
  });
});

test("a caller's record in a get/set/delete store still shows its headers", async () => {
  const store = new Map();
  const handler = (_req, res) => res.location('/a').end();
  const as = await route(idempotencyKey({ store }), { handler });
  await as('ada', 'signed in');
  await as(undefined, 'anonymous');
  expect(store.get('anonymous').headers).toEqual({ location: '/a' });
  expect(store.get('signed in').headers).toEqual({
    location: '/a',
    ':oncekey': expect.any(String),
  });
});

test('scopeFn is another name for scope', async () => {
  const [store, scopeFn] = [idempotencyKey.memoryStore(), (req) => req.user.id];
  const as = await route(idempotencyKey({ store, scopeFn }));
  expect(await outcomes(as, [1, 2, 1])).toEqual([201, 201, 'replay']);
  expect(codes()).toEqual([]);
  expect(() => idempotencyKey({ store, scopeFn, scope: false })).toThrow(/"scope" and "scopeFn"/);
});
