'use strict';

const { createIdempotencyStore } = require('../..');
const { HOSTS, hostOf, startHost } = require('./hosts');
const { defer } = require('.');
const { SPEEDS, send } = require('./http');

/**
 * Starts the app of `support/hosts` on a host, and gives a function that sends requests there. It
 * has the `store`, and `handle`, a mock that by default answers with the number of its runs.
 */
async function serveOn(host, { store = createIdempotencyStore(), ...app } = {}) {
  const handle = jest.fn(app.handle ?? (() => ({ json: { run: handle.mock.calls.length } })));
  const { port, close } = await startHost(host, { ...app, store, handle });
  defer(close);
  const runs = () => handle.mock.calls.length;
  return Object.assign((options) => send(port, options), { port, store, handle, runs });
}

/** Every host with every speed of store: both names, then `createStore`. */
const HOST_SETUPS = HOSTS.flatMap((host) => SPEEDS.map((speed) => [host, ...speed]));

/** The request of an upload. */
const upload = (content, boundary = 'first') => ({
  path: '/files/new',
  headers: { 'Content-Type': `multipart/form-data; boundary=${boundary}` },
  body:
    `--${boundary}\r\nContent-Disposition: form-data; name="file"; filename="a.txt"\r\n` +
    `Content-Type: text/plain\r\n\r\n${content}\r\n--${boundary}--\r\n`,
});

module.exports = { HOSTS, HOST_SETUPS, hostOf, serveOn, upload };
