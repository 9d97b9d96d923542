'use strict';

// One guarded route on each host, with the app's own code around it, as that host's users write it.
//
// `handle({ context, request, setStatus })` gives `{ status, headers, json }` or `{ stream }`, or
// nothing if it means not to answer. Each other member adds a piece:
// - `timeout: { ms, status, isInside }` answers from a timer, outside the guard or inside it.
// - `commit()` runs outside the guard, after the handler and before its answer leaves.
// - `filter(value)` changes the JSON of a success.
// - `rescues` answers a throw with 200.
// - `labels` sets Content-Language from the request, before the guard.

const { once } = require('node:events');
const http = require('node:http');
const { Readable, pipeline } = require('node:stream');
const { createAdaptorServer } = require('@hono/node-server');
const { Router } = require('@koa/router');
const { controllerOf, moduleOf } = require('./hosts/decorators');
const nest = require('@nestjs/common');
const fastify = require('fastify');
const { Hono } = require('hono');
const Koa = require('koa');
const rxjs = require('rxjs');
const { createIdempotencyStore, httpIdempotency } = require('../..');
const { endsWithin } = require('./hosts/common');
const { hostOf } = require('./hosts');
const { IdempotencyModule, Idempotent } = require('oncekey/nest');
const { defer } = require('.');
const { send } = require('./http');

const LATE = { late: true };

const onExpress = (express) => (app) => {
  const { store, options, handle, timeout, commit, filter, rescues, labels } = app;
  const [before, after] = [[express.json()], []];
  if (labels) before.push((req, res, next) => next(void res.set(languageOf(req.headers))));
  if (timeout) {
    (timeout.isInside ? after : before).push((_req, res, next) => {
      setTimeout(() => res.headersSent || res.status(timeout.status).json(LATE), timeout.ms);
      next();
    });
  }
  if (commit) {
    before.push((_req, res, next) => {
      const { end } = res;
      res.end = (...args) => {
        res.end = end;
        commit().then(
          () => res.end(...args),
          () => res.sendStatus(500),
        );
        return res;
      };
      next();
    });
  }
  if (filter) {
    after.push((_req, res, next) => {
      const { json } = res;
      res.json = (value) => json.call(res, filter(value));
      next();
    });
  }
  async function route(req, res) {
    const setStatus = (status) => res.status(status);
    const answer = await handle({ context: req.idempotency, request: req, setStatus });
    if (!answer) return;
    res.status(answer.status ?? 201).set(answer.headers ?? {});
    if (answer.stream) pipeline(answer.stream, res, () => {});
    else res.json(answer.json);
  }
  const handler = (req, res, next) => route(req, res).catch(next);
  const made = express().set('env', 'test').use(before);
  made.post('/pay', httpIdempotency(store, options), after, handler);
  if (rescues) made.use((_error, _req, res, _next) => res.json({}));
  return http.createServer(made);
};

const languageOf = (headers) => ({ 'Content-Language': headers['accept-language'] ?? 'en' });

async function onFastify({ store, options, handle, timeout, commit, filter, rescues, labels }) {
  const app = fastify().register(require('oncekey/fastify').idempotency, { store, ...options });
  if (labels)
    app.addHook('onRequest', async (it, reply) => void reply.headers(languageOf(it.headers)));
  if (timeout) {
    app.addHook(timeout.isInside ? 'preHandler' : 'onRequest', async (_request, reply) => {
      setTimeout(() => reply.sent || reply.code(timeout.status).send(LATE), timeout.ms);
    });
  }
  if (commit)
    app.addHook(
      'onSend',
      async (_request, reply) => void (reply.statusCode < 400 && (await commit())),
    );
  if (filter) app.addHook('preSerialization', async (_request, _reply, value) => filter(value));
  if (rescues) app.setErrorHandler((_error, _request, reply) => reply.code(200).send({}));
  app.post('/pay', { config: { idempotency: true } }, async (request, reply) => {
    const setStatus = (status) => void reply.code(status);
    const answer = await handle({ context: request.idempotency, request, setStatus });
    if (!answer) return undefined;
    reply.code(answer.status ?? 201).headers(answer.headers ?? {});
    return answer.stream ?? answer.json;
  });
  return (await app.ready()).server;
}

const onNest = (host) => (app) => {
  const { store, options, handle, timeout, commit, filter, rescues, labels } = app;
  const operators = [];
  if (commit) operators.push(rxjs.mergeMap((value) => commit().then(() => value)));
  if (filter) operators.push(rxjs.map((value) => value && filter(value)));
  if (timeout?.isInside) {
    const late = () => rxjs.throwError(() => new nest.HttpException(LATE, timeout.status));
    operators.push(rxjs.timeout({ each: timeout.ms, with: late }));
  }
  async function handler(request, response) {
    const setStatus = (status) => void response.status(status);
    const answer = await handle({ context: request.idempotency, request, setStatus });
    if (!answer) return undefined;
    response.status(answer.status ?? 201);
    for (const [name, value] of Object.entries(answer.headers ?? {})) response.header(name, value);
    return answer.stream ? new nest.StreamableFile(answer.stream) : answer.json;
  }
  const parameters = [nest.Req(), nest.Res({ passthrough: true })];
  const controller = controllerOf({
    pay: { decorators: [nest.Post('pay'), Idempotent()], parameters, handler },
  });
  const imports = [IdempotencyModule.forRoot({ store, ...options })];
  return hostOf(host).serverOf(moduleOf({ imports, controllers: [controller] }), (made) => {
    made.useGlobalGuards({
      canActivate(context) {
        const [request, response] = context.getArgs();
        if (labels) response.header(...Object.entries(languageOf(request.headers))[0]);
        const answer = () =>
          (response.raw ?? response).headersSent || response.status(timeout.status).send(LATE);
        if (timeout && !timeout.isInside) setTimeout(answer, timeout.ms);
        return true;
      },
    });
    if (operators.length > 0) {
      made.useGlobalInterceptors({ intercept: (_it, next) => next.handle().pipe(...operators) });
    }
    if (rescues) {
      made.useGlobalFilters({ catch: (_error, it) => it.getArgByIndex(1).status(200).send({}) });
    }
  });
};

/** The middleware before and after the guard, for Koa and Hono, given how each sets a response. */
function onionOf({ timeout, commit, filter, labels }, { answer, label, change }) {
  const [before, after] = [[], []];
  if (labels) before.push((c, next) => (label(c), next()));
  if (timeout) {
    (timeout.isInside ? after : before).push(async (c, next) => {
      if (!(await endsWithin(timeout.ms, next()))) answer(c, timeout.status, LATE);
    });
  }
  if (commit) before.push((_c, next) => next().then(commit));
  if (filter) after.push((c, next) => next().then(() => change(c, filter)));
  return [before, after];
}

const onKoa = (isOnRouter) => (app) => {
  const { store, options, handle, rescues } = app;
  const answer = (ctx, status, body) => Object.assign(ctx, { status, body });
  const [before, after] = onionOf(app, {
    answer,
    label: (ctx) => ctx.set(languageOf(ctx.headers)),
    change: (ctx, filter) => (ctx.body = filter(ctx.body)),
  });
  if (rescues) before.push((ctx, next) => next().catch(() => answer(ctx, 200, {})));
  async function handler(ctx) {
    const setStatus = (status) => (ctx.status = status);
    const given = await handle({ context: ctx.state.idempotency, request: ctx.req, setStatus });
    if (!given) return;
    ctx.set(given.headers ?? {});
    answer(ctx, given.status ?? 201, given.stream ?? given.json);
  }
  const guard = require('oncekey/koa').idempotency(store, options);
  const router = new Router().post('/pay', ...(isOnRouter ? [guard] : []), ...after, handler);
  const made = Object.assign(new Koa(), { silent: true });
  for (const it of [...before, ...(isOnRouter ? [] : [guard]), router.routes()]) made.use(it);
  return http.createServer(made.callback());
};

function onHono(app) {
  const { store, options, handle, rescues } = app;
  const [before, after] = onionOf(app, {
    answer: (c, status, body) => (c.res = c.json(body, status)),
    label: (c) => c.header(...Object.entries(languageOf(c.req.header()))[0]),
    async change(c, filter) {
      const { status } = c.res;
      c.res = c.json(filter(await c.res.json()), status);
    },
  });
  const made = new Hono().onError(
    (error, c) => error.getResponse?.() ?? c.json({}, rescues ? 200 : 500),
  );
  const guard = require('oncekey/hono').idempotency(store, options);
  made.post('/pay', ...before, guard, ...after, async (c) => {
    const setStatus = (status) => c.status(status);
    const answer = await handle({ context: c.get('idempotency'), request: c.req.raw, setStatus });
    if (!answer) return undefined;
    const { status = 201, headers, json, stream } = answer;
    return stream ? c.body(Readable.toWeb(stream), status) : c.json(json, status, headers);
  });
  return createAdaptorServer({ fetch: made.fetch });
}

function onFetch({ store, options, handle, timeout }) {
  async function handler(request) {
    const answer = await handle({ context: request.idempotency, request, setStatus() {} });
    if (!answer) return undefined;
    const { status = 201, headers, json, stream } = answer;
    if (stream) return new Response(Readable.toWeb(stream), { status });
    return Response.json(json, { status, headers });
  }
  const guarded = require('oncekey/fetch').withIdempotency(store, handler, options);
  async function fetch(request) {
    const response = guarded(request);
    const isLate = timeout && !(await endsWithin(timeout.ms, response));
    return isLate ? Response.json(LATE, { status: timeout.status }) : response;
  }
  return createAdaptorServer({ fetch, errorHandler: () => new Response(null, { status: 500 }) });
}

const BUILDERS = {
  'Express 4': onExpress(require('express4')),
  'Express 5': onExpress(require('express')),
  Fastify: onFastify,
  'Nest on Express': onNest('Nest on Express'),
  'Nest on Fastify': onNest('Nest on Fastify'),
  Koa: onKoa(false),
  'a Koa route': onKoa(true),
  Hono: onHono,
  fetch: onFetch,
};

/** Gives a function that sends requests to the route, with its `store` and number of `runs()`. */
async function serveSurrounded(host, { store = createIdempotencyStore(), ...app }) {
  const handle = jest.fn(app.handle);
  const options = { scope: false, ...app.options };
  const server = await BUILDERS[host]({ ...app, store, handle, options });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  defer(() => (server.close(), server.closeAllConnections()));
  const { port } = server.address();
  const runs = () => handle.mock.calls.length;
  return Object.assign((request) => send(port, request), { port, store, runs });
}

module.exports = { EVERY_HOST: Object.keys(BUILDERS), serveSurrounded };
