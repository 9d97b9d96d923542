'use strict';

// Hono and `withIdempotency`, mostly called as Bun or a test calls them: with no Node server between.

const { once } = require('node:events');
const { Readable } = require('node:stream');
const zlib = require('node:zlib');
const { getRequestListener } = require('@hono/node-server');
const { RESPONSE_ALREADY_SENT } = require('@hono/node-server/utils/response');
const { createSchema, createYoga } = require('graphql-yoga');
const { Hono } = require('hono');
const { bodyLimit } = require('hono/body-limit');
const { every } = require('hono/combine');
const { stream } = require('hono/streaming');
const { timeout } = require('hono/timeout');
const { createIdempotencyStore } = require('oncekey');
const { withIdempotency } = require('oncekey/fetch');
const { idempotency } = require('oncekey/hono');
const { gate, sleep, until, untilState } = require('../support');
const { SPEEDS, serve } = require('../support/http');

const SHARED = { scope: false };

const requestOf = (body = '{"amount":1}') =>
  new Request('http://shop.example/pay', {
    method: 'POST',
    headers: { 'Idempotency-Key': 'key-1', 'Content-Type': 'application/json' },
    body,
  });

async function shown(handler, body) {
  const response = await handler(requestOf(body));
  return [response.status, await response.text(), response.headers.has('Idempotency-Replayed')];
}

describe.each(SPEEDS)('with %s', (_speed, createStore) => {
  describe.each([
    ['withIdempotency', (store, pay) => withIdempotency(store, pay, SHARED)],
    [
      'Hono',
      (store, pay) =>
        new Hono().post('/pay', idempotency(store, SHARED), (c) => pay(c.req.raw)).fetch,
    ],
  ])('when a client leaves a stream on %s', (_host, guarded) => {
    test.each([
      [
        'stops at the signal gives 410',
        (request) => request.signal.aborted,
        [410, expect.any(String), false],
      ],
      ['writes on is stored', () => false, [200, 'abc', true]],
    ])('one that %s', async (_what, stops, expected) => {
      const [store, client] = [createStore(), new AbortController()];
      async function write(request, output) {
        for (const part of 'abc') {
          if (stops(request)) break;
          await sleep(20);
          output.enqueue(Buffer.from(part));
        }
        output.close();
      }
      const handler = guarded(
        store,
        (request) =>
          new Response(new ReadableStream({ start: (output) => write(request, output) })),
      );
      const first = new Request(requestOf(), { signal: client.signal });
      await handler(first);
      client.abort();
      await until(async () => (await shown(handler))[0] !== 409);
      expect([first.signal.aborted, await shown(handler)]).toEqual([true, expected]);
    });
  });

  describe('withIdempotency', () => {
    test.each([
      ['rows', 410, (text) => new Response(new Blob([text]).stream())],
      ['JSON', 200, (text) => Response.json(text)],
    ])(
      'if the handler saw its client leave, and then gave %s, the retry gets %d',
      async (_what, status, make) => {
        const client = new AbortController();
        const handle = (request) => (client.abort(), make(request.signal.aborted ? 'half' : 'all'));
        const handler = withIdempotency(createStore(), handle, SHARED);
        await handler(new Request(requestOf(), { signal: client.signal }));
        await until(async () => (await shown(handler))[0] !== 409);
        expect((await shown(handler))[0]).toBe(status);
      },
    );

    test('passes on `this` and the other arguments', async () => {
      const handler = jest.fn(() => new Response());
      const [self, request] = [{}, requestOf()];
      await withIdempotency(createStore(), handler, SHARED).call(self, request, 1, 2);
      expect([handler.mock.contexts, handler.mock.calls]).toEqual([[self], [[request, 1, 2]]]);
    });

    test('replays a response whose headers cannot be changed', async () => {
      const options = { ...SHARED, storeResponse: () => true };
      const handler = withIdempotency(
        createStore(),
        () => Response.redirect('http://shop.example/done', 303),
        options,
      );
      await handler(requestOf());
      const { status, headers } = await handler(requestOf());
      expect([status, headers.get('Location')]).toEqual([303, 'http://shop.example/done']);
    });

    test('replays a proxied response as the bytes that fetch decoded', async () => {
      const { port } = await serve((_req, res) =>
        res.setHeader('Content-Encoding', 'gzip').end(zlib.gzipSync('paid')),
      );
      const handler = withIdempotency(
        createStore(),
        () => fetch(`http://127.0.0.1:${port}`),
        SHARED,
      );
      expect(await shown(handler)).toEqual([200, 'paid', false]);
      const retry = await handler(requestOf());
      expect([await retry.text(), retry.headers.get('Content-Encoding')]).toEqual(['paid', null]);
    });

    test('stores a stream that nobody reads', async () => {
      const [store, finish] = [createStore(), gate()];
      const start = async (output) => (output.enqueue(await finish), output.close());
      const handler = withIdempotency(
        store,
        () => new Response(new ReadableStream({ start })),
        SHARED,
      );
      await handler(requestOf());
      finish.open(Buffer.from('paid'));
      await untilState(store, { key: 'key-1' }, 'completed');
      expect(await shown(handler)).toEqual([200, 'paid', true]);
    });

    test('does not run again a handler that returned no response', async () => {
      const handler = withIdempotency(createStore(), () => {}, SHARED);
      expect([await handler(requestOf()), (await handler(requestOf())).status]).toEqual([
        undefined,
        410,
      ]);
    });

    test('guards each call that is made with the same request', async () => {
      const pay = jest.fn(() => new Response('paid')).mockRejectedValueOnce(new Error('Deadlock'));
      const [handler, request] = [withIdempotency(createStore(), pay, SHARED), requestOf()];
      await handler(request).catch(() => handler(request));
      expect([await shown(handler), pay.mock.calls.length]).toEqual([[200, 'paid', true], 2]);
    });

    test('refuses a body that was read before it', async () => {
      const request = requestOf();
      await request.text();
      const response = await withIdempotency(createStore(), () => new Response(), SHARED)(request);
      expect((await response.json()).code).toBe('IDEMPOTENCY_BODY_UNAVAILABLE');
    });
  });

  describe('Hono', () => {
    const appOf = (...chain) => new Hono().post('/pay', ...chain).fetch;
    const guard = (store = createStore()) => idempotency(store, SHARED);
    const echo = async (c) => c.json(await c.req.json());

    test.each(['json', 'text', 'arrayBuffer', 'blob'])(
      'compares a body that middleware read as %s',
      async (how) => {
        const app = appOf(async (c, next) => (await c.req[how](), next()), guard(), echo);
        expect(await shown(app)).toEqual([200, '{"amount":1}', false]);
        expect([(await shown(app, '{ "amount": 1 }'))[2], (await shown(app, '{}'))[0]]).toEqual([
          true,
          422,
        ]);
      },
    );

    test('leaves the handler the bytes as they were sent, and their text', async () => {
      const show = async (c) =>
        c.json([(await c.req.arrayBuffer()).byteLength, await c.req.json(), await c.req.text()]);
      const [, text] = await shown(appOf(guard(), show), '\uFEFF"é"');
      expect(JSON.parse(text)).toEqual([7, 'é', '"é"']);
    });

    test('lets later middleware replace the request', async () => {
      const swap = (c, next) => ((c.req.raw = requestOf('"swapped"')), next());
      expect((await shown(appOf(guard(), swap, echo)))[1]).toBe('"swapped"');
    });

    test('leaves the raw request for the handler to read', async () => {
      const app = appOf(guard(), async (c) => c.text(await c.req.raw.text()));
      expect(await shown(app)).toEqual([200, '{"amount":1}', false]);
    });

    test('replays stream()', async () => {
      const app = appOf(guard(), (c) =>
        stream(c, async (output) => {
          for (const part of ['a', 'b']) await output.sleep(5).then(() => output.write(part));
        }),
      );
      expect([await shown(app), await shown(app)]).toEqual([
        [200, 'ab', false],
        [200, 'ab', true],
      ]);
    });

    test('holds the key under a timeout that is combined with the guard', async () => {
      const app = appOf(every(guard(), timeout(10)), gate);
      expect([(await shown(app))[0], (await shown(app))[0]]).toEqual([504, 409]);
    });

    test("never stores a timeout's answer that is on its way when the handler ends", async () => {
      const timedOut = gate();
      const log = (_c, next) => next().then(() => (timedOut.open(), sleep(60)));
      const app = appOf(log, timeout(500), guard(), (c) => timedOut.then(() => c.json({})));
      expect([(await shown(app))[0], (await shown(app))[0]]).toEqual([504, 410]);
    });

    test("frees the key of a throw that a sub-app's error handler answers with 200", async () => {
      const pay = jest.fn(() => Promise.reject(new Error('declined')));
      const inner = new Hono().onError((_error, c) => c.json({})).post('/pay', pay);
      const { fetch } = new Hono().use(guard()).route('/', inner);
      expect([await shown(fetch), await shown(fetch)]).toEqual(Array(2).fill([200, '{}', false]));
    });

    test('abandons the key if a timeout inside the guard answers', async () => {
      const store = createStore({ inFlightTtlMs: 100 });
      expect((await shown(appOf(guard(store), timeout(10), gate)))[0]).toBe(504);
      await untilState(store, { key: 'key-1' }, 'abandoned');
    });
  });
});

// Last, since this server replaces the global `Request` and `Response`.
describe.each(SPEEDS)('Hono on Node, with %s', (_speed, createStore) => {
  const listen = (...chain) =>
    serve(
      getRequestListener(
        new Hono().post('/pay', idempotency(createStore(), SHARED), ...chain).fetch,
      ),
    );

  test.each([
    ['a body', (c) => c.json({})],
    ['no body', (c) => c.body(null, 204)],
  ])('keeps a header that is added to a response with %s', async (_what, handler) => {
    const post = await listen(
      (c, next) => next().then(() => c.res.headers.set('X-Inner', '1')),
      handler,
    );
    const headers = { 'x-inner': '1' };
    expect([await post(), await post()]).toMatchObject([{ headers }, { headers, isReplay: true }]);
  });

  test("an answer that is written to Node's response gives retries 410", async () => {
    const post = await listen((c) => {
      setTimeout(() => c.env.outgoing.end('paid'), 50);
      return RESPONSE_ALREADY_SENT;
    });
    expect([(await post()).text, (await post()).status]).toEqual(['paid', 410]);
  });
});

test.each(['application/json', 'text/event-stream'])(
  'Yoga, which has Fetch classes of its own, answers %s through withIdempotency',
  async (accept) => {
    const pay = jest.fn(() => 42);
    const typeDefs = 'type Query { a: Int } type Mutation { pay: Int }';
    const yoga = createYoga({
      schema: createSchema({ typeDefs, resolvers: { Mutation: { pay } } }),
    });
    const handler = withIdempotency(createIdempotencyStore(), (it) => yoga.fetch(it), SHARED);
    const post = await serve(getRequestListener(handler));
    const request = { path: '/graphql', headers: { accept }, json: { query: 'mutation { pay }' } };
    const answer = { status: 200, text: expect.stringContaining('{"pay":42}') };
    expect([await post(request), await post(request), pay.mock.calls.length]).toMatchObject([
      answer,
      { ...answer, isReplay: true },
      1,
    ]);
  },
);

test('a Node stream that is given up on raises no uncaught error from Readable.toWeb', async () => {
  const source = Readable.from(
    (function* () {
      for (;;) yield Buffer.alloc(20_000);
    })(),
  );
  const options = { ...SHARED, maxBodyBytes: 500_000 };
  const guarded = withIdempotency(
    createIdempotencyStore(),
    () => new Response(Readable.toWeb(source)),
    options,
  );
  await (await guarded(requestOf())).body.cancel();
  await until(() => source.closed);
  expect((await guarded(requestOf())).status).toBe(410);
});

test('a client that leaves before middleware replaces its request starts no handler', async () => {
  const [arrived, passed] = [gate(), gate()];
  const handler = jest.fn(async (c) => c.json(await c.req.json(), 201));
  async function outlastClient(c, next) {
    if (c.req.header('X-Leaves'))
      await Promise.all([arrived.open(), once(c.env.outgoing, 'close')]);
    await next().finally(passed.open);
  }
  const guard = idempotency(createIdempotencyStore(), SHARED);
  const app = new Hono().post('/pay', outlastClient, bodyLimit({ maxSize: 100 }), guard, handler);
  const post = await serve(getRequestListener(app.fetch, { overrideGlobalObjects: true }));
  const first = post({ body: '{"amount', isOpen: true, headers: { 'X-Leaves': 'yes' } });
  await arrived.then(first.leave).then(() => passed);
  expect(handler).not.toHaveBeenCalled();
  expect(await post()).toMatchObject({ status: 201, text: '{"amount":1}' });
});
