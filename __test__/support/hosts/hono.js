'use strict';

const { Readable } = require('node:stream');
const { createAdaptorServer } = require('@hono/node-server');
const { Hono } = require('hono');
const { bearerAuth } = require('hono/bearer-auth');
const { compress } = require('hono/compress');
const { cors } = require('hono/cors');
const { requestId } = require('hono/request-id');
const { timeout } = require('hono/timeout');
const { validator } = require('hono/validator');
const { TOKEN, entryOf, validated } = require('./common');

function responseOf(c, { status = 201, headers, json, text, bytes, stream }) {
  if (json !== undefined) return c.json(json, status, headers);
  if (text !== undefined) return c.text(text, status, headers);
  return c.body(stream ? Readable.toWeb(stream) : (bytes ?? null), status, headers);
}

const fileOf = async (c) => ({ file: await (await c.req.parseBody()).file.text() });
const jsonOf = (c) => c.req.valid('json') ?? c.req.json().catch(() => undefined);

function createServer({ store, options, handle, hasPlugins, timeoutMs, library }) {
  const app = new Hono().onError((error, c) => error.getResponse?.() ?? c.text('failed', 500));
  if (timeoutMs) app.use(timeout(timeoutMs));
  if (hasPlugins) {
    app.use(cors({ origin: (it) => it }), compress(), requestId(), bearerAuth({ token: TOKEN }));
    app.use(validator('json', (body, c) => validated(body) ?? c.text('invalid', 400)));
  }
  const guard = store ? [entryOf('./hono', library).idempotency(store, options)] : [];
  const route = (bodyOf) => async (c) =>
    responseOf(c, await handle({ body: await bodyOf(c), context: c.get('idempotency') }));
  app.post('/files/new', ...guard, route(fileOf));
  app.post('/open/pay', route(jsonOf));
  app.all('/:name', ...guard, route(jsonOf));
  return createAdaptorServer({ fetch: app.fetch });
}

module.exports = {
  createServer,
  headerOf: (c, name) => c.req.header(name),
  bodyOf: (c) => c.req.json(),
};
