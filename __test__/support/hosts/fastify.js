'use strict';

const { randomUUID } = require('node:crypto');
const fastify = require('fastify');
const { entryOf, isLoggedIn } = require('./common');

const BODY = {
  type: 'object',
  properties: { amount: { type: 'number' } },
  additionalProperties: false,
};

async function login(request) {
  if (!isLoggedIn(request.headers.authorization)) {
    throw Object.assign(new Error('Log in'), { statusCode: 401 });
  }
}

async function usePlugins(app) {
  await app.register(require('@fastify/cors'), { origin: true });
  await app.register(require('@fastify/compress'));
  app.addHook(
    'onRequest',
    async (_request, reply) => void reply.header('X-Request-Id', randomUUID()),
  );
}

const fileOf = async (request) => ({ file: String(await (await request.file()).toBuffer()) });

function payloadOf(reply, { status = 201, headers = {}, json, text, bytes, stream }) {
  if (!reply.sent) reply.code(status).headers(headers);
  return json ?? text ?? bytes ?? stream;
}

async function createServer({ store, options, handle, hasPlugins, timeoutMs, library }) {
  const app = fastify().register(require('@fastify/multipart'));
  if (store) app.register(entryOf('./fastify', library).idempotency, { store, ...options });
  if (hasPlugins) await usePlugins(app);
  if (timeoutMs) {
    app.addHook('onRequest', async (_request, reply) => {
      setTimeout(() => reply.sent || reply.code(503).send('late'), timeoutMs).unref();
    });
  }
  const config = { idempotency: Boolean(store) };
  const route = (bodyOf) => async (request, reply) =>
    payloadOf(reply, await handle({ body: await bodyOf(request), context: request.idempotency }));
  app.post('/files/new', { config }, route(fileOf));
  const handler = route((request) => request.body);
  const checks = hasPlugins && { schema: { body: BODY }, preHandler: login };
  app.route({ method: ['POST', 'PUT'], url: '/:name', config, ...checks, handler });
  app.get('/:name', { config }, handler);
  app.post('/open/pay', handler);
  await app.ready();
  return app.server;
}

module.exports = {
  createServer,
  headerOf: (request, name) => request.headers[name],
  bodyOf: (request) => request.body,
  fileOf,
  payloadOf,
  usePlugins,
};
