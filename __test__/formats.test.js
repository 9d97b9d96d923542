'use strict';

const { createHash } = require('node:crypto');
const fs = require('node:fs');
const path = require('node:path');
const zlib = require('node:zlib');
const Database = require('better-sqlite3');
const express = require('express');
const fileUpload = require('express-fileupload');
const multer = require('multer');
const oncekey = require('..');
const { SECRET, defer, never, open, refused, tempDir, warnings } = require('./support');
const { app, counter, outcomes, serve } = require('./support/http');
const { MapAdapter } = require('./support/map-adapter');
const { listed } = require('./support/operations');

const { httpIdempotency, idempotencyKey } = oncekey;
const FIXTURES = path.join(__dirname, 'fixtures', 'format-1');
/** What the fixtures were written with: 900 years. */
const TTL_MS = 900 * 365 * 86_400_000;

const fixture = (name) => JSON.parse(fs.readFileSync(path.join(FIXTURES, `${name}.json`)));

function copyOf(name) {
  const copy = path.join(tempDir(), name);
  fs.cpSync(path.join(FIXTURES, name), copy, { recursive: true });
  return copy;
}

const LOADERS = {
  sqlite: (form) => new oncekey.SqliteAdapter({ path: copyOf(`sqlite-${form}.db`) }),
  async redis(form) {
    const { client } = await open('ioredis');
    for (const [key, value] of Object.entries(fixture(`redis-${form}`))) {
      await client.set(key, value, 'PX', TTL_MS);
    }
    return new oncekey.RedisAdapter(client, { keyPrefix: `${form}:` });
  },
  async postgres(form) {
    const { client } = await open('postgres');
    await client.query(`DROP TABLE IF EXISTS ${form}; ${oncekey.PostgresAdapter.schemaSql(form)}`);
    const insert = `INSERT INTO ${form} SELECT * FROM jsonb_populate_recordset(NULL::${form}, $1)`;
    await client.query(insert, [JSON.stringify(fixture(`postgres-${form}`))]);
    return new oncekey.PostgresAdapter(client, { table: form });
  },
  async mysql(form) {
    const { client } = await open('mysql');
    await client.query(`DROP TABLE IF EXISTS ${form}`);
    const dump = fs.readFileSync(
      path.join(FIXTURES, '..', 'format-1-mysql', `${form}.sql`),
      'utf8',
    );
    for (const statement of dump.trim().split(/;\n/)) await client.query(statement);
    return new oncekey.MysqlAdapter(client, { table: form });
  },
  adapter(form) {
    const adapter = new MapAdapter();
    for (const [key, entry] of Object.entries(fixture(`adapter-${form}`))) {
      adapter.records.set(key, { json: JSON.stringify(entry), expiresAt: Infinity });
    }
    return adapter;
  },
};

async function expectResponse(guard) {
  const post = await serve(app(express.json(), guard, never));
  const { status, headers, bytes } = await post({ key: 'response' });
  expect([status, headers.location, [...bytes]]).toEqual([201, '/payments/1', [0, 255, 10]]);
  expect((await post({ key: 'response', json: { amount: 2 } })).status).toBe(422);
}

async function expectEveryKind(adapter, secret) {
  const { store } = await open('memory', { adapter, secret });
  const ref = { key: 'value', scope: 'é:1', fingerprint: { amount: 1 } };
  const value = { id: 1, text: 'é\u0000\ud800' };
  expect(await store.execute(ref, never)).toEqual({ value, cached: true, metadata: { n: 1 } });
  await refused(store.execute({ ...ref, fingerprint: 2 }, never), 'KEY_MISMATCH');
  await refused(store.execute({ key: 'unavailable' }, never), 'RESULT_UNAVAILABLE');
  await expectResponse(httpIdempotency(store));
  if (adapter instanceof MapAdapter) return;
  await refused(store.reserve({ key: 'abandoned', fingerprint: 'b' }), 'KEY_MISMATCH');
  expect((await store.reserve({ key: 'abandoned', fingerprint: 'a' })).recovered).toBe(true);
}

const ROW_FORMS = [
  ['plain', { seal: false }],
  ['sealed', { secret: SECRET }],
  ['keyed', { secret: SECRET, seal: false }],
];

function dbStoreWith(rows, options) {
  const db = new Database(':memory:');
  defer(() => db.close());
  const store = idempotencyKey.dbStore({ db, ...options });
  const values = '@k, @fingerprint, @status_code, @headers, @body, @expires_at';
  const insert = db.prepare(`INSERT INTO blamejs_idempotency_keys VALUES (${values})`);
  for (const row of rows) insert.run(row);
  return store;
}

describe.each([['plain'], ['sealed', SECRET]].map(([form, secret]) => ({ form, secret })))(
  'format 1, $form',
  ({ form, secret }) => {
    test.each(Object.keys(LOADERS))('opens on %s', async (kind) => {
      await expectEveryKind(await LOADERS[kind](form), secret);
    });

    test("opens a wrapped function's record, on mysql", async () => {
      const { store } = await open('memory', { adapter: await LOADERS.mysql(form), secret });
      const names = { name: 'a/b', key: () => 'value', scope: () => 'é:1' };
      expect(await store.wrap(never, names)()).toBe('wrapped');
    });

    test('opens on a get/set/delete store', async () => {
      const store = new Map(Object.entries(fixture(`key-value-${form}`)));
      await expectResponse(idempotencyKey({ store, secret }));
    });
  },
);

test('format 1 opens on a dbStore, with its vault', async () => {
  const dataDir = copyOf('vault');
  await oncekey.vault.init({ dataDir });
  const db = new Database(path.join(dataDir, 'db-store.db'));
  defer(() => db.close());
  await expectEveryKind(idempotencyKey.dbStore({ db }));
});

test('a record of a later version is refused', async () => {
  const { store, client, place } = await open('ioredis');
  await client.set(`${place.name}:::k`, 'd1 receipt\noncekey2\n200\n\n{}\n1');
  await refused(store.execute({ key: 'k' }, never), 'RECORD_UNREADABLE');
});

test.each([
  [{ key: 'abc' }, 'abc'],
  [{ key: 'a::b' }, '::a::b'],
  [{ key: 'é', scope: 'a:b' }, 'a%3Ab::é'],
])('the hash of %j is that of %j', async (ref, text) => {
  const { store, events } = await open('memory');
  await store.reserve(ref);
  expect(events[0].keyHash).toBe(
    createHash('sha3-512').update(`idempotency-key:${text}`).digest('hex'),
  );
});

const FORM = '--b\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\nhi\r\n--b--\r\n';
const MULTIPART = 'multipart/form-data; boundary=b';

test.each([
  ['bytes', 'text/plain', 'hello', []],
  ['json', 'application/json', '{"b":[1.50,-0,1e30,true,null],"a":"é\\ud800"}', []],
  ['long json', 'application/json', JSON.stringify({ a: { b: 'x'.repeat(5000) } }), []],
  ['multipart', MULTIPART, FORM, []],
  ['upload', MULTIPART, FORM, [multer().any()]],
])('the fingerprint of %s never changes', async (name, type, body, parsers) => {
  const adapter = idempotencyKey.memoryStore();
  const { store } = await open('memory', { adapter });
  const post = await serve(app(...parsers, httpIdempotency(store), counter()));
  await post({ path: '/pay?a=1', body, headers: { 'Content-Type': type } });
  expect(adapter.get('key-1').fingerprint).toBe(fixture('fingerprints')[name]);
});

describe('the second digest and the caller', () => {
  const added = (name) => require(`./fixtures/format-1-second-digest/${name}.json`);
  const URLENCODED = 'application/x-www-form-urlencoded';
  const sent = (type, body, headers) => ({ body, headers: { 'Content-Type': type, ...headers } });
  const changing = (change) => (req, _res, next) => next(void change(req));
  const signIn = changing((req) => (req.user = { id: req.headers.user }));
  const keepRaw = { verify: (req, _res, bytes) => void (req.rawBody = bytes) };
  const exotic = (req) => (req.body = { a: new Set([1n]), b: new Map([[NaN, new Date(0)]]) });

  beforeEach(() => void warnings());

  test.each([
    ['a query', { path: '/pay?b=x+y&a[]=%FF&a=1' }, []],
    ['a flat form', sent(URLENCODED, 'b=2&a=1&a=%C3%A9'), []],
    ['a nested form', sent(URLENCODED, 'b[y]=2&b[x]=%FF'), []],
    ['another charset', sent('text/plain; charset=latin1', 'é'), []],
    ['gzip', sent('text/plain', zlib.gzipSync('hello'), { 'Content-Encoding': 'gzip' }), []],
    ['bad gzip', sent('text/plain', 'hello', { 'Content-Encoding': 'gzip' }), []],
    ['multipart', sent(MULTIPART, FORM), []],
    ['an upload', sent(MULTIPART, FORM), [fileUpload()]],
    ['JSON as text', {}, [express.text({ type: '*/*' })]],
    ['rawBody', { body: '[9007199254740993]' }, [express.json(keepRaw)]],
    ['a described value', {}, [express.json(), changing(exotic)]],
    ['a caller', { headers: { user: 'ada' } }, []],
  ])('never change for %s', async (name, request, parsers) => {
    const adapter = new MapAdapter();
    const { store } = await open('memory', { adapter });
    await (
      await serve(app(signIn, ...parsers, httpIdempotency(store), counter()))
    )(request);
    const packed = JSON.parse(adapter.records.get('::key-1').json).value.$oncekey;
    const { request: digest, caller } = JSON.parse(packed.split('\n')[3])[':oncekey'];
    expect({ request: digest, caller }).toEqual(added('fingerprints')[name]);
  });

  async function expectJudgedByThem(guard) {
    const post = await serve(app(express.json(), signIn, guard, never));
    const retry = (user, query) => post({ path: `/pay?${query}`, headers: { user } });
    expect(await retry('ada', 'b=2&a=1')).toMatchObject({ text: 'run 1', isReplay: true });
    expect((await retry('ada', 'a=1&b=3')).status).toBe(422);
    expect((await retry('bob', 'a=1&b=2')).status).toBe(422);
  }

  test.each(ROW_FORMS)('open in a %s row', async (form, options) => {
    const store = dbStoreWith([added('rows')[form]], options);
    await expectJudgedByThem(idempotencyKey({ store }));
  });

  test('open on a get/set/delete store', async () => {
    const store = new Map(Object.entries(added('key-value')));
    await expectJudgedByThem(idempotencyKey({ store }));
  });
});

describe('the owner, the third digest and what reserved the key', () => {
  const added = (name) => require(`./fixtures/format-1-owner/${name}.json`);
  const ADA = {
    user: 'ada',
    org: 7,
    'X-Tenant-Id': 'acme',
    Authorization: 'Bearer a',
    Cookie: 'sid=1; _ga=2',
    Host: 'Shop.test:80',
  };

  function route(guard, handler, Order = class First {}) {
    function prepare(req, _res, next) {
      if (req.headers.user) req.user = { id: req.headers.user, orgId: req.headers.org };
      req.body = Object.assign(new Order(), req.body, { tags: new Set(['a']) });
      next();
    }
    return serve(app(express.json(), prepare, guard, handler));
  }

  beforeEach(() => void warnings());

  test.each([
    ['everything', ADA],
    ['credentials', { 'X-Api-Key': 'k', Cookie: 'token=2; connect.sid=1' }],
    ['nothing', {}],
  ])('never change for a caller with %s', async (name, headers) => {
    const store = new Map();
    await (
      await route(idempotencyKey({ store }), counter())
    )({ headers });
    const { by, owner, members } = JSON.parse(store.get('key-1').headers[':oncekey'])[':oncekey'];
    expect({ by, owner, members }).toEqual(added('vectors')[name]);
  });

  test.each(ROW_FORMS)('open in a %s row', async (form, options) => {
    const { store } = await open('memory', { adapter: dbStoreWith(added('rows')[form], options) });
    const post = await route(httpIdempotency(store), never, class Renamed {});
    const changes = [
      {},
      { Authorization: 'b' },
      { org: 8 },
      { Authorization: 'b', Host: 'x.test' },
    ];
    const retries = changes.map((change) => ({ headers: { ...ADA, ...change } }));
    expect(await outcomes(post, [...retries, { key: 'job' }])).toEqual([
      'replay',
      'replay',
      422,
      409,
      422,
    ]);
    expect((await store.execute({ key: 'job' }, never)).value).toBe('done');
    await refused(store.execute({ key: 'key-1' }, never), 'KEY_MISMATCH');
  });
});

test.each([
  ['plain', { seal: false }],
  ['sealed', { secret: SECRET }],
])("a %s row's facts, and the hash of its scope, never change", async (form, options) => {
  const db = new Database(':memory:');
  defer(() => db.close());
  const { store } = await open('memory', { adapter: idempotencyKey.dbStore({ db, ...options }) });
  const values = '@k, @fingerprint, @status_code, @headers, @body, @expires_at';
  const insert = db.prepare(`INSERT INTO blamejs_idempotency_keys VALUES (${values})`);
  for (const row of require('./fixtures/format-1-facts/rows.json')[form]) insert.run(row);
  const facts = { startedAt: new Date(1e12), request: 'POST /pay', metadata: { order: 'é' } };
  for (const state of ['abandoned', 'completed']) {
    expect(await listed(store, { scope: 'é:1', state })).toMatchObject([facts]);
  }
});

test.each(ROW_FORMS.slice(0, 2))(
  "a %s row's takeover and awaited answer keep their times",
  async (form, options) => {
    const adapter = dbStoreWith(require('./fixtures/format-1-times/rows.json')[form], options);
    const { store } = await open('memory', { adapter });
    const secondsSinceTakeover = () => Math.floor((Date.now() - 1.1e12) / 1000);
    const before = secondsSinceTakeover();
    const { headers } = await store.execute({ key: 'taken' }, never).catch((error) => error);
    expect(Number(headers['Retry-After'])).toBeGreaterThanOrEqual(before);
    expect(Number(headers['Retry-After'])).toBeLessThanOrEqual(secondsSinceTakeover());
    const post = await serve(app(express.json(), httpIdempotency(store), never));
    expect(await post()).toMatchObject({ status: 409, code: 'IN_FLIGHT' });
  },
);
