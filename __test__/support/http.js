'use strict';

const { once } = require('node:events');
const http = require('node:http');
const http2 = require('node:http2');
const { finished } = require('node:stream/promises');
const zlib = require('node:zlib');
const express = require('express');
const { MemoryAdapter, createIdempotencyStore } = require('../..');
const { defer, gate, sleep } = require('.');

const EXPRESSES = [
  ['Express 4', require('express4')],
  ['Express 5', express],
];

/**
 * Whether `serve` and `send` speak HTTP/2. `http/http2.test.js` sets it, and runs the other files of
 * its folder again. For one file: `TEST_HTTP_VERSION=2 npx jest <file>`.
 */
const IS_HTTP2 = process.env.TEST_HTTP_VERSION === '2';

// Express gives each request and response its own prototypes, which extend Node's HTTP/1 classes.
// They work as well on top of the HTTP/2 ones. Jest loads Express anew for each test file.
if (IS_HTTP2) {
  for (const [, { request, response }] of EXPRESSES) {
    Object.setPrototypeOf(request, http2.Http2ServerRequest.prototype);
    Object.setPrototypeOf(response, http2.Http2ServerResponse.prototype);
  }
}

const appOn = (framework, ...chain) =>
  framework()
    .set('env', 'test')
    .use(...chain);
const app = (...chain) => appOn(express, ...chain);

/** Opens an HTTP/1.1 request. `response` gives the head, and the stream that has the body. */
function requestOnHttp1(port, { method, path, headers, agent = false }) {
  const request = http.request({ host: '127.0.0.1', port, method, path, headers, agent });
  const response = once(request, 'response').then(([body]) => {
    return { status: body.statusCode, headers: body.headers, body };
  });
  return { request, response, cancel: () => request.destroy() };
}

/** The same on HTTP/2, with a connection of its own. To cancel is to reset the stream. */
function requestOnHttp2(port, { method, path, headers }) {
  const session = http2.connect(`http://127.0.0.1:${port}`).on('error', () => {});
  const canceller = new AbortController();
  const request = session.request(
    { ':method': method, ':path': path, ...headers },
    { endStream: false, signal: canceller.signal },
  );
  const response = new Promise((resolve, reject) => {
    request.on('response', (all) => {
      const fields = Object.entries(all).filter(([name]) => name !== ':status');
      resolve({ status: all[':status'], headers: Object.fromEntries(fields), body: request });
    });
    request.on('close', () => {
      session.close();
      reject(new Error(`The stream was reset with code ${request.rstCode}`));
    });
  });
  return { request, response, cancel: () => canceller.abort() };
}

/**
 * Sends one request. The promise has `leave()`, which gives it up, and `request`, a writable
 * stream that emits `response`. `json` or `body` is what is sent; `body: null` sends none, and
 * `isOpen` leaves it unfinished.
 */
function send(port, options = {}) {
  const { key = 'key-1', method = 'POST', path = '/pay', json = { amount: 1 } } = options;
  const { body = JSON.stringify(json), agent } = options;
  const headers = {
    ...(key !== null && { 'Idempotency-Key': key }),
    ...(body !== null && { 'Content-Type': 'application/json' }),
    ...(body !== null && !options.isOpen && { 'Content-Length': Buffer.byteLength(body) }),
    ...options.headers,
  };
  const open = IS_HTTP2 ? requestOnHttp2 : requestOnHttp1;
  const { request, response, cancel } = open(port, { method, path, headers, agent });
  request.on('error', () => {});
  if (options.isOpen) request.write(body);
  else request.end(body ?? undefined);
  const answer = response.then(async ({ status, headers, body }) => {
    const chunks = [];
    await finished(
      body.on('data', (chunk) => chunks.push(chunk)),
      { writable: false },
    );
    const bytes = Buffer.concat(chunks);
    const text = bytes.toString();
    const problem =
      headers['content-type'] === 'application/problem+json' && JSON.parse(text || '{}');
    const code = problem.code?.replace('IDEMPOTENCY_', '');
    const isReplay = headers['idempotency-replayed'] === 'true';
    return { status, headers, bytes, text, problem, code, isReplay };
  });
  const leave = () => {
    answer.catch(() => {});
    cancel();
  };
  return Object.assign(answer, { request, leave });
}

/** Listens on loopback, and gives a function that sends requests there, with `port` and `server`. */
async function serve(listener) {
  const server = (IS_HTTP2 ? http2 : http).createServer(listener).listen(0, '127.0.0.1');
  const sockets = new Set();
  server.on('connection', (socket) => sockets.add(socket));
  await once(server, 'listening');
  defer(() => {
    server.close();
    for (const socket of sockets) socket.destroy();
  });
  const { port } = server.address();
  return Object.assign((options) => send(port, options), { port, server });
}

/** A handler that answers 201 with the number of its runs. */
function counter() {
  const handler = jest.fn((_req, res) => {
    res.statusCode = 201;
    res.end(`run ${handler.mock.calls.length}`);
  });
  return handler;
}

/** Middleware that takes the header X-User for a login. */
const signIn = (req, _res, next) => next(void (req.user = { id: req.get('X-User') }));

/** What each request gets, when all have one key. */
async function outcomes(post, requests, key) {
  const seen = [];
  for (const request of requests) {
    const { isReplay, status } = await post({ key, ...request });
    seen.push(isReplay ? 'replay' : status);
  }
  return seen;
}

/** A store whose saves and releases take time, so that responses are held. */
class SlowAdapter extends MemoryAdapter {
  complete = (...args) => sleep(20).then(() => super.complete(...args));
  release = (...args) => sleep(20).then(() => super.release(...args));
}

const SPEEDS = [
  ['an instant store', (options) => createIdempotencyStore(options)],
  ['a slow store', (options) => createIdempotencyStore({ adapter: new SlowAdapter(), ...options })],
];

/** Every Express with every speed of store: both names, then `express` and `createStore`. */
const SETUPS = EXPRESSES.flatMap(([name, framework]) =>
  SPEEDS.map(([speed, create]) => [name, speed, framework, create]),
);

/** A store whose saves and releases open `reached`, and then wait until `finish` is opened. */
function gatedStore() {
  const [reached, finish] = [gate(), gate()];
  class GatedAdapter extends MemoryAdapter {
    complete = (...args) => (reached.open(), finish.then(() => super.complete(...args)));
    release = (...args) => (reached.open(), finish.then(() => super.release(...args)));
  }
  return { store: createIdempotencyStore({ adapter: new GatedAdapter() }), reached, finish };
}

/** The text of an answer, uncompressed. */
function decoded({ bytes, headers }) {
  const decoders = { gzip: zlib.gunzipSync, br: zlib.brotliDecompressSync };
  return String(decoders[headers['content-encoding']]?.(bytes) ?? bytes);
}

module.exports = {
  EXPRESSES,
  IS_HTTP2,
  SETUPS,
  SPEEDS,
  app,
  appOn,
  counter,
  decoded,
  gatedStore,
  outcomes,
  send,
  serve,
  signIn,
};
