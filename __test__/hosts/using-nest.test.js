'use strict';

const { once } = require('node:events');
const { controllerOf, moduleOf } = require('../support/hosts/decorators');
const nest = require('@nestjs/common');
const { finalize, interval, lastValueFrom, map, of, retry, tap, timeout, timer } = require('rxjs');
const { createIdempotencyStore } = require('../..');
const { Idempotency, IdempotencyModule, Idempotent } = require('oncekey/nest');
const { defer, gate, never, sleep, until } = require('../support');
const { hostOf } = require('../support/serve-on');
const { outcomes, send } = require('../support/http');
const { testFrom } = require('../support/versions');

const forRoot = () => IdempotencyModule.forRoot({ store: createIdempotencyStore(), scope: false });
const paid = () => ({ paid: true });

const route = (handler, { path = 'pay', decorators = [Idempotent()], parameters } = {}) => ({
  decorators: [nest.Post(path), ...decorators],
  parameters,
  handler,
});

describe.each(['Nest on Express', 'Nest on Fastify'])('%s', (host) => {
  async function listen(controller, { imports = [forRoot()], setUp } = {}) {
    const server = await hostOf(host).serverOf(
      moduleOf({ imports, controllers: [controller] }),
      setUp,
    );
    await once(server.listen(0, '127.0.0.1'), 'listening');
    defer(() => server.close());
    return (options) => send(server.address().port, options);
  }

  test("a controller's decorator guards each route, and a method's options go on top", async () => {
    const routes = {
      pay: route(paid, { decorators: [] }),
      refund: route(paid, { path: 'refund', decorators: [Idempotent({ required: false })] }),
    };
    const post = await listen(controllerOf(routes, [Idempotent()]));
    const keyless = [{ key: null }, { key: null, path: '/refund' }];
    expect(await outcomes(post, [{}, {}, ...keyless])).toEqual([201, 'replay', 400, 201]);
  });

  test("storeResponse frees no key for an interceptor's failure that is sent as 200", async () => {
    const handler = jest.fn(paid);
    const intercept = (_context, next) => next.handle().pipe(map(never));
    const decorators = [
      Idempotent({ storeResponse: (_status, { body }) => body.includes('paid') }),
      nest.UseInterceptors({ intercept }),
      nest.UseFilters({ catch: (_error, it) => void it.getArgByIndex(1).status(200).send({}) }),
    ];
    const post = await listen(controllerOf({ pay: route(handler, { decorators }) }));
    expect([await outcomes(post, [{}, {}]), handler.mock.calls.length]).toEqual([
      [200, 'replay'],
      1,
    ]);
  });

  test('a route beside a guarded one is left alone', async () => {
    const post = await listen(
      controllerOf({ pay: route(paid), free: route(paid, { path: 'free', decorators: [] }) }),
    );
    expect(await outcomes(post, [{ path: '/free' }, { path: '/free' }])).toEqual([201, 201]);
  });

  test('forRootAsync takes what it needs by injection', async () => {
    const providers = [{ provide: 'STORE', useValue: createIdempotencyStore() }];
    const module = IdempotencyModule.forRootAsync({
      imports: [moduleOf({ providers, exports: ['STORE'] })],
      inject: ['STORE'],
      useFactory: async (store) => ({ store, scope: false }),
    });
    const post = await listen(controllerOf({ pay: route(paid) }), { imports: [module] });
    expect(await outcomes(post, [{}, {}])).toEqual([201, 'replay']);
  });

  test('without the module, the app does not start', async () => {
    await expect(listen(controllerOf({ pay: route(paid) }), { imports: [] })).rejects.toThrow(
      'IdempotencyModule.forRoot()',
    );
  });

  test('nor with the decorator on a method that is no route', async () => {
    const controller = controllerOf({ pay: { decorators: [Idempotent()], handler: paid } });
    await expect(listen(controller)).rejects.toThrow('store.wrap()');
  });

  test.each([
    ['an Observable', route(() => timer(5).pipe(map(() => 'a'))), 201],
    ['@HttpCode', route(() => 'a', { decorators: [Idempotent(), nest.HttpCode(202)] }), 202],
    ['@Res', route((res) => void res.status(202).send('a'), { parameters: [nest.Res()] }), 202],
    [
      '@Res, later',
      route((res) => void setTimeout(() => res.status(202).send('a'), 5), {
        parameters: [nest.Res()],
      }),
      202,
    ],
  ])('an answer through %s is replayed', async (_how, pay, status) => {
    const post = await listen(controllerOf({ pay }));
    expect([await post(), await post()]).toMatchObject([
      { status, text: 'a' },
      { status, text: 'a', isReplay: true },
    ]);
  });

  test('a refusal through @Res frees the key', async () => {
    const pay = route(async (res) => res.status(402).send({}), { parameters: [nest.Res()] });
    expect(await outcomes(await listen(controllerOf({ pay })), [{}, {}])).toEqual([402, 402]);
  });

  test.each([402, 500])('so does a %d through @Res while the handler goes on', async (status) => {
    const finish = gate();
    defer(finish.open);
    const handler = (res) => (res.status(status).send({}), finish);
    const later = route((res) => sleep(5).then(() => handler(res)), { parameters: [nest.Res()] });
    expect(await outcomes(await listen(controllerOf({ later })), [{}, {}])).toEqual([
      status,
      status,
    ]);
  });

  test("a controller's decorator lets a GET pass, and a method's guards it", async () => {
    const routes = {
      open: { decorators: [nest.Get('open')], handler: paid },
      pay: { decorators: [nest.Get('pay'), Idempotent()], handler: paid },
    };
    const post = await listen(controllerOf(routes, [Idempotent()]));
    const [open, pay] = ['/open', '/pay'].map((path) => ({ method: 'GET', path, body: null }));
    expect(await outcomes(post, [open, open, pay, pay])).toEqual([200, 200, 200, 'replay']);
  });

  test('a @Redirect is replayed', async () => {
    const decorators = [nest.Redirect('/a', 303), Idempotent()];
    const post = await listen(
      controllerOf({ pay: route(() => ({ url: '/orders/1' }), { decorators }) }),
    );
    await post();
    expect(await post()).toMatchObject({
      status: 303,
      isReplay: true,
      headers: { location: '/orders/1' },
    });
    expect((await post({ json: {} })).headers.location).toBeUndefined();
  });

  test.each(['the app', 'the method, before', 'the method, after'])(
    'an interceptor on %s wraps the answer once, and sees a replay end',
    async (where) => {
      const ended = jest.fn();
      const envelope = {
        intercept: (_context, next) =>
          next.handle().pipe(
            map((data) => ({ data })),
            finalize(ended),
          ),
      };
      const decorators =
        where === 'the app' ? [Idempotent()] : [nest.UseInterceptors(envelope), Idempotent()];
      if (where.endsWith('after')) decorators.reverse();
      const setUp = (app) => void (where === 'the app' && app.useGlobalInterceptors(envelope));
      const post = await listen(controllerOf({ pay: route(() => 1, { decorators }) }), { setUp });
      expect([await post(), await post()]).toMatchObject([
        { text: '{"data":1}' },
        { text: '{"data":1}', isReplay: true },
      ]);
      expect(ended).toHaveBeenCalledTimes(2);
    },
  );

  test.each(['the app', 'the controller', 'the method'])(
    'on a replay or a refusal, an interceptor on %s succeeds at nothing, and no filter is reached',
    async (where) => {
      const [succeeded, ended, filter] = [jest.fn(), jest.fn(), { catch: jest.fn() }];
      const counting = {
        async intercept(context, next) {
          const count = () =>
            context.getArgByIndex(1).header('X-Count', `${succeeded.mock.calls.length}`);
          // Such an interceptor fails when it gets no value.
          return of(
            await lastValueFrom(next.handle().pipe(tap(succeeded), tap(count), finalize(ended))),
          );
        },
      };
      const at = (place) => (where === place ? [counting] : []);
      const pay = route(paid, {
        decorators: [Idempotent(), nest.UseInterceptors(...at('the method'))],
      });
      const post = await listen(
        controllerOf({ pay }, [nest.UseInterceptors(...at('the controller'))]),
        {
          setUp: (app) => void app.useGlobalInterceptors(...at('the app')).useGlobalFilters(filter),
        },
      );
      expect([await post(), await post(), await post({ json: {} })]).toMatchObject([
        { headers: { 'x-count': '1' } },
        { headers: { 'x-count': '1' }, text: '{"paid":true}', isReplay: true },
        { code: 'KEY_MISMATCH' },
      ]);
      expect([succeeded, ended, filter.catch].map((it) => it.mock.calls.length)).toEqual([1, 3, 0]);
    },
  );

  test('@Idempotency() gives the context', async () => {
    const pay = route(({ key }) => ({ key }), { parameters: [Idempotency()] });
    expect((await (await listen(controllerOf({ pay })))()).text).toBe('{"key":"key-1"}');
  });

  test('an interceptor that fails on the empty result of a replay does not lose it', async () => {
    const picking = {
      intercept: (_context, next) => next.handle().pipe(map((result) => result.rows)),
    };
    const setUp = (app) => void app.useGlobalInterceptors(picking);
    const post = await listen(controllerOf({ pay: route(() => ({ rows: [1] })) }), { setUp });
    await post();
    expect(await post()).toMatchObject({ status: 201, text: '[1]', isReplay: true });
  });

  test('a file that an interceptor makes does not take the place of a replay', async () => {
    const asFile = (rows = []) => new nest.StreamableFile(Buffer.from(`rows: ${rows}`));
    const exporting = { intercept: (_context, next) => next.handle().pipe(map(asFile)) };
    const setUp = (app) => void app.useGlobalInterceptors(exporting);
    const post = await listen(controllerOf({ pay: route(() => [1, 2]) }), { setUp });
    expect([await post(), await post(), await post({ json: {} })]).toMatchObject([
      { text: 'rows: 1,2' },
      { text: 'rows: 1,2', isReplay: true },
      { code: 'KEY_MISMATCH' },
    ]);
  });

  testFrom('@nestjs/core', '11.1.4')(
    'events are replayed, and a refusal is no stream of events',
    async () => {
      const decorators = [nest.Sse('pay', { method: nest.RequestMethod.POST }), Idempotent()];
      const post = await listen(
        controllerOf({ pay: { decorators, handler: () => of({ data: 'a' }) } }),
      );
      const text = expect.stringContaining('data: a');
      expect([await post(), await post(), await post({ json: {} })]).toMatchObject([
        { text },
        { text, isReplay: true },
        { status: 422 },
      ]);
    },
  );

  testFrom('@nestjs/core', '11.1.4')('endless events stop when their client leaves', async () => {
    const stopped = jest.fn();
    const decorators = [nest.Sse('pay', { method: nest.RequestMethod.POST }), Idempotent()];
    const handler = () => interval(5).pipe(map(String), finalize(stopped));
    const post = await listen(controllerOf({ pay: { decorators, handler } }));
    const first = post();
    await once(first.request, 'response').then(first.leave);
    await until(() => stopped.mock.calls.length > 0);
    expect((await post()).status).toBe(410);
  });

  describe('an interceptor that retries', () => {
    const listenWith = (handler, ...operators) => {
      const retrying = { intercept: (_context, next) => next.handle().pipe(...operators) };
      const setUp = (app) => void app.useGlobalInterceptors(retrying);
      return listen(controllerOf({ pay: route(handler) }), { setUp });
    };
    const failsOnce = (then) => jest.fn(then).mockRejectedValueOnce(new Error('Deadlock'));

    test('has its last answer stored', async () => {
      const post = await listenWith(failsOnce(paid), retry(1));
      expect(await outcomes(post, [{}, {}])).toEqual([201, 'replay']);
    });

    test('frees the key if every call fails', async () => {
      const post = await listenWith(() => Promise.reject(new Error()), retry(1));
      expect(await outcomes(post, [{}, {}])).toEqual([500, 500]);
    });

    test('holds the key while a later call outlasts a timeout', async () => {
      const finish = gate();
      const post = await listenWith(
        failsOnce(() => finish),
        retry(1),
        timeout(100),
      );
      expect(await outcomes(post, [{}, {}])).toEqual([500, 409]);
      finish.open();
    });
  });

  test("after keep(), an exception filter's answer is stored", async () => {
    const handler = (request) => (request.idempotency.keep(), Promise.reject(new Error()));
    const filter = {
      catch: (_error, context) => context.getArgByIndex(1).status(502).send('filtered'),
    };
    const controller = controllerOf({ pay: route(handler, { parameters: [nest.Req()] }) });
    const post = await listen(controller, { setUp: (app) => void app.useGlobalFilters(filter) });
    await post();
    expect(await post()).toMatchObject({ status: 502, text: 'filtered', isReplay: true });
  });
});
