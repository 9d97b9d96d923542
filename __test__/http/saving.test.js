'use strict';

// What the client, the server and middleware see while an answer is being saved.

const { once } = require('node:events');
const http = require('node:http');
const net = require('node:net');
const { Writable } = require('node:stream');
const compression = require('compression');
const timeout = require('connect-timeout');
const express = require('express');
const { httpIdempotency } = require('../..');
const { defer, gate, never, open, sleep, until } = require('../support');
const {
  IS_HTTP2,
  SETUPS,
  app,
  appOn,
  counter,
  decoded,
  gatedStore,
  serve,
} = require('../support/http');

const ref = { key: 'key-1' };
const LARGE = Buffer.alloc(6_000_000, 'x');

/** Serves `chain` behind a guard whose save waits for `finish`. `/ping` is not guarded. */
async function gatedRoute(before, ...chain) {
  const { store, reached, finish } = gatedStore();
  const routes = app(express.json()).use('/ping', counter());
  const post = await serve(routes.use(...before, httpIdempotency(store), ...chain));
  // Whatever the server has sent so far arrives before the answer to a later request.
  const roundTrip = () => post({ path: '/ping' });
  return { store, post, reached, finish, roundTrip };
}

describe.each([
  ['alone', () => []],
  ['behind compression', () => [compression({ threshold: 0 })]],
])('%s, the client', (_where, before) => {
  const headers = { 'Accept-Encoding': 'gzip' };

  test.each([
    ['send', (res) => res.send('paid')],
    ['a failure', (res) => res.writeHead(402).end('declined')],
    ['an empty end', (res) => res.end()],
    ['writeHead(204)', (res) => (res.writeHead(204), setImmediate(() => res.end()))],
    ['a flushed 204', (res) => (res.status(204).flushHeaders(), setImmediate(() => res.end()))],
    ['a write of the stated length', (res) => (res.set('Content-Length', 1).write('a'), res.end())],
    ['end between cork and uncork', (res) => (res.cork(), res.end('paid'), res.uncork())],
  ])('sees nothing of %s until the store is done', async (_what, respond) => {
    const seen = jest.fn();
    const route = await gatedRoute(before(), (_req, res) => respond(res.on('finish', seen)));
    const answer = route.post({ headers });
    answer.request.on('response', seen);
    await route.reached.then(route.roundTrip);
    expect(seen).not.toHaveBeenCalled();
    route.finish.open();
    await answer;
    await until(() => seen.mock.calls.length === 2);
  });

  test('does not see the end of a stream until the store is done', async () => {
    const [hasHead, ended] = [gate(), jest.fn()];
    const route = await gatedRoute(before(), (_req, res) => {
      res.type('text').flushHeaders();
      hasHead.then(() => res.end('paid'));
    });
    const answer = route.post({ headers });
    answer.then(ended);
    await once(answer.request, 'response').then(hasHead.open);
    await route.reached.then(route.roundTrip);
    expect(ended).not.toHaveBeenCalled();
    route.finish.open();
    expect((await answer).status).toBe(200);
  });
});

test('a save that outlasts connect-timeout does not time the request out', async () => {
  const handler = counter();
  const { post, reached, finish } = await gatedRoute([timeout(300)], handler);
  const answer = post();
  await reached.then(() => sleep(350)).then(finish.open);
  expect((await answer).status).toBe(201);
  expect(handler.mock.calls[0][0].timedout).toBe(false);
});

test.each([
  ['the server closes', ({ server }) => server.close(), (res) => res.end(LARGE)],
  ['the handler throws', () => {}, (res) => (res.end(LARGE), never())],
])('a large answer arrives whole if %s during the save', async (_what, act, respond) => {
  const { post, reached, finish, roundTrip } = await gatedRoute([], (_req, res) => respond(res));
  const answer = post();
  await reached.then(roundTrip);
  act(post);
  finish.open();
  expect((await answer).bytes.equals(LARGE)).toBe(true);
});

test('a client that leaves during the save gets a replay, and the response closes', async () => {
  const closed = gate();
  const route = await gatedRoute([], (_req, res) => res.on('close', closed.open).send('paid'));
  await route.reached.then(route.post().leave).then(route.roundTrip);
  route.finish.open();
  await closed;
  await until(async () => (await route.store.inspect(ref)).state === 'completed');
  expect(await route.post()).toMatchObject({ text: 'paid', isReplay: true });
});

test('on SQLite, a later middleware that answers unless res.finished does not', async () => {
  const { store } = await open('sqlite');
  const pay = (_req, res, next) => (res.status(201).send('paid'), next());
  const fallback = jest.fn((_req, res) => res.finished || res.sendStatus(404));
  const post = await serve(app(httpIdempotency(store), pay, fallback));
  expect(await post()).toMatchObject({ status: 201, text: 'paid' });
  expect(fallback).toHaveLastReturnedWith(true);
});

describe.each(SETUPS)('on %s with %s', (_framework, _speed, framework, create) => {
  const route = (before, ...chain) =>
    serve(appOn(framework, ...before, httpIdempotency(create()), ...chain));
  const wrapEnd = (prepare) => (req, res, next) => {
    const { end } = res;
    res.end = (...args) => (prepare(req, res), end.apply(res, args));
    next();
  };

  test("a header that earlier middleware sets inside end is each request's own", async () => {
    const setId = wrapEnd((req, res) => req.headers.id && res.setHeader('X-Id', req.headers.id));
    const post = await route([setId], (_req, res) =>
      res.status(201).set('Content-Disposition', 'inline; filename="é.txt"').end('a'),
    );
    expect(await post({ headers: { id: 1 } })).toMatchObject({ headers: { 'x-id': '1' } });
    const replay = await post({ headers: { id: 2 } });
    expect(replay).toMatchObject({ status: 201, isReplay: true, headers: { 'x-id': '2' } });
    expect(replay.headers['content-disposition']).toContain('é.txt');
    expect((await post()).headers['x-id']).toBeUndefined();
  });

  test('behind middleware that buffers, the head is what it was at the end', async () => {
    function buffering(req, res, next) {
      const { write, end } = res;
      let text = '';
      res.write = (chunk, callback) => {
        res.setHeader('X-Buffered-For', req.headers.id);
        text += chunk;
        callback();
        return true;
      };
      res.end = (chunk) => end.call(Object.assign(res, { write }), text + chunk);
      next();
    }
    const post = await route([buffering], (_req, res) =>
      res.write('a', () =>
        setImmediate(() => res.write('b', () => res.status(201).set('X-Sum', 3).end('c'))),
      ),
    );
    const answer = { status: 201, text: 'abc', headers: { 'x-sum': '3' } };
    expect(await post({ headers: { id: 1 } })).toMatchObject(answer);
    const replay = await post({ headers: { id: 2 } });
    expect(replay).toMatchObject({ ...answer, isReplay: true });
    expect(replay.headers['x-buffered-for']).toBeUndefined();
  });

  test('an answer to HEAD replays with its length', async () => {
    const guard = httpIdempotency(create());
    const post = await serve(express().get('/pay', guard, (_req, res) => res.send('paid')));
    const head = () => post({ method: 'HEAD', body: null });
    const answer = { status: 200, text: '', headers: { 'content-length': '4' } };
    expect([await head(), await head()]).toMatchObject([answer, { ...answer, isReplay: true }]);
  });

  test('a buffer may be reused as soon as end returns', async () => {
    const buffer = Buffer.from('paid');
    // HTTP/2 sends on a later turn, with or without the guard.
    const post = await route([], (_req, res) => (res.end(buffer), IS_HTTP2 || buffer.fill('x')));
    expect([(await post()).text, (await post()).text]).toEqual(['paid', 'paid']);
  });

  test('a write after the end gives false and an error, and changes nothing', async () => {
    const [seen, failed] = [gate(), gate()];
    const post = await route([], (_req, res) => seen.open(res.end('a').write('b', failed.open)));
    expect([(await post()).text, (await post()).text]).toEqual(['a', 'a']);
    expect([await seen, (await failed).code]).toEqual([false, 'ERR_STREAM_WRITE_AFTER_END']);
  });

  test.each([
    // HTTP/2 has sent the head by the time it looks at the chunk, so no 500 can follow there.
    ...(IS_HTTP2 ? [] : [['chunk', 500, (res) => res.end(7)]]),
    ['encoding', 500, (res) => res.end('a', 'morse')],
    ['status', 201, (res) => Object.assign(res, { statusCode: 42 }).end('a')],
    ['header', 201, (res) => res.writeHead(200, { 'X-A': undefined })],
  ])('a bad %s throws at the handler, and the retry gets %d', async (_what, status, respond) => {
    const handler = counter().mockImplementationOnce((_req, res) => respond(res));
    const post = await route([], (req, res) => void handler(req, res));
    expect([(await post()).status, (await post()).status]).toEqual([500, status]);
  });

  test('a chunk that only earlier middleware understands is not left out of a replay', async () => {
    const post = await route([compression({ threshold: 0 })], (_req, res) => {
      res.type('text').write(new Uint8Array([97]).buffer);
      res.end('b');
    });
    expect(decoded(await post({ headers: { 'Accept-Encoding': 'gzip' } }))).toBe('ab');
    expect((await post()).status).toBe(410);
  });

  test('if an earlier end throws, the error is sent and the work is not repeated', async () => {
    const post = await route([wrapEnd(jest.fn().mockImplementationOnce(never))], counter());
    expect([(await post()).status, (await post()).status]).toEqual([500, 410]);
  });
});

/** A bare HTTP/1 server whose saves wait, and both ends of a connection to it. */
async function rawConnection(respond) {
  const { store, reached, finish } = gatedStore();
  const guard = httpIdempotency(store);
  const server = http.createServer((req, res) => guard(req, res, () => respond(req, res)));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => server.close().closeAllConnections());
  const client = net.connect(server.address().port, '127.0.0.1').on('error', () => {});
  const chunks = [];
  client.on('data', (data) => chunks.push(data));
  const [socket] = await once(server, 'connection');
  const post = (key, version) =>
    client.write(`POST /${key} HTTP/${version}\r\nHost: a\r\nIdempotency-Key: ${key}\r\n\r\n`);
  return { client, socket, post, reached, finish, received: () => chunks.join('') };
}

test('pipelined HTTP/1 answers keep their order, and wait for their saves', async () => {
  const respond = jest.fn((req, res) => res.end(`<${req.url}>`));
  const { socket, post, finish, received } = await rawConnection(respond);
  for (const key of ['a', 'b']) post(key, '1.1');
  await until(() => respond.mock.calls.length === 2);
  expect([socket.bytesWritten - socket.writableLength, received()]).toEqual([0, '']);
  finish.open();
  await until(() => received().includes('</b>'));
  expect(received().match(/<.*?>/g)).toEqual(['</a>', '</b>']);
});

test('an HTTP/1.0 stream, which ends with its connection, stays open until it is saved', async () => {
  const respond = (_req, res) => res.write('paid', () => setImmediate(() => res.end()));
  const { client, socket, post, reached, finish, received } = await rawConnection(respond);
  post('a', '1.0');
  await reached.then(() => sleep(50));
  expect([socket.writableFinished, client.readableEnded]).toEqual([false, false]);
  await Promise.all([once(client, 'end'), finish.open()]);
  expect(received()).toMatch(/\r\n\r\npaid$/);
});

test('a response with no real socket, as on serverless, finishes after the save', async () => {
  const { store, reached, finish } = gatedStore();
  const req = Object.assign(new http.IncomingMessage({}), { method: 'POST', url: '/pay' });
  Object.assign(req, {
    httpVersionMajor: 1,
    httpVersionMinor: 1,
    headers: { 'idempotency-key': 'k' },
  });
  const res = new http.ServerResponse(req);
  let sent = '';
  res.assignSocket(new Writable({ write: (chunk, _encoding, done) => done(void (sent += chunk)) }));
  httpIdempotency(store)(req, res, () => Object.assign(res.end('paid'), { statusCode: 500 }));
  await reached;
  expect([sent, res.headersSent, res.finished, res.writableEnded]).toEqual(['', true, true, true]);
  await Promise.all([once(res, 'finish'), finish.open()]);
  expect(sent).toMatch(/^HTTP\/1.1 200 [^]*paid$/);
});
