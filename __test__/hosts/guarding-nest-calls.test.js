'use strict';

const { controllerOf } = require('../support/hosts/decorators');
const nest = require('@nestjs/common');
const micro = require('@nestjs/microservices');
const rx = require('rxjs');
const { Idempotency, Idempotent } = require('oncekey/nest');
const { createIdempotencyStore } = require('../..');
const { gate, never, open, sleep, until, untilState, warnings } = require('../support');
const { KINDS, startController } = require('../support/hosts/nest-calls');
const { testFrom } = require('../support/versions');

const ORDER = { id: 'order-1', amount: 1 };
const REF = { key: ORDER.id };
const FAILED = { code: 'INTERNAL_SERVER_ERROR' };
const refusal = (code) => ({ code: `IDEMPOTENCY_${code}` });
const piping = (...operators) => ({
  intercept: (_context, next) => next.handle().pipe(...operators),
});

describe.each(Object.keys(KINDS))('%s', (kind) => {
  const { key, start } = KINDS[kind];

  async function serve(
    work,
    { options, interceptors = [], store = createIdempotencyStore(), ...app } = {},
  ) {
    const handler = jest.fn(work ?? (() => ({ run: handler.mock.calls.length, at: new Date() })));
    const decorators = [Idempotent({ key, ...options }), nest.UseInterceptors(...interceptors)];
    const call = await start({ handler, decorators, store, ...app });
    return Object.assign((input = ORDER, name) => call(input, name), {
      store,
      runs: () => handler.mock.calls.length,
    });
  }

  test('replays what the client first got, and refuses another input, handler or no key', async () => {
    const call = await serve();
    const first = await call();
    expect(first).toEqual({ replies: [{ run: 1, at: expect.stringMatching(/^20.*Z$/) }] });
    expect([
      await call({ amount: 1, id: ORDER.id }),
      await call({ ...ORDER, amount: 2 }),
      await call(ORDER, 'refund'),
      await call({}),
    ]).toEqual([first, refusal('KEY_MISMATCH'), refusal('KEY_MISMATCH'), refusal('KEY_MISSING')]);
  });

  test('a failure frees the key, and after a step the retry goes on', async () => {
    const charge = jest.fn(() => 7);
    const work = jest.fn(async (_input, { step }) => ({ run: await step('charge', charge) }));
    work
      .mockImplementationOnce(never)
      .mockImplementationOnce((_input, { step }) => step('charge', charge).then(never));
    const call = await serve(work);
    expect([await call(), await call(), await call(), charge.mock.calls.length]).toEqual([
      FAILED,
      FAILED,
      { replies: [{ run: 7 }] },
      1,
    ]);
  });

  test('a duplicate is in flight, and gets the answer of a client that left', async () => {
    const finish = gate();
    const call = await serve(() => finish);
    const first = call();
    await until(call.runs);
    first.leave();
    expect(await call()).toEqual(refusal('IN_FLIGHT'));
    finish.open({ run: 1 });
    await untilState(call.store, REF, 'completed');
    expect(await call()).toEqual({ replies: [{ run: 1 }] });
  });

  test('each scope has its own keys, and one that gives nothing runs nothing', async () => {
    const tenants = ['a', 'b', 'a', undefined, ''];
    const call = await serve(undefined, {
      options: { scope: () => tenants.shift() },
      module: { scope: never, skip: never },
    });
    const runs = [await call(), await call(), await call(), await call(), await call()];
    expect(runs.map(({ replies, code }) => replies?.[0].run ?? code)).toEqual([
      1,
      2,
      1,
      FAILED.code,
      FAILED.code,
    ]);
  });

  test('skip, required and onRefusal work here too', async () => {
    const onRefusal = jest.fn();
    const skip = (context) => key(context) === 'free';
    const call = await serve(undefined, { options: { skip, required: false, onRefusal } });
    for (const input of [{}, {}, { id: 'free' }, { id: 'free' }, ORDER, { id: ORDER.id }])
      await call(input);
    expect([call.runs(), onRefusal.mock.calls[0][0].code]).toEqual([5, 'IDEMPOTENCY_KEY_MISMATCH']);
  });

  describe.each(['interceptors', 'globals'])('among %s', (where) => {
    test('what they made is replayed, and they see no replay or refusal', async () => {
      const [hide, ended] = [jest.fn(({ run }) => ({ run: run + 10 })), jest.fn()];
      const around = piping(rx.map(hide), rx.catchError(never), rx.finalize(ended));
      const call = await serve(() => ({ run: 1, secret: 'a' }), { [where]: [around] });
      const answer = { replies: [{ run: 11 }] };
      expect([await call(), await call(), await call({ id: ORDER.id })]).toEqual([
        answer,
        answer,
        refusal('KEY_MISMATCH'),
      ]);
      expect([hide.mock.calls.length, ended.mock.calls.length]).toEqual([1, 3]);
    });

    test('a timeout frees no key', async () => {
      const finish = gate();
      const call = await serve(() => finish, { [where]: [piping(rx.timeout(200))] });
      expect([await call(), await call()]).toEqual([FAILED, refusal('IN_FLIGHT')]);
      finish.open({ run: 1 });
      await untilState(call.store, REF, 'unavailable');
      expect([await call(), call.runs()]).toEqual([refusal('RESULT_UNAVAILABLE'), 1]);
    });

    test.each([
      ['succeeds', { run: 1 }, 'RESULT_UNAVAILABLE'],
      ['throws', undefined, 'IN_FLIGHT'],
    ])('nor does one whose answer waits until the handler %s', async (_how, result, code) => {
      const finish = gate();
      const slowly = async () => (finish.open(), await sleep(20), { run: 0 });
      const call = await serve(() => finish.then(() => result ?? never()), {
        [where]: [piping(rx.timeout(200), rx.catchError(slowly))],
      });
      expect([await call(), await call()]).toEqual([{ replies: [{ run: 0 }] }, refusal(code)]);
    });

    test('one that takes the first value of an open stream has that stored', async () => {
      const call = await serve(() => new rx.BehaviorSubject({ run: 1 }), {
        [where]: [piping(rx.first())],
      });
      const first = await call();
      expect([await call(), call.runs()]).toEqual([first, 1]);
    });

    test('one that answers at once, and lets the handler go on, has it run once', async () => {
      const intercept = (_context, next) => (
        next.handle().subscribe({ error() {} }),
        rx.of({ run: 0 })
      );
      const call = await serve(undefined, { [where]: [{ intercept }] });
      await call();
      await until(async () =>
        /^(unavailable|completed)$/.test((await call.store.inspect(REF)).state),
      );
      await call();
      expect(call.runs()).toBe(1);
    });

    test('no key is freed by one that fails after the handler has succeeded', async () => {
      const call = await serve(undefined, { [where]: [piping(rx.map(never))] });
      expect([await call(), await call()]).toEqual([FAILED, refusal('RESULT_UNAVAILABLE')]);
    });

    test('a failure that one turns into an answer is not stored', async () => {
      const call = await serve(never, {
        [where]: [piping(rx.catchError(() => rx.of({ run: 0 })))],
      });
      expect([await call(), await call(), call.runs()]).toEqual([
        { replies: [{ run: 0 }] },
        { replies: [{ run: 0 }] },
        2,
      ]);
    });

    test('one that retries, and takes the first value, has its last answer stored', async () => {
      const work = jest.fn(() => ({ run: 2 })).mockImplementationOnce(never);
      const call = await serve(work, { [where]: [piping(rx.retry(1), rx.first())] });
      expect([await call(), await call(), call.runs()]).toEqual([
        { replies: [{ run: 2 }] },
        { replies: [{ run: 2 }] },
        2,
      ]);
    });
  });

  test.each([[[]], [[piping(rx.map(({ run, at }) => ({ run, at })))]]])(
    'saveInSync commits no more than is sent',
    async (interceptors) => {
      const { store, client: db } = await open('better-sqlite3', { secret: 's'.repeat(32) });
      const work = (_input, { saveInSync }) =>
        db.transaction(() => saveInSync(db, { run: 1, at: new Date(0), secret: 'a' }))();
      const call = await serve(work, { store, interceptors });
      const first = await call();
      expect([await call(), 'secret' in first.replies[0]]).toEqual([
        first,
        interceptors.length === 0,
      ]);
    },
  );

  test('a store that is away is named, and nothing runs', async () => {
    const call = await serve();
    await call.store.close();
    expect([await call(), call.runs()]).toEqual([refusal('STORE_UNAVAILABLE'), 0]);
  });

  test.each([
    ['no key', { key: undefined }, { key: never }],
    ["only the module's scope", {}, { scope: never }],
    ['an option for HTTP', { header: 'X-Key' }, {}],
  ])('with %s, the app does not start', async (_what, options, module) => {
    await expect(serve(never, { options, module })).rejects.toThrow('Routes.pay: ');
  });
});

describe('messages', () => {
  const { key, start } = KINDS['a message handler'];
  const serve = (handler) => start({ handler, decorators: [Idempotent({ key })] });

  test('several replies replay whole, or are unavailable', async () => {
    const replies = [1, { $oncekey: 'date', value: 0 }, null];
    const slowly = (...rest) =>
      rx.concat(
        rx.zip(rx.from(replies), rx.interval(2), (it) => it),
        ...rest,
      );
    const call = await serve(
      ({ id }) => ({ whole: slowly(), cut: slowly(rx.defer(never)), map: rx.of(new Map()) })[id],
    );
    const twice = async (id) => [await call({ id }), await call({ id })];
    expect(await twice('whole')).toEqual([{ replies }, { replies }]);
    expect(await twice('cut')).toEqual([FAILED, refusal('RESULT_UNAVAILABLE')]);
    expect(await twice('map')).toEqual([{ replies: [{}] }, refusal('RESULT_UNAVAILABLE')]);
  });

  test('an object that is sent several times replays as it was each time', async () => {
    const progress = { done: 0 };
    const call = await serve(() =>
      rx.interval(20).pipe(
        rx.take(2),
        rx.map(() => (progress.done++, progress)),
      ),
    );
    await call(ORDER);
    expect(await call(ORDER)).toEqual({ replies: [{ done: 1 }, { done: 2 }] });
  });

  testFrom('@nestjs/core', '11.2')(
    "a retry by a hybrid app's own interceptor is guarded as a new call",
    async () => {
      const handler = jest.fn(() => handler.mock.calls.length).mockImplementationOnce(never);
      const decorators = [Idempotent({ key })];
      const call = await start({
        handler,
        decorators,
        isHybrid: true,
        globals: [piping(rx.retry(1))],
      });
      expect([await call(ORDER), await call(ORDER), await call({ id: ORDER.id })]).toEqual([
        { replies: [2] },
        { replies: [2] },
        refusal('KEY_MISMATCH'),
      ]);
    },
  );

  const listening = (handler) => ({
    decorators: [micro.EventPattern('paid'), Idempotent({ key })],
    handler,
  });

  test('a listener that is added before another leaves it its keys', async () => {
    const [types, ship, mail] = [[], jest.fn(), jest.fn()];
    const store = createIdempotencyStore({ waitMs: 5000, onEvent: ({ type }) => types.push(type) });
    for (const [count, more] of [
      [1, {}],
      [3, { mail: listening(mail) }],
    ]) {
      const client = await startController(controllerOf({ ...more, ship: listening(ship) }), {
        store,
      });
      await rx.lastValueFrom(client.emit('paid', ORDER));
      await until(() => types.length === count);
    }
    await until(() => mail.mock.calls.length);
    expect(ship).toHaveBeenCalledTimes(1);
  });

  test('an event that is refused raises a warning, since nobody is sent that', async () => {
    const [seen, client] = [
      warnings(),
      await startController(controllerOf({ ship: listening(never) })),
    ];
    await rx.lastValueFrom(client.emit('paid', {}));
    await until(() => seen().length > 0);
    expect(seen()).toEqual(['IDEMPOTENCY_KEY_MISSING']);
  });

  test('an event that comes again with another payload is refused', async () => {
    const [seen, ship] = [warnings(), jest.fn()];
    const client = await startController(controllerOf({ ship: listening(ship) }));
    await rx.lastValueFrom(client.emit('paid', ORDER));
    await until(() => ship.mock.calls.length);
    await rx.lastValueFrom(client.emit('paid', { ...ORDER, amount: 2 }));
    await until(() => seen().length > 0);
    expect([seen(), ship.mock.calls.length]).toEqual([['IDEMPOTENCY_KEY_MISMATCH'], 1]);
  });

  test('two listeners of one name stop the app', async () => {
    const controllers = [1, 2].map(() => controllerOf({ ship: listening(never) }));
    await expect(startController(controllers)).rejects.toThrow('Routes.ship: Another listener');
  });

  test('each listener of an event runs once, with its own context', async () => {
    const [seen, store] = [[], createIdempotencyStore({ onEvent: ({ type }) => types.push(type) })];
    const types = [];
    const listener = (name) => ({
      decorators: [micro.EventPattern('paid')],
      parameters: [micro.Payload(), Idempotency()],
      handler: (_event, { step }) => step('act', () => seen.push(name)),
    });
    const controller = controllerOf({ ship: listener('ship'), mail: listener('mail') }, [
      Idempotent({ key }),
    ]);
    const client = await startController(controller, { store });
    for (const count of [2, 4]) {
      await rx.lastValueFrom(client.emit('paid', ORDER));
      await until(() => types.length === count && seen.length === 2);
      await until(async () => (await store.list({ state: 'in_flight' }).next()).done);
    }
    expect([seen.sort(), types.filter((it) => it.endsWith('run')).length]).toEqual([
      ['mail', 'ship'],
      2,
    ]);
  });
});
