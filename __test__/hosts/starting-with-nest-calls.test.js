'use strict';

const { classOf, controllerOf, moduleOf } = require('../support/hosts/decorators');
const nest = require('@nestjs/common');
const { NestFactory } = require('@nestjs/core');
const graphql = require('@nestjs/graphql');
const micro = require('@nestjs/microservices');
const { IDEMPOTENCY_STORE, Idempotent } = require('oncekey/nest');
const { createIdempotencyStore } = require('../..');
const { defer, never } = require('../support');
const { rootWith } = require('../support/hosts/nest-calls');

describe('at start', () => {
  const decorators = [Idempotent({ key: () => 'k' })];
  const method = (...more) => ({ act: { decorators: [...decorators, ...more], handler: never } });
  async function start(metadata, store) {
    const app = await NestFactory.createApplicationContext(
      moduleOf({ imports: [rootWith({ store })], ...metadata }),
      { logger: false, abortOnError: false },
    );
    defer(() => app.close());
    return app;
  }

  test.each([
    [
      'a query',
      () => ({ providers: [classOf(method(graphql.Query('read')), [graphql.Resolver()])] }),
    ],
    [
      'a field',
      () => ({ providers: [classOf(method(graphql.ResolveField('a')), [graphql.Resolver('A')])] }),
    ],
    ["a service's method", () => ({ providers: [classOf(method(), [nest.Injectable()])] })],
    [
      'a stream of requests',
      () => ({ controllers: [controllerOf(method(micro.GrpcStreamCall('A')))] }),
    ],
    [
      'what a factory makes',
      () => ({ providers: [{ provide: 'a', useFactory: () => new (classOf(method(), []))() }] }),
    ],
  ])('the decorator on %s stops the app, and names the method', async (_what, metadataOf) => {
    await expect(start(metadataOf())).rejects.toThrow('Routes.act: ');
  });

  test.each([
    ['nothing to guard', {}, []],
    [
      'only fields',
      { pay: { decorators: [graphql.ResolveField('pay')], handler: never } },
      [graphql.Resolver('Pays')],
    ],
  ])('so does one on a class with %s', async (_what, methods, more) => {
    const providers = [classOf(methods, [...more, ...decorators])];
    await expect(start({ providers })).rejects.toThrow('Routes: @Idempotent()');
  });

  test('IDEMPOTENCY_STORE injects the store', async () => {
    const store = createIdempotencyStore();
    const providers = [
      { provide: 'mine', inject: [IDEMPOTENCY_STORE], useFactory: (it) => ({ it }) },
    ];
    expect((await start({ providers }, store)).get('mine').it).toBe(store);
  });
});
