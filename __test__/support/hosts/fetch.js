'use strict';

// A bare handler of web requests has no plugins, so each of them is a function around it.

const { randomUUID } = require('node:crypto');
const { Readable } = require('node:stream');
const { createAdaptorServer } = require('@hono/node-server');
const { endsWithin, entryOf, isLoggedIn, validated } = require('./common');

const refusal = (status) => new Response(null, { status });

const withPlugins = (handler) => async (request) => {
  const isAllowed = isLoggedIn(request.headers.get('Authorization'));
  // The headers first: `@hono/node-server` spells its default type another way once `body` is read.
  const { headers: own, body, status } = isAllowed ? await handler(request) : refusal(401);
  const headers = new Headers(own);
  headers.set('X-Request-Id', randomUUID());
  if (request.headers.has('Origin'))
    headers.set('Access-Control-Allow-Origin', request.headers.get('Origin'));
  if (!body || request.headers.get('Accept-Encoding') !== 'gzip')
    return new Response(body, { status, headers });
  headers.set('Content-Encoding', 'gzip');
  headers.delete('Content-Length');
  return new Response(body.pipeThrough(new CompressionStream('gzip')), { status, headers });
};

const withTimeout = (handler, ms) => async (request) => {
  const response = handler(request);
  return (await endsWithin(ms, response)) ? response : refusal(503);
};

function responseOf({ status = 201, headers, json, text, bytes, stream }) {
  if (json !== undefined) return Response.json(json, { status, headers });
  return new Response(stream ? Readable.toWeb(stream) : (text ?? bytes), { status, headers });
}

async function bodyOf(request) {
  if (!request.url.endsWith('/files/new')) return request.json().catch(() => undefined);
  return { file: await (await request.formData()).get('file').text() };
}

function createServer({ store, options, handle, hasPlugins, timeoutMs, library }) {
  let handler = async (request) => {
    const body = hasPlugins ? validated(await bodyOf(request)) : await bodyOf(request);
    if (hasPlugins && !body) return refusal(400);
    return responseOf(await handle({ body, context: request.idempotency }));
  };
  const open = handler;
  const guarded = store ? entryOf('./fetch', library).withIdempotency(store, open, options) : open;
  handler = (request) => (request.url.endsWith('/open/pay') ? open : guarded)(request);
  if (hasPlugins) handler = withPlugins(handler);
  if (timeoutMs) handler = withTimeout(handler, timeoutMs);
  return createAdaptorServer({ fetch: handler, errorHandler: () => refusal(500) });
}

module.exports = {
  createServer,
  headerOf: (request, name) => request.headers.get(name) ?? undefined,
  bodyOf: (request) => request.json(),
};
