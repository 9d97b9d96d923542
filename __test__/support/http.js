'use strict';

const { once } = require('node:events');
const http = require('node:http');
const express = require('express');
const { MemoryAdapter, createIdempotencyStore } = require('../..');
const { defer, sleep } = require('.');

const EXPRESSES = [
  ['Express 4', require('express4')],
  ['Express 5', express],
];

const appOn = (framework, ...chain) =>
  framework()
    .set('env', 'test')
    .use(...chain);
const app = (...chain) => appOn(express, ...chain);

/**
 * Sends one request. The promise has `leave()`, which drops the connection, and `request`.
 * `json` or `body` is what is sent; `body: null` sends none, and `isOpen` leaves it unfinished.
 */
function send(port, options = {}) {
  const { key = 'key-1', method = 'POST', path = '/pay', json = { amount: 1 } } = options;
  const { body = JSON.stringify(json), agent = false } = options;
  const headers = {
    ...(key !== null && { 'Idempotency-Key': key }),
    ...(body !== null && { 'Content-Type': 'application/json' }),
    ...(body !== null && !options.isOpen && { 'Content-Length': Buffer.byteLength(body) }),
    ...options.headers,
  };
  const request = http.request({ host: '127.0.0.1', port, method, path, headers, agent });
  request.on('error', () => {});
  if (options.isOpen) request.write(body);
  else request.end(body ?? undefined);
  const answer = once(request, 'response').then(async ([response]) => {
    const bytes = Buffer.concat(await response.toArray());
    const { statusCode: status, headers } = response;
    const text = bytes.toString();
    const problem =
      headers['content-type'] === 'application/problem+json' && JSON.parse(text || '{}');
    const code = problem.code?.replace('IDEMPOTENCY_', '');
    const isReplay = headers['idempotency-replayed'] === 'true';
    return { status, headers, bytes, text, problem, code, isReplay };
  });
  const leave = () => {
    answer.catch(() => {});
    request.destroy();
  };
  return Object.assign(answer, { request, leave });
}

/** Listens on loopback, and gives a function that sends requests there. */
async function serve(listener) {
  const server = http.createServer(listener).listen(0, '127.0.0.1');
  await once(server, 'listening');
  defer(() => server.close().closeAllConnections());
  const { port } = server.address();
  return Object.assign((options) => send(port, options), { port });
}

/** A handler that answers 201 with the number of its runs. */
function counter() {
  const handler = jest.fn((_req, res) => {
    res.statusCode = 201;
    res.end(`run ${handler.mock.calls.length}`);
  });
  return handler;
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

module.exports = { EXPRESSES, SPEEDS, app, appOn, counter, send, serve };
