'use strict';

// Express shows neither who answers nor when a handler ends. These are the shapes that handlers have.

const connect = require('connect');
const connectTimeout = require('connect-timeout');
const { createIdempotencyStore, httpIdempotency } = require('../..');
const { defer, gate, never, sleep, until, untilState, warnings } = require('../support');
const { SETUPS, SPEEDS, counter, outcomes, serve } = require('../support/http');

const ref = { key: 'key-1' };
const SHORT_LEASE = { inFlightTtlMs: 300, maxRunMs: 60_000 };

const timeout = (status) => (_req, res, next) => {
  setTimeout(() => res.headersSent || Object.assign(res, { statusCode: status }).end('late'), 30);
  next();
};

async function settledAnswer(post) {
  let answer;
  await until(async () => (answer = await post()).code !== 'IN_FLIGHT');
  return answer;
}

describe.each(SETUPS)('on %s with %s', (_framework, _speed, express, create) => {
  const MOUNTS = {
    'on the route': (app, guard, late, handler) => app.post('/pay', late, guard, handler),
    'on the route, before the timeout': (app, guard, late, handler) =>
      app.post('/pay', guard, late, handler),
    'on the app': (app, guard, late, handler) => app.use(guard, late).post('/pay', handler),
    'on the app, with no route': (app, guard, late, handler) => app.use(late, guard, handler),
    'around a router': (app, guard, late, handler) =>
      app.use(guard, express.Router().use(late).post('/pay', handler)),
    'around an app': (app, guard, late, handler) =>
      app.use(guard, express().use(late).post('/pay', handler)),
    'on every path': (app, guard, late, handler) => app.all(/./, guard).post('/pay', late, handler),
  };

  describe.each(Object.keys(MOUNTS))('with the guard %s', (where) => {
    async function route(first, late = (_req, _res, next) => next()) {
      const [store, app] = [create(SHORT_LEASE), express().set('env', 'test')];
      const handler = counter().mockImplementationOnce(first);
      MOUNTS[where](app, httpIdempotency(store), late, (...args) => handler(...args));
      return Object.assign(await serve(app), { store, handler });
    }

    test.each([
      ['awaits', (finish) => async (_req, res) => res.status(201).json(await finish)],
      [
        'takes a callback',
        (finish) => (_req, res) => void finish.then((it) => res.status(201).json(it)),
      ],
    ])('the late answer of a handler that %s is stored', async (_how, handlerOf) => {
      const finish = gate();
      const post = await route(handlerOf(finish), timeout(500));
      expect([(await post()).text, (await post()).code]).toEqual(['late', 'IN_FLIGHT']);
      finish.open('paid');
      expect(await settledAnswer(post)).toMatchObject({
        status: 201,
        text: '"paid"',
        isReplay: true,
      });
    });

    test.each([
      ['from a callback', (_req, res) => void setTimeout(() => res.sendStatus(503), 5)],
      ['through next()', (_req, _res, next) => void setTimeout(next, 5, { status: 503 })],
      ['and then awaits', (_req, res) => sleep(5).then(() => (res.sendStatus(503), sleep(30)))],
    ])("the handler's own 503 %s frees the key", async (_how, first) => {
      const post = await route(first);
      expect([(await post()).status, (await settledAnswer(post)).text]).toEqual([503, 'run 2']);
    });
  });

  async function route(first, ...before) {
    const store = create(SHORT_LEASE);
    const handler = counter().mockImplementationOnce(first);
    const app = express().post('/pay', ...before, httpIdempotency(store), (...args) =>
      handler(...args),
    );
    return Object.assign(await serve(app.set('env', 'test')), { store, handler });
  }

  test.each([
    ['answers', (res) => res.status(201).json('paid'), { text: '"paid"', isReplay: true }],
    ['looks first', (res) => res.headersSent || res.json('paid'), { status: 410 }],
  ])('with a timeout wrapped around it, a handler that %s runs once', async (_, answer, retry) => {
    const post = await route(
      (req, res) => (timeout(503)(req, res, () => {}), sleep(90, res).then(answer)),
    );
    expect([(await post()).text, await settledAnswer(post)]).toMatchObject(['late', retry]);
  });

  test.each([
    [
      'a redirect',
      (res) => res.redirect(303, '/done'),
      { status: 303, headers: { location: '/done' } },
    ],
    [
      "Node's methods",
      (res) => res.writeHead(201, { A: '1' }).end('a'),
      { text: 'a', headers: { a: '1' } },
    ],
    [
      'the status and headers from before',
      (res) => res.json(1),
      { status: 202, headers: { b: '2' } },
    ],
    ['a file', (res) => res.sendFile(__filename, () => {}), { status: 410 }],
  ])('a late answer with %s', async (_what, answer, retry) => {
    const first = (_req, res) => sleep(90, res.status(202).set('B', '2')).then(answer);
    const post = await route(first, timeout(503));
    await post();
    expect(await settledAnswer(post)).toMatchObject(retry);
  });

  test('a late attempt on the real response throws, and is no failure', async () => {
    const first = (req, _res, next) =>
      sleep(90)
        .then(() => req.res.json(1))
        .catch(next);
    const post = await route(first, timeout(503));
    await post();
    expect((await settledAnswer(post)).status).toBe(410);
  });

  test.each([
    [201, { isReplay: true }],
    [402, { text: 'run 2' }],
  ])("a %d through the real response is the handler's", async (status, retry) => {
    const post = await route((req) => sleep(5).then(() => req.res.sendStatus(status)));
    expect([(await post()).status, await post()]).toMatchObject([status, retry]);
  });

  test('so is a refusal through it, though the handler goes on', async () => {
    const post = await route((req) => sleep(5).then(() => (req.res.sendStatus(400), sleep(30))));
    expect([(await post()).status, (await post()).text]).toEqual([400, 'run 2']);
  });

  test('a handler that an error handler lets run is judged by its own end', async () => {
    const signIn = (_req, _res, next) => next(new Error('No token'));
    const asGuest = (_error, _req, _res, next) => next();
    const app = express().post('/pay', httpIdempotency(create()), signIn, asGuest, counter());
    expect(await outcomes(await serve(app), [{}, {}])).toEqual([201, 'replay']);
  });

  test('a view that is rendered to text is no answer', async () => {
    const post = await route((req, res, next) => {
      req.app.render = (_view, _options, done) => done(null, 'A receipt');
      res.render('mail', () => setImmediate(next, new Error('The mail failed')));
    });
    expect([(await post()).status, (await post()).text]).toEqual([500, 'run 2']);
  });

  test("a redirect in an HTTP client's error is no answer", async () => {
    const met = { status: 302, headers: new Headers({ Location: '/internal' }) };
    const post = await route((_req, _res, next) => next(Object.assign(new Error('Moved'), met)));
    expect([(await post()).status, (await post()).text]).toEqual([500, 'run 2']);
  });

  test('connect-timeout is known under any status, also around a mounted app', async () => {
    const finish = gate();
    const mounted = express().use((_req, res) => void finish.then(() => res.end()));
    const onError = (_error, _req, res, _next) => res.sendStatus(500);
    const app = express().use(connectTimeout(30), httpIdempotency(create()), mounted, onError);
    const post = await serve(app);
    expect([(await post()).status, (await post()).code]).toEqual([500, 'IN_FLIGHT']);
    finish.open();
  });

  test('a handler that catches its own failure to serialise has not failed', async () => {
    const post = await route((_req, res) => {
      try {
        res.json({ id: 1n });
      } catch {
        res.sendStatus(500);
      }
    });
    await post();
    expect(await post()).toMatchObject({ status: 500, isReplay: true });
  });

  test("the handler's response works as the real one, and other routes keep theirs", async () => {
    const helper = Object.assign(() => 'helped', { level: 'info' });
    const decorate = (_req, res, next) =>
      next(void Object.defineProperty(Object.assign(res, { helper }), 'fixed', { value: helper }));
    const show = (req, res) =>
      res.json([res === req.res, res.app === req.app, res.helper(), res.helper.level, res.fixed()]);
    const app = express().use(decorate).post('/pay', httpIdempotency(create()), show);
    const post = await serve(app.post('/open', show));
    const works = [true, 'helped', 'info', 'helped'];
    expect(JSON.parse((await post()).text).slice(1)).toEqual(works);
    expect(JSON.parse((await post({ path: '/open' })).text)).toEqual([true, ...works]);
  });
});

describe.each(SPEEDS)('with no Express, and %s', (_speed, create) => {
  const MOUNTS = {
    'a bare server': (timing, guard, handler) => (req, res) =>
      timing(req, res, () => guard(req, res, () => handler(req, res))),
    connect: (timing, guard, handler) => connect().use(timing).use(guard).use(handler),
  };

  describe.each(Object.keys(MOUNTS))('on %s', (where) => {
    async function route(first, options, timing = timeout(503)) {
      const store = create(SHORT_LEASE);
      const handler = counter().mockImplementationOnce(first);
      const post = await serve(MOUNTS[where](timing, httpIdempotency(store, options), handler));
      return Object.assign(post, { store, handler });
    }

    test('a handler that tries to answer after a timeout never runs again', async () => {
      const post = await route((_req, res) => void setTimeout(() => res.end('paid'), 90));
      expect([(await post()).text, (await settledAnswer(post)).status]).toEqual(['late', 410]);
    });

    test('one whose end cannot be seen leaves the key abandoned', async () => {
      const post = await route(() => {});
      await post();
      await untilState(post.store, ref, 'abandoned');
      expect(post.handler).toHaveBeenCalledTimes(1);
    });

    test.each([
      ['at once', 503, (answer) => answer()],
      ['late', 500, (answer) => void setImmediate(answer)],
    ])('its own failure, %s with %d, frees the key', async (_when, status, schedule) => {
      const fail = (_req, res) => schedule(() => void res.writeHead(status).end());
      const post = await route(fail, {}, (_req, _res, next) => next());
      expect([(await post()).status, (await post()).text]).toEqual([status, 'run 2']);
    });

    test('a scope that fails is a 500, and nothing runs', async () => {
      warnings();
      jest.spyOn(console, 'error').mockImplementation(() => {});
      const post = await route(never, { scope: never });
      expect([(await post()).status, post.handler.mock.calls]).toEqual([500, []]);
    });
  });
});

test("where Express 4's layers pass rejections on, each is passed on once", async () => {
  // As express-async-errors does it.
  const { prototype } = require('express4/lib/router/layer');
  const catching = (handle) =>
    handle.length > 3
      ? handle
      : (req, res, next) => {
          const result = handle(req, res, next);
          result?.catch?.(next);
          return result;
        };
  Object.defineProperty(prototype, 'handle', {
    configurable: true,
    get() {
      return this.caught;
    },
    set(handle) {
      this.caught = catching(handle);
    },
  });
  defer(() => delete prototype.handle);
  const onError = jest.fn((_error, _req, res, _next) => sleep(5).then(() => res.sendStatus(402)));
  const guard = httpIdempotency(createIdempotencyStore(), { required: false });
  const app = require('express4')().post('/pay', guard, () => sleep(5).then(never));
  const post = await serve(app.use((error, req, res, next) => onError(error, req, res, next)));
  expect(await outcomes(post, [{}, {}, { key: null }])).toEqual([402, 402, 402]);
  expect(onError).toHaveBeenCalledTimes(3);
});
