'use strict';

const { randomUUID } = require('node:crypto');
const { controllerOf, moduleOf } = require('./decorators');
const nest = require('@nestjs/common');
const { NestFactory } = require('@nestjs/core');
const { ExpressAdapter, FileInterceptor } = require('@nestjs/platform-express');
const { FastifyAdapter } = require('@nestjs/platform-fastify');
const { Type } = require('class-transformer');
const { IsNumber } = require('class-validator');
const { throwError, timeout } = require('rxjs');
const { entryOf, isLoggedIn } = require('./common');
const { fileOf, usePlugins } = require('./fastify');

class Payment {}
Reflect.decorate([Type(() => Number), IsNumber()], Payment.prototype, 'amount');

const login = {
  canActivate(context) {
    if (isLoggedIn(context.getArgByIndex(0).headers.authorization)) return true;
    throw new nest.UnauthorizedException();
  },
};

const timeoutAfter = (each) => ({
  intercept: (_context, next) =>
    next
      .handle()
      .pipe(timeout({ each, with: () => throwError(() => new nest.RequestTimeoutException()) })),
});

function resultOf(response, { status = 201, headers = {}, json, text, bytes, stream }) {
  if (response.headersSent || response.sent) return undefined;
  response.status(status);
  for (const [name, value] of Object.entries(headers)) response.header(name, value);
  return (bytes ?? stream) ? new nest.StreamableFile(bytes ?? stream) : (json ?? text);
}

const PLATFORMS = {
  express: {
    Adapter: ExpressAdapter,
    uploading: () => [nest.UseInterceptors(FileInterceptor('file'))],
    fileOf: (req) => ({ file: String(req.file.buffer) }),
    setUp(app, hasPlugins) {
      if (!hasPlugins) return;
      app.enableCors({ origin: true });
      app.use(
        require('compression')(),
        (_req, res, next) => (res.set('X-Request-Id', randomUUID()), next()),
      );
    },
  },
  fastify: {
    Adapter: FastifyAdapter,
    uploading: () => [],
    fileOf,
    async setUp(app, hasPlugins) {
      await app.register(require('@fastify/multipart'));
      if (hasPlugins) await usePlugins(app.getHttpAdapter().getInstance());
    },
  },
};

/** Gives the server of a module. `setUp` gets the app before it starts. */
async function serverOf(Adapter, module, setUp) {
  const app = await NestFactory.create(module, new Adapter(), {
    logger: false,
    abortOnError: false,
  });
  await setUp?.(app);
  await app.init();
  await app.getHttpAdapter().getInstance().ready?.();
  return app.getHttpServer();
}

const hostOn = (platform) => ({
  headerOf: (request, name) => request.headers[name],
  bodyOf: (request) => request.body,
  serverOf: (module, setUp) => serverOf(platform.Adapter, module, setUp),

  createServer({ store, options, handle, hasPlugins, timeoutMs, library }) {
    const { IdempotencyModule, Idempotent } = store ? entryOf('./nest', library) : {};
    const route = (decorators, bodyOf, types) => ({
      decorators: [...decorators, ...(store ? [Idempotent()] : [])],
      parameters: [nest.Req(), nest.Res({ passthrough: true }), nest.Body()],
      types,
      handler: async (request, response, body) =>
        resultOf(
          response,
          await handle({ body: await bodyOf(request, body), context: request.idempotency }),
        ),
    });
    const controller = controllerOf({
      upload: route([nest.Post('files/new'), ...platform.uploading()], platform.fileOf),
      open: { ...route([], (_request, body) => body), decorators: [nest.Post('open/pay')] },
      pay: route([nest.All(':name')], (_request, body) => body, [Object, Object, Payment]),
    });
    const imports = store ? [IdempotencyModule.forRoot({ store, ...options })] : [];
    return serverOf(platform.Adapter, moduleOf({ imports, controllers: [controller] }), (app) => {
      if (timeoutMs) app.useGlobalInterceptors(timeoutAfter(timeoutMs));
      if (hasPlugins) {
        app.useGlobalGuards(login);
        app.useGlobalPipes(new nest.ValidationPipe({ transform: true, whitelist: true }));
      }
      return platform.setUp(app, hasPlugins);
    });
  },
});

module.exports = { onExpress: hostOn(PLATFORMS.express), onFastify: hostOn(PLATFORMS.fastify) };
