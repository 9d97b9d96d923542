'use strict';

const zlib = require('node:zlib');
const { gate, never, until, warnings } = require('../support');
const { HOSTS, hostOf, serveOn, upload } = require('../support/serve-on');
const { outcomes } = require('../support/http');

const FORM = { 'Content-Type': 'application/x-www-form-urlencoded' };

describe.each(HOSTS)('on %s', (host) => {
  const { headerOf, bodyOf } = hostOf(host);
  const byTenant = { scope: (request) => headerOf(request, 'tenant') };
  const of = (tenant) => ({ headers: { Tenant: tenant } });

  test.each([
    ['body', { json: { amount: 2 } }],
    ['path', { path: '/refund' }],
    ['method', { method: 'PUT' }],
    ['query', { path: '/pay?dry=1' }],
  ])('the same key with another %s is refused', async (_what, other) => {
    const post = await serveOn(host);
    expect([await outcomes(post, [{}, other, {}]), post.runs()]).toEqual([[201, 422, 'replay'], 1]);
  });

  test('while the first is in flight, its retry gets 409 and another request 422', async () => {
    const finish = gate();
    const post = await serveOn(host, { handle: () => finish });
    const first = post();
    await until(post.runs);
    const [retry, other] = [await post(), await post({ json: {} })];
    expect([retry.status, retry.code, other.code]).toEqual([409, 'IN_FLIGHT', 'KEY_MISMATCH']);
    expect(Number(retry.headers['retry-after'])).toBeGreaterThan(0);
    finish.open({ json: {} });
    expect([(await first).status, post.runs()]).toEqual([201, 1]);
  });

  test('twenty at once run once', async () => {
    const post = await serveOn(host, { options: { waitMs: 10_000 } });
    const answers = await Promise.all(Array.from({ length: 20 }, () => post()));
    expect(new Set(answers.map(({ text }) => text))).toEqual(new Set(['{"run":1}']));
  });

  test.each([
    [
      'order and spacing',
      { body: '{"a":1,"b":{"c":1,"d":2}}' },
      { body: '{"b":{"d":2,"c":1}, "a":1}' },
    ],
    ['quotes on the key', { key: 'abc' }, { key: '"abc"' }],
    ['order in the query', { path: '/pay?a=1&b=x%20y' }, { path: '/pay?b=x+y&a=1' }],
    ['upload boundary', upload('same', 'one'), upload('same', 'two')],
  ])('a retry with other %s is replayed', async (_what, first, retry) => {
    expect(await outcomes(await serveOn(host), [first, retry])).toEqual([201, 'replay']);
  });

  // Fastify parses neither without a plugin.
  if (host !== 'Fastify') {
    test('a form is compared by its fields', async () => {
      const forms = ['a=1&b=2', 'b=2&a=1', 'a=1&b=3'].map((body) => ({ body, headers: FORM }));
      expect(await outcomes(await serveOn(host), forms)).toEqual([201, 'replay', 422]);
    });
  }

  if (!host.endsWith('Fastify')) {
    test('a body that is gzipped anew is replayed', async () => {
      const gzipped = (text, level) => ({
        body: zlib.gzipSync(text, { level }),
        headers: { 'Content-Encoding': 'gzip' },
      });
      const requests = [gzipped('{"a":1}', 0), gzipped('{"a":1}', 9), gzipped('{"a":2}', 9)];
      expect(await outcomes(await serveOn(host), requests)).toEqual([201, 'replay', 422]);
    });
  }

  // These keep only what their parser made of the body, which is all that the handler sees.
  if (host !== 'Express' && !host.startsWith('Nest')) {
    test('numbers that parse alike are told apart', async () => {
      const ids = ['1', '2'].map((last) => ({ body: `{"id":123456789012345678${last}}` }));
      expect(await outcomes(await serveOn(host), ids)).toEqual([201, 422]);
    });
  }

  test('a handler that changes the body does not change the comparison', async () => {
    const handle = ({ body }) => ({ json: Object.assign(body, { amount: 9 }) });
    expect(await outcomes(await serveOn(host, { handle }), [{}, {}])).toEqual([201, 'replay']);
  });

  test('a request with no body is guarded', async () => {
    const requests = [{ body: null }, { body: null }, {}];
    expect(await outcomes(await serveOn(host), requests)).toEqual([201, 'replay', 422]);
  });

  test('the handler gets all of an upload, and another file is refused', async () => {
    const post = await serveOn(host, {
      handle: ({ body }) => ({ json: { size: body.file.length } }),
    });
    const file = 'x'.repeat(300_000);
    expect((await post(upload(file))).text).toBe('{"size":300000}');
    expect(await outcomes(post, [upload(file), upload(`${file}y`)])).toEqual(['replay', 422]);
  });

  // There, the upload's interceptor has read the file before the guard runs.
  if (host !== 'Nest on Express') {
    test('an upload over maxRequestBytes is refused', async () => {
      const post = await serveOn(host, { options: { maxRequestBytes: 1000 }, handle: never });
      expect((await post(upload('x'.repeat(2000)))).code).toBe('REQUEST_TOO_LARGE');
    });
  }

  test.each([
    ['no key', null, 'KEY_MISSING'],
    ['a key that is too long', 'k'.repeat(256), 'KEY_INVALID'],
  ])('%s is a 400', async (_what, key, code) => {
    const post = await serveOn(host);
    expect([await post({ key }), post.runs()]).toMatchObject([{ status: 400, code }, 0]);
  });

  test('with "required: false", a request with no key passes', async () => {
    const post = await serveOn(host, { options: { required: false } });
    expect(await outcomes(post, [{}, {}], null)).toEqual([201, 201]);
    expect(post.handle.mock.calls[0][0]).toEqual({ body: { amount: 1 }, context: undefined });
  });

  const get = { method: 'GET', body: null };

  test('a GET is guarded only where its own route has opted in', async () => {
    const second = /Express|Fastify/.test(host) ? 'replay' : 201;
    expect(await outcomes(await serveOn(host), [get, get])).toEqual([201, second]);
  });

  test('"methods" chooses among those of a route that serves several', async () => {
    const post = await serveOn(host, { options: { methods: ['POST'] } });
    const put = { method: 'PUT' };
    expect(await outcomes(post, [put, put, {}, {}])).toEqual([201, 201, 201, 'replay']);
  });

  test('scopes are kept apart', async () => {
    const post = await serveOn(host, { options: byTenant });
    expect(await outcomes(post, [of('a'), of('b'), of('a')])).toEqual([201, 201, 'replay']);
  });

  test('a scope that is undefined is an error, and nothing runs', async () => {
    const post = await serveOn(host, { options: byTenant });
    expect([await outcomes(post, [{}, {}]), post.runs()]).toEqual([[500, 500], 0]);
  });

  test('so is one that spells it', async () => {
    const post = await serveOn(host, { options: { scope: () => String({}.id) } });
    expect([await outcomes(post, [{}, {}]), post.runs()]).toEqual([[500, 500], 0]);
  });

  test('the key that a function gives may be an integer, which is its digits', async () => {
    const keys = [7001, '7001', 2 ** 53, 1.5];
    const post = await serveOn(host, { options: { key: () => keys.shift() } });
    expect(await outcomes(post, [{}, {}, {}, {}])).toEqual([201, 'replay', 400, 400]);
  });

  test('an empty scope with credentials warns', async () => {
    const [post, codes] = [await serveOn(host, { options: { scope: () => '' } }), warnings()];
    await post({ headers: { Authorization: 'Bearer a' } });
    expect(codes()).toEqual(['IDEMPOTENCY_SCOPE_MISSING']);
  });

  test('"key", "scope" and "metadata" may read the body, and the handler still gets it', async () => {
    const read = (name) => async (request) => (await bodyOf(request))[name];
    const options = { key: read('id'), scope: read('account'), metadata: read('about') };
    const post = await serveOn(host, { options, handle: ({ body }) => ({ json: body }) });
    const json = { id: 'evt_1', account: 'acme', about: { type: 'paid' } };
    expect(JSON.parse((await post({ key: null, json })).text)).toEqual(json);
    const retries = [{ json }, { json: { ...json, more: 1 } }, { json: { account: 'acme' } }];
    expect(await outcomes(post, retries, 'ignored')).toEqual(['replay', 422, 400]);
    expect(await post.store.inspect({ key: 'evt_1', scope: 'acme' })).toMatchObject({
      request: 'POST /pay',
      metadata: json.about,
    });
  });

  test('"bodyFingerprint" says what is compared', async () => {
    const bodyFingerprint = async (request) => ({ amount: (await bodyOf(request)).amount });
    const post = await serveOn(host, { options: { bodyFingerprint } });
    const bodies = [{ amount: 1, at: 1 }, { amount: 1, at: 2 }, { amount: 2 }];
    expect(
      await outcomes(
        post,
        bodies.map((json) => ({ json })),
      ),
    ).toEqual([201, 'replay', 422]);
  });
});
