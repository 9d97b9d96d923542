'use strict';
// Every private member of another package that oncekey reads, for want of a public way. Each test
// fails if its member changes, and shows what oncekey does without it.

const { once } = require('node:events');
const http = require('node:http');
const { Readable } = require('node:stream');
const express = require('express');
const { getRequestListener } = require('@hono/node-server');
const { Hono } = require('hono');
const { bodyLimit } = require('hono/body-limit');
const { idempotency: onFastify } = require('oncekey/fastify');
const { withIdempotency } = require('oncekey/fetch');
const { idempotency: onHono } = require('oncekey/hono');
const { MysqlAdapter, PostgresAdapter, createIdempotencyStore, httpIdempotency } = require('..');
const { defer, describeMongo, never, newPlace, open, refused } = require('./support');
const { mysqlPool, postgresPool } = require('./support/backends');
const { EXPRESSES, serve } = require('./support/http');
const { openOrm } = require('./support/orms');
const { ports } = require('./support/servers');

const SHARED = { scope: false };
const MISUSE = 'IDEMPOTENCY_INVALID_ARGUMENT';

describe('pg', () => {
  test("a Pool's Client makes our connections. Without it, each statement is confirmed", async () => {
    const { client: pool, place } = await open('postgres');
    expect(pool.Client).toBe(require('pg').Client);
    const hidden = { query: jest.fn((...args) => pool.query(...args)), options: pool.options };
    const { store } = await open(place, {
      adapter: new PostgresAdapter(hidden, { table: place.name }),
    });
    await store.execute({ key: 'k' }, () => 1);
    expect(hidden.query).toHaveBeenCalledWith(
      expect.stringContaining('txid_status'),
      expect.anything(),
    );
  });

  test("a client's processID is its session's. Without it, no statement is prepared", async () => {
    const client = await (await open('postgres')).client.connect();
    const { rows } = await client.query('SELECT pg_backend_pid()').finally(() => client.release());
    expect(rows).toEqual([{ pg_backend_pid: client.processID }]);
  });

  test("a client's connection tells of each COMMIT. Without it, a script with one is refused", async () => {
    const { store, client: pool } = await open('postgres');
    const client = await pool.connect();
    const [told] = await Promise.all([
      once(client.connection, 'commandComplete'),
      client.query('BEGIN; COMMIT').finally(() => client.release()),
    ]);
    expect(told[0].text).toBe('BEGIN');

    const bare = postgresPool(ports().postgres);
    defer(() => bare.end());
    jest.spyOn(pool, 'connect').mockImplementation(async () => {
      const real = await bare.connect();
      const methods = ['query', 'on', 'off', 'release'].map((it) => [it, real[it].bind(real)]);
      return Object.fromEntries(methods);
    });
    const script = (tx) => tx.query('SELECT 1; COMMIT');
    await refused(store.transaction({ key: 'k' }, script), 'INVALID_ARGUMENT');
  });
});

test('Nest marks resolvers and message handlers under these keys. Without them, no app starts', () => {
  const marks = (decorator) => {
    const descriptor = { value() {} };
    decorator(class {}.prototype, 'method', descriptor);
    return Reflect.getMetadataKeys(descriptor.value);
  };
  expect(marks(require('@nestjs/graphql').Mutation(() => String))).toContain(
    'graphql:resolver_type',
  );
  expect(marks(require('@nestjs/microservices').MessagePattern('pay'))).toContain(
    'microservices:pattern',
  );
});

test("mysql2: a pool's connectionConfig makes our connections, and _closed ends them", async () => {
  const pool = mysqlPool(ports().mysql);
  expect(pool.pool.config.connectionConfig).toMatchObject({ port: ports().mysql });
  await pool.end();
  expect(pool.pool._closed).toBe(true);
  delete pool.pool.config.connectionConfig;
  expect(() => new MysqlAdapter(pool)).toThrow('createPool');
});

test("TypeORM: a runner's transactionDepth names its savepoints. Without it, saveIn is refused", async () => {
  const { store, place } = await open('postgres');
  const orm = await openOrm('typeorm', place);
  defer(orm.close);
  const nested = (tx) => orm.savepoint(tx, async () => tx.queryRunner.transactionDepth);
  expect(await orm.transaction(nested)).toBe(2);
  const hidden = { query: never, isTransactionActive: true };
  const saving = store.execute({ key: 'k' }, ({ saveIn }) => saveIn(hidden, 1));
  await expect(saving).rejects.toThrow('this version of TypeORM');
});

test('Drizzle: execute() sends what toQuery() gives', async () => {
  const orm = await openOrm('drizzle', await newPlace('postgres'));
  defer(orm.close);
  const toQuery = () => ({ sql: 'SELECT $1::text AS a', params: ['b'] });
  expect((await orm.db.execute({ getSQL: () => ({ toQuery }) })).rows).toEqual([{ a: 'b' }]);
});

describeMongo('MongoDB', () => {
  test("a session's client sends its commands. Without it, saveIn is refused", async () => {
    const { store, client } = await open('mongodb');
    await client.withSession(async (session) => {
      expect([session.client === client, client.db().client === client]).toEqual([true, true]);
    });
    const hidden = { inTransaction: () => true };
    await refused(
      store.execute({ key: 'k' }, ({ saveIn }) => saveIn(hidden, 1)),
      'INVALID_ARGUMENT',
    );
  });
});

describe('Node', () => {
  test('_sent100 tells of a 100 Continue, and _contentLength holds the count of a body', () => {
    const res = new http.ServerResponse({
      method: 'POST',
      httpVersionMajor: 1,
      httpVersionMinor: 1,
    });
    res.writeContinue();
    res.end('abc');
    expect([res._sent100, res._contentLength]).toEqual([true, 3]);
  });

  test('_readableState tells of the end of a made-up request, which is refused without it', async () => {
    const stream = new Readable({ read() {} });
    stream.push(null);
    expect(stream._readableState.ended).toBe(true);
    const guard = httpIdempotency(createIdempotencyStore(), SHARED);
    const post = await serve((req, res) => {
      Object.defineProperty(req._readableState, 'ended', { get: () => undefined, set() {} });
      Object.defineProperty(req, 'complete', { get: () => undefined, set() {} });
      guard(req, res, never);
    });
    expect((await post({ isOpen: true })).code).toBe('BODY_UNAVAILABLE');
  });
});

test.each(EXPRESSES)(
  '%s: a route has a stack. Without it, nothing runs',
  async (_name, framework) => {
    const [seen, guard] = [[], httpIdempotency(createIdempotencyStore(), SHARED)];
    const hide = (req, _res, next) => {
      seen.push(
        req.route.stack.at(-1).handle,
        req.route.methods,
        (app._router ?? app.router).stack,
      );
      req.route = { ...req.route, stack: undefined };
      next();
    };
    const app = framework().all('/pay', express.json(), hide, guard, never);
    const post = await serve(app.use((error, _req, res, _next) => res.send(error.code)));
    expect((await post()).text).toBe(MISUSE);
    expect(seen).toEqual([never, expect.objectContaining({}), expect.any(Array)]);
  },
);

test("Fastify: a request has its route's record. Without it, nothing runs", async () => {
  const app = require('fastify')();
  let record;
  app.addHook('onRequest', async (request) => {
    const symbol = Object.getOwnPropertySymbols(request).find(
      (it) => it.description === 'fastify.context',
    );
    record = request[symbol];
    const { preHandler: _hidden, ...rest } = record;
    request[symbol] = rest;
  });
  await app.register(onFastify, { store: createIdempotencyStore(), ...SHARED });
  app.post('/pay', { config: { idempotency: true } }, never);
  const answer = await app.inject({
    method: 'POST',
    url: '/pay',
    headers: { 'idempotency-key': 'k' },
  });
  expect(answer.json().code).toBe(MISUSE);
  expect(Object.keys(record)).toEqual(
    expect.arrayContaining(['handler', 'preHandler', 'preSerialization', 'onSend']),
  );
});

test("Hono: a request has its handlers under its class's one symbol. Without it, nothing runs", async () => {
  let matches;
  const hide = (c, next) => {
    const [symbol] = Object.getOwnPropertySymbols(Object.getPrototypeOf(c.req));
    [matches] = c.req[symbol];
    Object.defineProperty(c.req, symbol, { value: undefined });
    return next();
  };
  const app = new Hono().onError((error, c) => c.text(error.code));
  app.post('/pay', hide, onHono(createIdempotencyStore(), SHARED), never);
  const answer = await app.request('/pay', { method: 'POST', headers: { 'Idempotency-Key': 'k' } });
  expect([await answer.text(), matches.at(-1)[0][0]]).toEqual([MISUSE, never]);
});

describe('@hono/node-server', () => {
  async function serveEcho(replace) {
    const seen = {};
    const echo = async (request, { incoming }) => {
      seen.rawBody = incoming.rawBody;
      return (seen.made = new Response(await request.text()));
    };
    const guarded = withIdempotency(createIdempotencyStore(), echo, SHARED);
    const fetch = async (request, env) => (seen.sent = await guarded(replace(request), env));
    return { seen, post: await serve(getRequestListener(fetch)) };
  }

  test("its request looks for a body in rawBody, and its response has one under the symbol 'cache'", async () => {
    const { seen, post } = await serveEcho((request) => request);
    const { text } = await post({ json: { amount: 1 } });
    expect([text, String(seen.rawBody), seen.sent === seen.made]).toEqual([
      '{"amount":1}',
      text,
      true,
    ]);
    expect(await post({ json: { amount: 1 } })).toMatchObject({ text, isReplay: true });
  });

  test.each([
    ['bodyLimit', bodyLimit({ maxSize: 1e6 })],
    ['an early look at the signal', (c, next) => (c.req.raw.signal, next())],
    ['a late one', (c, next) => (setImmediate(() => c.req.raw.signal), next())],
  ])('the real request that %s makes gets the whole body', async (_name, middleware) => {
    const guard = onHono(createIdempotencyStore(), SHARED);
    const measure = async (c) => c.text(String((await c.req.text()).length));
    const post = await serve(
      getRequestListener(new Hono().post('*', middleware, guard, measure).fetch),
    );
    for (const size of ['100', '100000', '500000']) {
      expect((await post({ key: size, body: 'a'.repeat(size) })).text).toBe(size);
    }
  });

  test('a request that takes its place is compared by its own body', async () => {
    const bodies = ['1', '2'];
    const { post } = await serveEcho(
      ({ url, headers }) =>
        new Request(url, { method: 'POST', headers: [...headers], body: bodies.shift() }),
    );
    expect([(await post()).text, (await post()).status]).toEqual(['1', 422]);
  });
});
