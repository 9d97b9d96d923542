'use strict';

const { Agent, IncomingMessage } = require('node:http');
const { isDeepStrictEqual } = require('node:util');
const bodyParser = require('body-parser');
const fc = require('fast-check');
const multer = require('multer');
const { createIdempotencyStore, httpIdempotency } = require('../..');
const { defer, sleep, tempDir } = require('../support');
const { EXPRESSES, app, appOn, counter, serve } = require('../support/http');

const guard = (options) => httpIdempotency(createIdempotencyStore(), options);
const typed = (type, body) => ({ body, headers: { 'Content-Type': type } });

function upload(boundary, content, note = 'hello') {
  const part = (head, text) =>
    `--${boundary}\r\nContent-Disposition: form-data; ${head}\r\n\r\n${text}\r\n`;
  const body = part('name="note"', note) + part('name="file"; filename="a.txt"', content);
  return typed(`multipart/form-data; boundary=${boundary}`, `${body}--${boundary}--\r\n`);
}

describe.each(EXPRESSES)('on %s', (_name, express) => {
  describe.each([
    ['before', (parser, handler) => appOn(express, parser, guard(), handler)],
    ['after', (parser, handler) => appOn(express, guard(), parser, handler)],
  ])('with the parser mounted %s', (_where, mount) => {
    test('another body, path, method or query is a mismatch', async () => {
      const handler = counter();
      const post = await serve(mount(express.json(), handler));
      await post();
      const others = [
        { json: { amount: 2 } },
        { json: { amount: '1' } },
        { json: {} },
        { body: null },
      ];
      for (const other of [
        ...others,
        { path: '/refund' },
        { method: 'PUT' },
        { path: '/pay?dry=1' },
      ]) {
        expect((await post(other)).status).toBe(422);
      }
      expect(handler).toHaveBeenCalledTimes(1);
    });

    test('key order and spacing do not matter, nor does a handler that changes the body', async () => {
      const handler = (req, res) => res.json(Object.assign(req.body, { at: Math.random() }));
      const post = await serve(mount(bodyParser.json(), handler));
      const first = await post({ body: '{"a":1,"b":{"c":1,"d":2}}' });
      expect(JSON.parse(first.text).b).toEqual({ c: 1, d: 2 });
      const retry = typed('Application/JSON; charset=utf-8', '{"b":{"d":2,"c":1}, "a":1.0}');
      expect(await post(retry)).toMatchObject({ text: first.text, isReplay: true });
    });

    test.each([
      ['text', 'text/plain'],
      ['raw', 'application/octet-stream'],
      ['urlencoded', 'application/x-www-form-urlencoded'],
    ])('a large %s body is compared, and reaches the handler whole', async (parser, type) => {
      const size = (req, res) => res.json((req.body.a ?? req.body).length);
      const post = await serve(mount(express[parser]({ limit: '1mb', extended: false }), size));
      const body = `a=${'x'.repeat(300_000)}`;
      expect(Number((await post(typed(type, body))).text)).toBeGreaterThanOrEqual(300_000);
      expect((await post(typed(type, body))).isReplay).toBe(true);
      expect((await post(typed(type, `${body}y`))).status).toBe(422);
    });

    test.each(['memory', 'disk'])('an upload to %s is compared by its parts', async (storage) => {
      const parser = multer(storage === 'disk' ? { dest: tempDir() } : {}).single('file');
      const post = await serve(
        mount(parser, (req, res) => res.json([req.body.note, req.file.size])),
      );
      expect((await post(upload('one', 'abc'))).text).toBe('["hello",3]');
      expect((await post(upload('two', 'abc'))).isReplay).toBe(true);
      expect((await post(upload('one', 'abd'))).status).toBe(422);
      const large = (end) => post({ ...upload('one', 'x'.repeat(2_500_000) + end), key: 'large' });
      const answers = [await large('a'), await large('a'), await large('b')];
      expect(answers.map(({ status }) => status)).toEqual([200, 200, 422]);
      expect((await post(upload('one', 'abc', 'bye'))).status).toBe(422);
    });

    test('an empty object and an empty chunked body are both fine', async () => {
      const post = await serve(mount(express.json(), counter()));
      for (const body of ['{}', '']) {
        const answer = post({ key: `key${body}`, body, isOpen: true });
        await sleep(10).then(() => answer.request.end());
        expect((await answer).status).toBe(201);
        expect((await post({ key: `key${body}`, body })).isReplay).toBe(true);
      }
    });

    test('JSON nested deeper than 512 gets 413', async () => {
      const post = await serve(mount(express.json(), counter()));
      const nested = (depth) =>
        post({ key: `${depth}`, body: '['.repeat(depth) + ']'.repeat(depth) });
      expect((await nested(512)).status).toBe(201);
      for (const depth of [513, 40_000])
        expect((await nested(depth)).code).toBe('REQUEST_TOO_LARGE');
    });
  });

  test('a body that a parser skipped is read, not taken for empty', async () => {
    const post = await serve(appOn(express, express.json(), guard(), counter()));
    await post(typed('text/plain', 'a'));
    expect((await post(typed('text/plain', 'b'))).status).toBe(422);
  });

  test('a body that something else drained is refused', async () => {
    const drain = (req, _res, next) => req.resume().on('end', next);
    const skips = express.urlencoded({ extended: false });
    const post = await serve(appOn(express, skips, drain, guard(), counter()));
    expect(await post()).toMatchObject({ status: 400, code: 'BODY_UNAVAILABLE' });
  });

  test('the path is the original one, wherever the middleware is mounted', async () => {
    const post = await serve(express().use(['/a', '/b'], guard(), counter()));
    await post({ path: '/a/pay' });
    expect((await post({ path: '/b/pay' })).status).toBe(422);
  });
});

test('raw JSON numbers compare without rounding', async () => {
  const post = await serve(app(guard(), counter()));
  await post({ body: '[9007199254740992]' });
  expect((await post({ body: '[9007199254740993]' })).status).toBe(422);
});

test('a body past maxRequestBytes gets 413 before it has all arrived', async () => {
  const handler = counter();
  const post = await serve(app(guard({ maxRequestBytes: 10 }), handler));
  expect((await post({ body: '"12345678"' })).status).toBe(201);
  const declared = { body: '1', isOpen: true, headers: { 'Content-Length': 11 } };
  for (const options of [declared, { body: '"123456789"', isOpen: true }]) {
    expect(await post(options)).toMatchObject({ status: 413, code: 'REQUEST_TOO_LARGE' });
  }
  expect(handler).toHaveBeenCalledTimes(1);
});

test('bodyFingerprint comes first, then _rawBody, and a nullish hook is not an empty body', async () => {
  const rawBody = (req, _res, next) => next(void (req._rawBody = req.headers.raw));
  const raw = await serve(app(rawBody, guard(), counter()));
  await raw({ headers: { raw: 'a' } });
  expect((await raw({ headers: { raw: 'a' }, json: 2 })).isReplay).toBe(true);
  expect((await raw({ headers: { raw: 'b' } })).status).toBe(422);

  const bodyFingerprint = async (req) => req.headers.order && { order: req.headers.order };
  const hooked = await serve(app(rawBody, guard({ bodyFingerprint }), counter()));
  await hooked({ headers: { order: 1, raw: 'a' } });
  expect((await hooked({ headers: { order: 1, raw: 'b' } })).isReplay).toBe(true);
  expect((await hooked({ headers: { order: 2, raw: 'a' } })).status).toBe(422);
  expect((await hooked()).code).toBe('BODY_UNAVAILABLE');
});

test('a request that yields its body only when read is compared by that body', async () => {
  const [handler, middleware] = [counter(), guard()];
  const post = await serve((real, res) => {
    const { method, url, headers } = real;
    const req = Object.assign(new IncomingMessage({}), { method, url, headers, complete: true });
    req._read = () => req.push(headers.amount) + req.push(null);
    middleware(req, res, () => handler(req, res));
  });
  expect((await post({ body: '1', headers: { amount: 1 } })).status).toBe(201);
  expect((await post({ body: '2', headers: { amount: 2 } })).status).toBe(422);
});

test('with fingerprint: false a key replays for any request', async () => {
  const post = await serve(app(guard({ fingerprint: false }), counter()));
  await post();
  expect((await post({ path: '/other', json: 2 })).isReplay).toBe(true);
});

test('two JSON bodies get one fingerprint exactly when they are equal in value', async () => {
  const post = await serve(app(guard(), counter()));
  const agent = new Agent({ keepAlive: true });
  defer(() => agent.destroy());
  // Few leaves and names, so that near misses are common.
  const leaf = fc.constantFrom(
    0,
    1,
    -1,
    10,
    0.1,
    '1',
    '',
    'é',
    '\ud800',
    'null',
    null,
    true,
    false,
  );
  const name = fc.constantFrom('a', 'b', '', 'é');
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      leaf,
      fc.array(tie('value'), { maxLength: 2 }),
      fc.dictionary(name, tie('value'), { maxKeys: 3, noNullPrototype: true }),
    ),
  }));
  const escaped = (text) =>
    text.replace(/[^]/g, (it) => `\\u${it.charCodeAt().toString(16).padStart(4, 0)}`);
  function respelled(it) {
    if (typeof it === 'number') return `${it * 10}E-1`;
    if (typeof it === 'string') return `"${escaped(it)}"`;
    if (Array.isArray(it)) return `[ ${it.map(respelled).join(' ,\n')} ]`;
    if (it === null || typeof it === 'boolean') return `\t${it}`;
    return `{${Object.entries(it)
      .reverse()
      .map((pair) => pair.map(respelled).join(' : '))}}`;
  }
  let keys = 0;
  const property = fc.asyncProperty(value, value, async (one, other) => {
    const status = async (body) => (await post({ key: `${keys}`, body, agent })).status;
    keys++;
    await status(JSON.stringify(one));
    expect(await status(respelled(one))).toBe(201);
    expect(await status(respelled(other))).toBe(isDeepStrictEqual(one, other) ? 201 : 422);
  });
  await fc.assert(property, { seed: 3, numRuns: 400 });
});
