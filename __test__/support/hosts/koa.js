'use strict';

const { randomUUID } = require('node:crypto');
const http = require('node:http');
const { promisify } = require('node:util');
const { bodyParser } = require('@koa/bodyparser');
const cors = require('@koa/cors');
const { Router } = require('@koa/router');
const Koa = require('koa');
const compress = require('koa-compress');
const multer = require('multer');
const { endsWithin, entryOf, isLoggedIn, validated } = require('./common');

const PLUGINS = [
  cors({ origin: (ctx) => ctx.get('Origin') }),
  compress(),
  (ctx, next) => (ctx.set('X-Request-Id', randomUUID()), next()),
  (ctx, next) => (isLoggedIn(ctx.get('Authorization')) ? next() : ctx.throw(401)),
];

function validate(ctx, next) {
  ctx.request.body = validated(ctx.request.body);
  return ctx.request.body ? next() : ctx.throw(400);
}

async function fileOf({ req, res }) {
  await promisify(multer().single('file'))(req, res);
  return { file: String(req.file.buffer) };
}

function createServer({ store, options, handle, hasPlugins, timeoutMs, library }) {
  const app = Object.assign(new Koa(), { silent: true });
  if (timeoutMs)
    app.use(async (ctx, next) => (await endsWithin(timeoutMs, next())) || ctx.throw(503));
  if (hasPlugins) for (const plugin of PLUGINS) app.use(plugin);
  app.use(bodyParser());
  if (hasPlugins) app.use(validate);
  const route = (bodyOf) => async (ctx) => {
    const answer = await handle({ body: await bodyOf(ctx), context: ctx.state.idempotency });
    const { status = 201, headers = {}, json, text, bytes, stream } = answer;
    ctx.body = json ?? text ?? bytes ?? stream ?? null;
    ctx.status = status;
    ctx.set(headers);
  };
  const open = route((ctx) => ctx.request.body);
  app.use((ctx, next) => (ctx.path === '/open/pay' ? open(ctx) : next()));
  if (store) app.use(entryOf('./koa', library).idempotency(store, options));
  const router = new Router().post('/files/new', route(fileOf));
  router.all(
    '/:name',
    route((ctx) => ctx.request.body),
  );
  return http.createServer(app.use(router.routes()).callback());
}

module.exports = {
  createServer,
  headerOf: (ctx, name) => ctx.headers[name],
  bodyOf: (ctx) => ctx.request.body,
};
