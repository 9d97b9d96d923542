'use strict';

// `skip`, `onRefusal` and `storeResponse`, on every host.

const { Readable } = require('node:stream');
const compression = require('compression');
const express = require('express');
const {
  IdempotencyError,
  createIdempotencyStore,
  httpIdempotency,
  idempotencyKey,
} = require('../..');
const { gate, never, until, warnings } = require('../support');
const { app, outcomes, serve } = require('../support/http');
const { HOSTS, hostOf, serveOn } = require('../support/serve-on');

const OTHER = { json: { amount: 2 } };
const FAULTS = [
  ['throws', never],
  ['rejects', async () => never()],
  ['throws nothing', () => Promise.reject()],
];

describe.each(HOSTS)('on %s', (host) => {
  const { headerOf, bodyOf } = hostOf(host);
  beforeEach(() => void jest.spyOn(console, 'error').mockImplementation(() => {}));

  describe('skip', () => {
    test('lets a request pass, with a key or without, and may read its body', async () => {
      const skip = async (request) => (await bodyOf(request)).isDry === true;
      const handle = ({ body, context }) => ({ json: [body, context === undefined] });
      const post = await serveOn(host, { options: { skip }, handle });
      const dry = { json: { isDry: true } };
      expect((await post({ ...dry, key: null })).text).toBe('[{"isDry":true},true]');
      expect(await outcomes(post, [dry, dry, {}, {}, dry])).toEqual([201, 201, 201, 'replay', 201]);
    });

    test.each([...FAULTS, ['gives text', () => 'false']])(
      'that %s runs nothing',
      async (_how, skip) => {
        const post = await serveOn(host, { options: { skip } });
        expect([(await post()).status, post.runs()]).toEqual([500, 0]);
      },
    );
  });

  describe('onRefusal', () => {
    test('is given the problem and the request, and shapes the answer but for Retry-After', async () => {
      const finish = gate();
      const onRefusal = jest.fn(async ({ code }, request) => ({
        status: 429,
        headers: { 'X-Echo': headerOf(request, 'idempotency-key') },
        body: { errors: [code] },
      }));
      const post = await serveOn(host, { options: { onRefusal }, handle: () => finish });
      const first = post();
      await until(post.runs);
      expect(await post()).toMatchObject({
        status: 429,
        text: '{"errors":["IDEMPOTENCY_IN_FLIGHT"]}',
        headers: {
          'x-echo': 'key-1',
          'retry-after': expect.stringMatching(/^\d+$/),
          'content-type': 'application/json; charset=utf-8',
        },
      });
      finish.open({ json: {} });
      await first;
      expect([(await post()).isReplay, onRefusal.mock.calls.length, post.runs()]).toEqual([
        true,
        1,
        1,
      ]);
      expect(onRefusal.mock.calls[0][0].retryAfter).toBeGreaterThan(0);
    });

    test('may set several cookies, and cannot cut its body short', async () => {
      const headers = { 'Set-Cookie': ['a=1', 'b=2'], 'Content-Length': 1 };
      const post = await serveOn(host, { options: { onRefusal: () => ({ headers, body: [1] }) } });
      expect(await post({ key: null })).toMatchObject({
        text: '[1]',
        headers: { 'set-cookie': ['a=1', 'b=2'] },
      });
    });

    test('that gives nothing has the problem sent', async () => {
      const onRefusal = jest.fn();
      const post = await serveOn(host, { options: { onRefusal } });
      expect((await post({ key: null })).problem).toEqual(onRefusal.mock.calls[0][0]);
    });

    test.each([
      [
        { body: 'no', headers: { 'Content-Type': 'text/plain' } },
        400,
        'no',
        'text/plain; charset=utf-8',
      ],
      [{ body: 'no' }, 400, '"no"', 'application/json; charset=utf-8'],
      [{ body: Buffer.from('no') }, 400, 'no', 'application/octet-stream'],
      [{ status: 204, body: 'dropped' }, 204, ''],
    ])('may give %j', async (given, ...expected) => {
      const post = await serveOn(host, { options: { onRefusal: () => given } });
      const { status, text, headers } = await post({ key: null });
      expect([status, text, headers['content-type']].slice(0, expected.length)).toEqual(expected);
    });

    test.each([
      ...FAULTS,
      [
        "throws an error of oncekey's",
        () => Promise.reject(new IdempotencyError('a', 'IDEMPOTENCY_KEY_MISSING')),
      ],
      ...[
        true,
        409,
        { status: 99 },
        { body: 1n },
        { statusCode: 409 },
        { headers: { a: '\n' } },
        new Response(),
        { body: Readable.from([]) },
      ].map((it, at) => [`gives nonsense ${at}`, () => it]),
    ])('that %s goes to the error handling, and changes no key', async (_how, onRefusal) => {
      const post = await serveOn(host, { options: { onRefusal } });
      expect([await outcomes(post, [{}, OTHER, {}]), post.runs()]).toEqual([
        [201, 500, 'replay'],
        1,
      ]);
    });
  });

  describe('storeResponse', () => {
    const storeResponse = (_status, { body }) => !body?.includes('errors');

    test.each([
      ['JSON', (text) => ({ json: { [text]: 1 } })],
      ['text', (text) => ({ text })],
      [
        'a stream',
        (text) => ({
          stream: Readable.from([text.slice(0, 2), text.slice(2)], { objectMode: false }),
        }),
      ],
    ])('frees the key of an error that is sent as 200, in %s', async (_form, answerOf) => {
      const texts = ['errors', 'data'];
      const handle = () => ({ status: 200, ...answerOf(texts.shift()) });
      const post = await serveOn(host, { options: { storeResponse }, handle });
      expect(await outcomes(post, [{}, {}, {}])).toEqual([200, 200, 'replay']);
    });

    test('sees the headers in lower case, and a body that it cannot spoil', async () => {
      const seen = [];
      const look = (status, { headers, body }) =>
        Boolean(seen.push([status, headers, String(body)]) && body.fill(0));
      const handle = () => ({ json: 'a'.split(), headers: { 'X-Order': 'o1' } });
      const post = await serveOn(host, { options: { storeResponse: look }, handle });
      expect([(await post()).text, (await post()).text]).toEqual(['["a"]', '["a"]']);
      const headers = expect.objectContaining({
        'x-order': 'o1',
        'content-type': expect.stringMatching('json'),
      });
      expect(seen).toEqual([[201, headers, '["a"]']]);
      expect(Object.keys(seen[0][1]).join()).not.toContain('oncekey');
    });

    test('gets no body past maxBodyBytes', async () => {
      const look = jest.fn(storeResponse);
      const post = await serveOn(host, { options: { storeResponse: look, maxBodyBytes: 3 } });
      expect([await outcomes(post, [{}, {}]), look.mock.calls[0][1].body]).toEqual([
        [201, 410],
        undefined,
      ]);
    });

    test.each([...FAULTS, ['gives nothing', () => {}], ['is async', async () => false]])(
      'that %s frees no success',
      async (_how, faulty) => {
        warnings();
        const post = await serveOn(host, { options: { storeResponse: faulty } });
        expect(await outcomes(post, [{}, {}])).toEqual([201, 'replay']);
      },
    );
  });
});

test('storeResponse sees through compression after the guard', async () => {
  const storeResponse = jest.fn(() => true);
  const guard = httpIdempotency(createIdempotencyStore(), { storeResponse });
  const post = await serve(app(guard, compression({ threshold: 0 }), (_req, res) => res.json('a')));
  expect((await post({ headers: { 'Accept-Encoding': 'gzip' } })).headers['content-encoding']).toBe(
    'gzip',
  );
  expect(String(storeResponse.mock.calls[0][1].body)).toBe('"a"');
});

test("idempotencyKey takes them too, and a throw reaches the app's own error handler", async () => {
  const guard = idempotencyKey({
    store: idempotencyKey.memoryStore(),
    skip: (req) => req.path === '/health',
    onRefusal: ({ code }) => Promise.reject(Object.assign(new Error(), { code })),
  });
  const onError = (error, _req, res, _next) => res.status(418).send(error.code);
  const post = await serve(app(express.json(), guard, (_req, res) => res.end(), onError));
  const health = { path: '/health' };
  expect(await outcomes(post, [health, health, {}, {}, OTHER])).toEqual([
    200,
    200,
    200,
    'replay',
    418,
  ]);
});
