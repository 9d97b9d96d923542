'use strict';

// Which answers are stored, which free the key, and which leave it abandoned.

const timeout = require('connect-timeout');
const { httpIdempotency, idempotencyKey } = require('../..');
const { gate, never, untilState } = require('../support');
const { SETUPS, appOn, counter, serve } = require('../support/http');

const ref = { key: 'key-1' };

describe.each(SETUPS)('on %s with %s', (_framework, _speed, express, create) => {
  /** The first request runs `respond`. Later ones answer with whether they are recovered. */
  async function route(
    respond,
    { before = [], after = [], guard = httpIdempotency, ...options } = {},
  ) {
    const store = create(options);
    const handler = jest.fn((req, res) => res.json({ recovered: req.idempotency.recovered }));
    handler.mockImplementationOnce(respond);
    const chain = [...before, guard(store), ...after, (req, res) => void handler(req, res)];
    return { store, handler, post: await serve(appOn(express, express.json(), ...chain)) };
  }
  const lenient = (store) => idempotencyKey({ store });

  const STORED = { isReplay: true };
  const FREED = { text: '{"recovered":false}' };
  const HELD = { status: 409, code: 'IN_FLIGHT' };

  test.each([
    [['abandon'], 502, HELD],
    [['abandon'], 'a throw', HELD],
    [['abandon'], 201, STORED],
    [['keep', 'abandon'], 502, HELD],
    [['release', 'abandon'], 502, HELD],
    [['abandon', 'keep'], 502, STORED],
    [['abandon', 'release'], 502, FREED],
  ])('%j, then %s: the retry gets %j', async (calls, status, expected) => {
    const { post } = await route((req, res) => {
      for (const call of calls) req.idempotency[call]();
      res.sendStatus(status === 'a throw' ? never() : status);
    });
    await post();
    expect(await post()).toMatchObject(expected);
  });

  test('abandon() overrules a storeResponse that would store the failure', async () => {
    const respond = (req, res) => (req.idempotency.abandon(), res.sendStatus(408));
    const { post } = await route(respond, { guard: lenient });
    expect((await post()).status).toBe(408);
    expect(await post()).toMatchObject(HELD);
  });

  test.each([
    ['retry', { text: '{"recovered":true}' }],
    ['reject', { status: 409, code: 'OUTCOME_UNKNOWN' }],
  ])('under %j, an abandoned lease runs out as after a crash', async (onAbandoned, expected) => {
    const respond = (req, res) => (req.idempotency.abandon(), res.sendStatus(504));
    const { store, post } = await route(respond, {
      onAbandoned,
      inFlightTtlMs: 300,
      maxRunMs: 600_000,
    });
    await post();
    await untilState(store, ref, 'abandoned');
    expect(await post()).toMatchObject(expected);
  });

  describe.each(['before', 'after'])('with connect-timeout mounted %s', (where) => {
    /** Times the request out once the handler has started, with no wait for a clock. */
    async function timedOut(act, options) {
      const charged = gate();
      const timers = jest.spyOn(globalThis, 'setTimeout');
      const respond = (req, res) => {
        act(req);
        const [expire] = timers.mock.calls.find(([, ms]) => ms === 600_000);
        timers.mockClear();
        setImmediate(expire);
        charged.then(() => res.headersSent || res.sendStatus(201));
      };
      const made = await route(respond, { [where]: [timeout(600_000)], ...options });
      expect((await made.post()).status).toBe(503);
      return { ...made, charged };
    }

    test('the 503 does not free the key, before or after the charge ends', async () => {
      const { post, handler, charged } = await timedOut(() => {});
      expect(await post()).toMatchObject(HELD);
      charged.open();
      expect(await post()).toMatchObject(HELD);
      expect(handler).toHaveBeenCalledTimes(1);
    });

    test('the run after the lease is recovered', async () => {
      const { store, post } = await timedOut(() => {}, { inFlightTtlMs: 300, maxRunMs: 600_000 });
      await untilState(store, ref, 'abandoned');
      expect((await post()).text).toBe('{"recovered":true}');
    });

    test('keep() makes the key result-unavailable, where its lease would have ended', async () => {
      const options = { inFlightTtlMs: 400, maxRunMs: 600_000 };
      const { store, post } = await timedOut((req) => req.idempotency.keep(), options);
      await untilState(store, ref, 'unavailable');
      expect((await post()).status).toBe(410);
    });

    test('release() frees nothing while the handler may be running', async () => {
      const { post } = await timedOut((req) => req.idempotency.release());
      expect(await post()).toMatchObject(HELD);
    });
  });

  test('a success that comes after req.timedout, with no 503 sent, is stored', async () => {
    const respond = (req, res) => req.on('timeout', () => res.sendStatus(201));
    const { post } = await route(respond, { after: [timeout(1, { respond: false })] });
    await post();
    expect(await post()).toMatchObject({ status: 201, isReplay: true });
  });

  test('a form that redirects is followed by a GET with the same key, and replays', async () => {
    const app = express().use(httpIdempotency(create()));
    const checkout = jest.fn((_req, res) => res.redirect(303, '/orders/1'));
    app.post('/pay', (req, res) => void checkout(req, res)).get('/orders/1', counter());
    const post = await serve(app);
    const follow = () => post({ method: 'GET', path: '/orders/1', body: null });
    const redirect = { status: 303, headers: { location: '/orders/1' } };
    expect([await post(), await follow(), await post(), await follow()]).toMatchObject([
      redirect,
      { text: 'run 1' },
      { ...redirect, isReplay: true },
      { text: 'run 2' },
    ]);
  });

  test.each([401, 408, 425, 429])('idempotencyKey frees the key of a %d', async (status) => {
    const limiter = jest.fn((_req, _res, next) => next());
    limiter.mockImplementationOnce((_req, res) => res.sendStatus(status));
    const after = [(...args) => void limiter(...args)];
    const { post } = await route(counter(), { guard: lenient, after });
    expect((await post()).status).toBe(status);
    expect(await post()).toMatchObject({ status: 201, isReplay: false });
    expect(await post()).toMatchObject({ status: 201, isReplay: true });
  });

  test('idempotencyKey stores any other refusal, also one that was thrown', async () => {
    const respond = () => {
      throw Object.assign(new Error('declined'), { status: 402 });
    };
    const { post } = await route(respond, { guard: lenient });
    await post();
    expect(await post()).toMatchObject({ status: 402, isReplay: true });
  });
});
