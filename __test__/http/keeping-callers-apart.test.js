'use strict';

const express = require('express');
const session = require('express-session');
const { createIdempotencyStore, httpIdempotency, idempotencyKey } = require('../..');
const { MAIN, SECRET, gate, open, until, warnings } = require('../support');
const { IS_HTTP2, app, counter, outcomes: answersTo, serve } = require('../support/http');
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

test.each([
  ['req.user._id', (req, id) => (req.user = { _id: new ObjectId(`${id}`) })],
  ['req.user.uid', (req, uid) => (req.user = { uid })],
  ['req.user itself', (req, id) => (req.user = `user ${id}`)],
  ['req.userId', (req, id) => (req.userId = id)],
  ['req.currentUser', (req, id) => (req.currentUser = { id })],
  ['req.principal', (req, id) => (req.principal = { id })],
  ['req.auth()', (req, userId) => (req.auth = () => ({ userId, sessionId: Math.random() }))],
  ['req.auth.id', (req, id) => (req.auth = { id, jti: Math.random() })],
  ['req.auth.user', (req, id) => (req.auth = { id: Math.random(), user: { id } })],
  ['req.oidc.user', (req, sub) => (req.oidc = { user: { sub } })],
  ['req.session.userId', (req, userId) => (req.session = { id: Math.random(), userId })],
  ["passport's session", (req, user) => (req.session = { passport: { user } })],
  ['res.locals.user', (req, id) => (req.res.locals.user = { id })],
  ['req.auth.tenantId', (req, tenantId) => (req.auth = { sub: 'ada', tenantId })],
  ['req.auth().orgId', (req, orgId) => (req.auth = () => ({ userId: 'ada', orgId }))],
  ['req.user.org.id', (req, id) => (req.user = { id: 'ada', org: { id, at: Math.random() } })],
  ['req.tenant', (req, id) => Object.assign(req, { user: { id: 1, tenantId: 0 }, tenant: { id } })],
])('so does %s', async (_where, signIn) => {
  const as = await route(guard(), { signIn });
  expect(await outcomes(as, [0, 1, undefined, 0])).toEqual([201, 422, 422, 'replay']);
});

test("users who come through one app's key are told apart by their credentials", async () => {
  const signIn = (req, _res, next) => next(void (req.apiKey = { id: req.get('X-App') }));
  const post = await serve(app(signIn, guard(), counter()));
  const as = (name, Authorization) => ({ headers: { 'X-App': name, Authorization } });
  const requests = [as('shop', 'ada'), as('shop', 'bob'), as('till', 'ada'), as('shop', 'ada')];
  expect(await answersTo(post, requests)).toEqual([201, 409, 422, 'replay']);
});

test.each(['X-Customer-Id', 'X-Auth-Request-Email', 'X-Amzn-Oidc-Identity'])(
  'so are those whom %s names',
  async (name) => {
    const post = await serve(app(guard(), counter()));
    const requests = ['ada', 'bob', 'ada'].map((it) => ({ headers: { [name]: it } }));
    expect(await answersTo(post, requests)).toEqual([201, 409, 'replay']);
  },
);

const fail = () => {
  throw new Error('Nobody is signed in');
};
const withGetter = (get) => (req) => Object.defineProperty(req, 'user', { get });

test.each([
  ['a getter that throws', withGetter(fail)],
  ['a getter that rejects', withGetter(async () => fail())],
  ['an id that throws', (req) => (req.user = { id: { toJSON: fail } })],
  ['an auth() that throws', (req) => (req.auth = fail)],
  ['an auth() that rejects', (req) => (req.auth = () => Promise.reject(new Error('no')))],
  ['an auth() that never settles', (req) => (req.auth = () => new Promise(() => {}))],
  ['an async auth()', (req) => (req.auth = async () => req.res.sendStatus(401))],
  ['an auth that is middleware', (req) => (req.auth = (_req, _res) => req.res.sendStatus(401))],
  ["the request's own id", (req) => (req.id = Math.random())],
  ["a session's or token's id", (req) => (req.session = req.auth = { jti: Math.random() })],
])('with %s, the credentials decide', async (_what, signIn) => {
  const post = await serve(app((req, _res, next) => next(void signIn(req)), guard(), counter()));
  const requests = ['a', 'b', 'a'].map((Authorization) => ({ headers: { Authorization } }));
  expect(await answersTo(post, requests)).toEqual([201, 409, 'replay']);
});

test('a user who has only an email address is kept from another', async () => {
  const as = await route(guard(), { signIn: (req, email) => (req.user = { email }) });
  expect(await outcomes(as, ['a@x', 'b@x', 'a@x'])).toEqual([201, 409, 'replay']);
});

// express-session saves by a private method that HTTP/2 responses lack.
const testOnHttp1 = IS_HTTP2 ? test.skip : test;

testOnHttp1("express-session's user is one caller in any of their sessions", async () => {
  const sessions = session({ secret: 's', resave: false, saveUninitialized: false });
  const logIn = (req, res) => res.end(void (req.session.userId = req.headers.id));
  const post = await serve(app(sessions).post('/login', logIn).use(guard(), counter()));
  const requests = [];
  for (const id of ['ada', 'bob', 'ada']) {
    const { headers } = await post({ path: '/login', headers: { id } });
    requests.push({ headers: { Cookie: headers['set-cookie'][0].split(';')[0] } });
  }
  expect(await answersTo(post, requests)).toEqual([201, 422, 'replay']);
});

test("two rows of one caller share no hash but the last release's", async () => {
  const store = new Map();
  const as = await route(idempotencyKey({ store }));
  for (const key of ['a', 'b']) await as('ada', key);
  const [one, other] = [...store.values()].map(({ headers }) =>
    JSON.parse(headers[':oncekey'])[':oncekey'].owner.match(/\w+/g),
  );
  expect(new Set([...one, ...other]).size).toBe(4);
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
    expect(await outcomes(as, [undefined, 'ada'], 'anonymous')).toEqual([201, 422]);
    const post = await serve(app(express.json(), idempotencyKey({ store, secret }), counter()));
    const sent = (Authorization) => ({ headers: { Authorization } });
    const requests = [sent('ada@example'), sent('bob'), {}, sent('ada@example')];
    expect(await answersTo(post, requests, 'token')).toEqual([201, 409, 409, 'replay']);
    expect(JSON.stringify([...recordsOf(store)])).not.toContain('ada@example');
  });
});

test("a caller's record in a get/set/delete store still shows its headers", async () => {
  const store = new Map();
  const handler = (_req, res) => res.location('/a').end();
  const as = await route(idempotencyKey({ store }), { handler });
  await as('ada', 'signed in');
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
