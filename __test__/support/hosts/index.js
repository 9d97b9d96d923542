'use strict';

// One app, written the way each framework's users would write it, for the tests and the benchmark.
//
// It answers every method on `/:name` by calling `handle({ body, context })`, which gives
// `{ status, headers }` and one of `json`, `text`, `bytes` and `stream`. `/files/new` takes an upload,
// and its `body` is `{ file }`. With no `store` the routes are not guarded, and oncekey is not loaded.
// `POST /open/pay` is never guarded. `library` is the directory of another copy of the package to use.
//
// `hasPlugins` adds the framework's usual CORS, compression and request id, a login by bearer token,
// and validation that makes a number of `amount` and drops other fields. `timeoutMs` adds a timeout.

const { once } = require('node:events');
const { HOST } = require('../servers');

const MODULES = {
  Express: () => require('./express'),
  Fastify: () => require('./fastify'),
  'Nest on Express': () => require('./nest').onExpress,
  'Nest on Fastify': () => require('./nest').onFastify,
  Hono: () => require('./hono'),
  Koa: () => require('./koa'),
  fetch: () => require('./fetch'),
};

const HOSTS = Object.keys(MODULES);

/** Has `createServer(app)`, and `headerOf` and `bodyOf` for what a `scope` function is given. */
const hostOf = (name) => MODULES[name]();

/** Gives the `port`, and `close`. */
async function startHost(name, app) {
  const server = await hostOf(name).createServer({
    ...app,
    options: { scope: false, ...app.options },
  });
  await once(server.listen(0, HOST), 'listening');
  const close = () => (server.close(), server.closeAllConnections());
  return { port: server.address().port, close };
}

module.exports = { HOSTS, hostOf, startHost };
