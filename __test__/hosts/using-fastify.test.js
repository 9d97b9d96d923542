'use strict';

const { Readable } = require('node:stream');
const fastify = require('fastify');
const { createIdempotencyStore } = require('../..');
const { idempotency } = require('oncekey/fastify');
const { defer, gate, open, sleep, until, untilState, warnings } = require('../support');
const { SPEEDS, outcomes, send } = require('../support/http');
const { testFrom } = require('../support/versions');

const GUARDED = { config: { idempotency: true } };

async function listen(app) {
  await app.listen({ host: '127.0.0.1', port: 0 });
  defer(() => app.close());
  return (options) => send(app.server.address().port, options);
}

describe.each(SPEEDS)('with %s', (_speed, createStore) => {
  const guarded = (store = createStore()) =>
    fastify({ forceCloseConnections: true }).register(idempotency, { store, scope: false });
  const paid = async () => ({ paid: true });

  test.each([
    ['before the plugin', (app, plugin) => app.post('/pay', GUARDED, paid).register(...plugin)],
    [
      'in an earlier plugin',
      (app, plugin) =>
        app.register(async (it) => it.post('/pay', GUARDED, paid)).register(...plugin),
    ],
    [
      'in a later plugin',
      (app, plugin) =>
        app.register(...plugin).register(async (it) => it.post('/pay', GUARDED, paid)),
    ],
  ])('a route that is added %s is guarded', async (_where, build) => {
    const post = await listen(
      build(fastify(), [idempotency, { store: createStore(), scope: false }]),
    );
    expect(await outcomes(post, [{}, {}])).toEqual([200, 'replay']);
  });

  test('a route that the plugin cannot reach fails', async () => {
    const handler = jest.fn(paid);
    const app = fastify().post('/pay', GUARDED, handler);
    app.register(
      async (it) => void it.register(idempotency, { store: createStore(), scope: false }),
    );
    const { status, text } = await (await listen(app))();
    expect([status, text, handler.mock.calls]).toEqual([
      500,
      expect.stringContaining('Register it on the app'),
      [],
    ]);
  });

  test('an app that has not registered the plugin does not start', async () => {
    await expect(fastify().post('/pay', GUARDED, paid).ready()).rejects.toMatchObject({
      code: 'IDEMPOTENCY_INVALID_ARGUMENT',
      message: expect.stringContaining('POST /pay'),
    });
  });

  test("a route's options go on top, and one that does not opt in is left alone", async () => {
    const app = guarded().post('/free', paid);
    const post = await listen(
      app.post('/pay', { config: { idempotency: { header: 'X-Id' } } }, paid),
    );
    const own = { headers: { 'X-Id': '1' } };
    const free = { path: '/free' };
    expect(await outcomes(post, [{}, own, own, free, free])).toEqual([
      400,
      200,
      'replay',
      200,
      200,
    ]);
  });

  test('a route has the options of the nearest registration', async () => {
    const [outer, inner] = [createStore(), createStore()];
    const app = guarded(outer).post('/outer', GUARDED, paid);
    app.register(async (it) => {
      it.register(idempotency, { store: inner, scope: () => 'acme' }).post('/pay', GUARDED, paid);
    });
    const post = await listen(app);
    expect(await outcomes(post, [{}, {}, { path: '/outer' }])).toEqual([200, 'replay', 200]);
    const entries = [
      outer.inspect({ key: 'key-1' }),
      inner.inspect({ key: 'key-1', scope: 'acme' }),
    ];
    expect(await Promise.all(entries)).toMatchObject([
      { state: 'completed' },
      { state: 'completed' },
    ]);
  });

  test("a route's bad option is refused as it is added", async () => {
    const app = await guarded();
    expect(() => app.post('/pay', { config: { idempotency: { ttlMs: 'long' } } }, paid)).toThrow(
      '"ttlMs"',
    );
  });

  test.each([
    ['sends', (_request, reply) => void reply.code(201).send('a')],
    ['sends later', (_request, reply) => void setTimeout(() => reply.code(201).send('a'), 5)],
    ['sends in an async function', async (_request, reply) => void reply.code(201).send('a')],
    [
      'returns its reply',
      async (_request, reply) => (setTimeout(() => reply.code(201).send('a'), 5), reply),
    ],
    [
      'sends a stream in an async function',
      async (_request, reply) => void reply.code(201).send(Readable.from(['a'])),
    ],
    ['returns a Response', async () => new Response('a', { status: 201 })],
    [
      'returns a web stream',
      async (_request, reply) => (reply.code(201), new Blob(['a']).stream()),
    ],
    ['hijacks', (_request, reply) => void reply.hijack().raw.writeHead(201).end('a')],
    [
      'writes to the raw response',
      async (_request, reply) => void reply.raw.writeHead(201).end('a'),
    ],
  ])('a handler that %s is replayed', async (_how, handler) => {
    const post = await listen(guarded().post('/pay', GUARDED, handler));
    const answer = { status: 201, text: 'a' };
    expect([await post(), await post()]).toMatchObject([answer, { ...answer, isReplay: true }]);
  });

  test.each([
    ['a refusal', (_request, reply) => void setTimeout(() => reply.code(402).send({}), 5)],
    [
      'an error',
      (_request, reply) => void reply.send(Object.assign(new Error(), { statusCode: 402 })),
    ],
  ])('%s that the handler sends frees the key', async (_what, handler) => {
    expect(
      await outcomes(await listen(guarded().post('/pay', GUARDED, handler)), [{}, {}]),
    ).toEqual([402, 402]);
  });

  test('a replay is serialised once, and goes through each onSend hook once', async () => {
    const app = fastify().addHook('onSend', async (_request, _reply, payload) => `[${payload}]`);
    app.register(idempotency, { store: createStore(), scope: false });
    app.addHook('preSerialization', async (_request, _reply, data) => ({ data, hidden: 1 }));
    const schema = {
      response: { 200: { type: 'object', properties: { data: { type: 'array' } } } },
    };
    const post = await listen(app.post('/pay', { ...GUARDED, schema }, async () => [1]));
    expect([(await post()).text, (await post()).text]).toEqual([
      '[{"data":[1]}]',
      '[{"data":[1]}]',
    ]);
  });

  test('an onSend hook that fails has its error kept', async () => {
    const failures = [new Error('The hook failed')];
    const onSend = async () => (failures.length > 0 ? Promise.reject(failures.pop()) : undefined);
    const post = await listen(guarded().post('/pay', { ...GUARDED, onSend }, paid));
    const failed = { status: 500, text: expect.stringContaining('The hook failed') };
    expect([await post(), await post()]).toMatchObject([failed, { ...failed, isReplay: true }]);
  });

  test.each([
    ['a bad header', async (_request, reply) => (reply.header('X-Name', '請求'), 'a')],
    ['a payload of the wrong type', async (_request, reply) => (reply.type('text/plain'), {})],
  ])('%s gives 500, and does not run again', async (_what, handler) => {
    const post = await listen(guarded().post('/pay', GUARDED, handler));
    expect(await outcomes(post, [{}, {}])).toEqual([500, 410]);
  });

  test("a hook's bad header gives 500 on a replay", async () => {
    const onRequest = async ({ headers }, reply) =>
      void (headers.bad && reply.header('X-Name', '請求'));
    const config = { idempotency: { scope: async () => '' } };
    const post = await listen(guarded().post('/pay', { config, onRequest }, paid));
    await post();
    expect((await post({ headers: { bad: '1' } })).status).toBe(500);
  });

  test('what a handler does to a reply after sending it has no effect', async () => {
    const handler = (_request, reply) => {
      reply.code(402).send('a');
      reply.code(201).type('text/csv').header('X-Late', '1').send('b');
    };
    const { status, text, headers } = await (
      await listen(guarded().post('/pay', GUARDED, handler))
    )();
    expect([status, text, headers['content-type'], headers['x-late']]).toEqual([
      402,
      'a',
      'text/plain; charset=utf-8',
      undefined,
    ]);
  });

  test('a locked stream gives 500, and does not run again', async () => {
    const [store, stream] = [createStore(), new Blob(['a']).stream()];
    stream.getReader();
    const post = await listen(guarded(store).post('/pay', GUARDED, async () => stream));
    expect((await post()).status).toBe(500);
    await until(async () => (await post()).status === 410);
  });

  test("a hook's refusal stands while an onSend hook is at work on it", async () => {
    const preHandler = async ({ headers }, reply) =>
      void (headers.stranger && reply.code(401).send({}));
    const onSend = () => sleep(20);
    const handler = jest.fn(paid);
    const post = await listen(guarded().post('/pay', { ...GUARDED, preHandler, onSend }, handler));
    const stranger = { headers: { stranger: '1' } };
    const answers = await outcomes(post, [stranger, {}, stranger, { ...stranger, key: null }]);
    expect([answers, handler.mock.calls.length]).toEqual([[401, 200, 401, 401], 1]);
  });

  test.each([
    ['returns its result', (reply) => (reply.code(201), { id: 1 }), { text: '{"id":1}' }],
    ['sends it', (reply) => reply.code(201).send({ id: 1 }), { status: 201, isReplay: true }],
    ['looks first', (reply) => (reply.sent ? reply : { id: 1 }), { status: 410 }],
  ])(
    'a handler that a timer of its own overtakes, and that %s, runs once',
    async (_, end, retry) => {
      const finish = gate();
      const handler = jest.fn((_request, reply) => {
        setTimeout(() => reply.sent || reply.code(504).send('late'), 20);
        return finish.then(() => end(reply));
      });
      const post = await listen(guarded().post('/pay', GUARDED, handler));
      expect([(await post()).text, (await post()).code]).toEqual(['late', 'IN_FLIGHT']);
      finish.open();
      await until(async () => (await post()).code !== 'IN_FLIGHT');
      expect([await post(), handler.mock.calls.length]).toMatchObject([retry, 1]);
    },
  );

  test.each([
    ['at once', (reply) => void reply.code(503).send({})],
    ['and returns the reply', (reply) => sleep(5).then(() => reply.code(503).send({}))],
    ['and goes on', (reply) => sleep(5).then(() => (reply.code(503).send({}), sleep(30)))],
  ])('one that sends its own 503 %s frees the key', async (_how, first) => {
    const handler = jest.fn(paid).mockImplementationOnce((_request, reply) => first(reply));
    const post = await listen(guarded().post('/pay', GUARDED, handler));
    expect((await post()).status).toBe(503);
    await until(async () => (await post()).status === 200);
  });

  testFrom('fastify', '5.8')('handlerTimeout abandons the key', async () => {
    const [store, finish] = [createStore({ inFlightTtlMs: 200 }), gate()];
    const handler = jest.fn(() => finish.then(() => Promise.reject(new Error('declined'))));
    const post = await listen(
      guarded(store).post('/pay', { ...GUARDED, handlerTimeout: 50 }, handler),
    );
    // Fastify stops that timer once it has read a body.
    expect((await post({ body: null })).status).toBe(503);
    await until(() => handler.mock.calls.length > 0);
    await sleep(10).then(finish.open);
    await untilState(store, { key: 'key-1' }, 'abandoned');
  });

  // Before that, it sent no header that announces the body.
  testFrom('light-my-request', '6.6')(
    'inject() with a FormData reaches request.file()',
    async () => {
      const app = guarded().register(require('@fastify/multipart'));
      app.post('/pay', GUARDED, async (request) => String(await (await request.file()).toBuffer()));
      async function inject(text) {
        const payload = new FormData();
        payload.append('file', new Blob([text]), 'a.txt');
        const headers = { 'idempotency-key': 'k' };
        const { statusCode, body } = await app.inject({
          method: 'POST',
          url: '/pay',
          headers,
          payload,
        });
        return statusCode === 200 ? body : statusCode;
      }
      expect([await inject('a'), await inject('a'), await inject('b')]).toEqual(['a', 'a', 422]);
    },
  );

  test('inject() is guarded too', async () => {
    const app = guarded().post('/pay', GUARDED, paid);
    const inject = (payload) =>
      app.inject({ method: 'POST', url: '/pay', headers: { 'idempotency-key': 'k' }, payload });
    const answers = [await inject({ a: 1 }), await inject({ a: 1 }), await inject({ a: 2 })];
    expect(answers.map((it) => it.headers['idempotency-replayed'] ?? it.statusCode)).toEqual([
      200,
      'true',
      422,
    ]);
  });
});

test.each([
  ['2xx', 200],
  [201, 201],
])('saveIn applies the schema for %s, so a replay shows no hidden field', async (name, status) => {
  const [{ store, client: db }, codes] = [await open('better-sqlite3'), warnings()];
  const schema = {
    response: { [name]: { type: 'object', properties: { id: { type: 'number' } } } },
  };
  const app = fastify().register(idempotency, { store, scope: false });
  app.post('/pay', { ...GUARDED, schema }, async (request, reply) => {
    reply.code(status);
    return db.transaction(() => request.idempotency.saveInSync(db, { id: 1, hidden: 2 }))();
  });
  const [post, answer] = [await listen(app), { status, text: '{"id":1}' }];
  expect([await post(), await post(), codes()]).toMatchObject([answer, answer, []]);
});

test('it works on HTTP/2', async () => {
  const app = fastify({ http2: true }).register(idempotency, {
    store: createIdempotencyStore(),
    scope: false,
  });
  let runs = 0;
  const url = await app
    .post('/pay', GUARDED, async () => ({ run: ++runs }))
    .listen({ host: '127.0.0.1', port: 0 });
  const session = require('node:http2').connect(url);
  defer(() => (session.destroy(), app.close()));
  const head = {
    ':method': 'POST',
    ':path': '/pay',
    'idempotency-key': 'k',
    'content-type': 'application/json',
  };
  const post = async () => String(await session.request(head).end('{}').toArray());
  expect([await post(), await post()]).toEqual(['{"run":1}', '{"run":1}']);
});
