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

    test.each([
      ['keep', { status: 503, isReplay: true }],
      ['release', FREED],
    ])("the handler's own %s() wins", async (call, expected) => {
      const { post } = await timedOut((req) => req.idempotency[call]());
      expect(await post()).toMatchObject(expected);
    });
  });

  test('a success that comes after req.timedout, with no 503 sent, is stored', async () => {
    const respond = (req, res) => req.on('timeout', () => res.sendStatus(201));
    const { post } = await route(respond, { after: [timeout(1, { respond: false })] });
    await post();
    expect(await post()).toMatchObject({ status: 201, isReplay: true });
  });

  test('storeResponse can keep the 303 that follows a form', async () => {
    const storeResponse = (status) => status < 300 || status === 303;
    const guard = (store) => httpIdempotency(store, { storeResponse });
    const { post } = await route((_req, res) => res.redirect(303, '/orders/1'), { guard });
    const form = {
      body: 'item=1',
      headers: { 'Content-Type': 'application/x-www-form-urlencoded' },
    };
    await post(form);
    const replay = { status: 303, headers: { location: '/orders/1' }, isReplay: true };
    expect(await post(form)).toMatchObject(replay);
  });

  test("storeResponse can free the key of a rate limiter's 429", async () => {
    const storeResponse = (status) => status < 500 && status !== 429;
    const guard = (store) => idempotencyKey({ store, storeResponse });
    const limiter = jest.fn((_req, _res, next) => next());
    limiter.mockImplementationOnce((_req, res) => res.sendStatus(429));
    const { post } = await route(counter(), { guard, after: [(...args) => void limiter(...args)] });
    expect((await post()).status).toBe(429);
    expect(await post()).toMatchObject({ status: 201, isReplay: false });
    expect(await post()).toMatchObject({ status: 201, isReplay: true });
  });
});
