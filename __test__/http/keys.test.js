'use strict';

const connect = require('connect');
const { createIdempotencyStore, httpIdempotency, idempotencyKey } = require('../..');
const { gate, until, warnings } = require('../support');
const { EXPRESSES, SPEEDS, app, appOn, counter, serve } = require('../support/http');

const FRAMEWORKS = [
  ...EXPRESSES.map(([name, express]) => [name, (...chain) => appOn(express, ...chain)]),
  ['connect', (guard, handler) => connect().use(guard).use(handler)],
  ['node:http', (guard, handler) => (req, res) => guard(req, res, () => handler(req, res))],
];

async function guarded(options, storeOptions) {
  const handler = counter();
  const store = createIdempotencyStore(storeOptions);
  return { handler, store, post: await serve(app(httpIdempotency(store, options), handler)) };
}

describe.each(FRAMEWORKS)('on %s', (_name, mount) => {
  test.each(SPEEDS)('with %s: one run, 409 and 422 meanwhile, then a replay', async (_, create) => {
    const finish = gate();
    const handler = jest.fn((_req, res) => finish.then(() => res.writeHead(201).end('paid')));
    const post = await serve(mount(httpIdempotency(create()), handler));
    const first = post();
    await until(() => handler.mock.calls.length === 1);
    expect(await post()).toMatchObject({ status: 409, headers: { 'retry-after': '1' } });
    expect(await post({ json: { amount: 2 } })).toMatchObject({
      status: 422,
      code: 'KEY_MISMATCH',
    });
    finish.open();
    expect(await first).toMatchObject({ status: 201, text: 'paid', isReplay: false });
    expect(await post()).toMatchObject({ status: 201, text: 'paid', isReplay: true });
    expect(handler).toHaveBeenCalledTimes(1);
  });

  test('a handler that throws gets 500 and frees the key', async () => {
    warnings();
    jest.spyOn(console, 'error').mockImplementation(() => {});
    const handler = counter().mockImplementationOnce(() => JSON.parse(''));
    const post = await serve(mount(httpIdempotency(createIdempotencyStore()), handler));
    expect([(await post()).status, (await post()).status]).toEqual([500, 201]);
  });
});

test('a refusal is a problem document that holds no key', async () => {
  const { post } = await guarded({ problemBaseUrl: 'https://example.com/errors/' });
  await post({ key: 'private' });
  const { headers, problem, text } = await post({ key: 'private', json: { private: 1 } });
  expect(headers['cache-control']).toBe('no-store');
  expect(problem).toEqual({
    type: 'https://example.com/errors/idempotency/key-reuse-mismatch',
    title: expect.any(String),
    status: 422,
    detail: expect.any(String),
    code: 'IDEMPOTENCY_KEY_MISMATCH',
    error: problem.detail,
    error_description: problem.detail,
  });
  expect(text).not.toContain('private');
});

test('a missing key is refused, unless it is optional or the method is exempt', async () => {
  const { post } = await guarded();
  expect(await post({ key: null })).toMatchObject({ status: 400, code: 'KEY_MISSING' });
  for (const method of ['GET', 'HEAD', 'OPTIONS']) {
    expect((await post({ key: null, method, body: null })).status).toBe(201);
  }
  const lenient = (await guarded({ required: false, methods: ['post'] })).post;
  expect((await lenient({ key: null })).text).toBe('run 1');
  expect((await lenient({ key: null })).text).toBe('run 2');
  await lenient({ method: 'PUT' });
  expect((await lenient({ method: 'PUT' })).text).toBe('run 4');
});

test.each(['GET', 'HEAD'])('an app-wide guard covers %s if methods names it', async (method) => {
  const { post, handler } = await guarded({ methods: [method] });
  await post({ method, body: null });
  expect((await post({ method, body: null })).isReplay).toBe(true);
  expect(handler).toHaveBeenCalledTimes(1);
});

test.each([[''], ['""'], ['"open'], ['é'], ['a\tb'], ['k'.repeat(256)], [['a', 'b']]])(
  'the key %j is refused',
  async (key) => {
    const { post, handler } = await guarded();
    expect(await post({ key })).toMatchObject({ status: 400, code: 'KEY_INVALID' });
    expect(handler).not.toHaveBeenCalled();
  },
);

test('the quoted, bare and repeated forms are one key', async () => {
  const { post } = await guarded();
  for (const key of ['abc', '"abc"', ['abc', 'abc']])
    expect((await post({ key })).text).toBe('run 1');
});

test('the headers can be renamed, in any letter case', async () => {
  const { post } = await guarded({ header: 'X-Request-Key', replayHeader: 'X-Again' });
  await post({ key: null, headers: { 'x-request-key': 'k' } });
  const replay = await post({ key: null, headers: { 'X-REQUEST-KEY': 'k' } });
  expect(replay).toMatchObject({ text: 'run 1', isReplay: false, headers: { 'x-again': 'true' } });
});

test('replayHeader: false marks no replay', async () => {
  const { post } = await guarded({ replayHeader: false });
  await post();
  expect(await post()).toMatchObject({ text: 'run 1', isReplay: false });
});

test('by default a response is stored up to 8 MiB, and a request read up to 10 MiB', async () => {
  const respond = (req, res) => res.end(Buffer.alloc(Number(req.headers.size)));
  const post = await serve(app(httpIdempotency(createIdempotencyStore()), respond));
  const retry = async (size) => {
    const request = { key: `${size}`, headers: { size } };
    return (await post(request).then(() => post(request))).status;
  };
  expect([await retry(8 * 2 ** 20), await retry(8 * 2 ** 20 + 1)]).toEqual([200, 410]);

  const longest = { body: ' '.repeat(10 * 2 ** 20 - 1) + '1', headers: { size: 0 } };
  expect((await post(longest)).status).toBe(200);
  const longer = { body: '1', isOpen: true, headers: { 'Content-Length': 10 * 2 ** 20 + 1 } };
  expect((await post(longer)).status).toBe(413);
});

test('scopes keep users apart, and match those of execute', async () => {
  const { post, store } = await guarded({ scope: async (req) => Number(req.headers.user) });
  const as = async (user) => (await post({ headers: { user } })).text;
  expect([await as(1), await as(2), await as(1)]).toEqual(['run 1', 'run 2', 'run 1']);
  expect((await store.inspect({ scope: '2', key: 'key-1' })).state).toBe('completed');
});

test.each([
  () => undefined,
  () => null,
  () => ({}),
  () => NaN,
  () => 'a\0',
  (req) => req.auth.tenantId,
  () => Promise.reject(),
  () => Promise.reject('route'),
])('the scope function %# fails the request and runs no handler', async (scope) => {
  const { post, handler } = await guarded({ scope });
  expect((await post()).status).toBe(500);
  expect(handler).not.toHaveBeenCalled();
});

test('credentials with no scope warn once, unless scope is false', async () => {
  const codes = warnings();
  const headers = { Authorization: 'Bearer a' };
  await (await guarded({ scope: false })).post({ headers });
  const { post } = await guarded();
  await post();
  expect(codes()).toEqual([]);
  await Promise.all([post({ headers }), post({ headers })]);
  expect(codes()).toEqual(['IDEMPOTENCY_SCOPE_MISSING']);
});

test.each(['user', 'auth'])('req.%s with no scope warns too', async (name) => {
  const codes = warnings();
  const signIn = (req, _res, next) => next(void (req[name] = { id: 1 }));
  const post = await serve(app(signIn, httpIdempotency(createIdempotencyStore()), counter()));
  await post();
  expect(codes()).toEqual(['IDEMPOTENCY_SCOPE_MISSING']);
});

test('a request that meets the middleware twice is handled once', async () => {
  const store = createIdempotencyStore();
  const post = await serve(app(httpIdempotency(store), idempotencyKey({ store }), counter()));
  expect([(await post()).text, (await post()).text]).toEqual(['run 1', 'run 1']);
});

test("ttlMs overrules the store's", async () => {
  const { post } = await guarded({ ttlMs: 20 });
  await post();
  await until(async () => (await post()).text === 'run 2');
});
