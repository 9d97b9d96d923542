'use strict';

const { once } = require('node:events');
const fs = require('node:fs');
const { pipeline } = require('node:stream/promises');
const express = require('express');
const Stripe = require('stripe');
const { createIdempotencyStore, httpIdempotency, idempotencyKey } = require('../..');
const { gate, open, sleep, until, untilState } = require('../support');
const { EXPRESSES, IS_HTTP2, app, appOn, counter, serve } = require('../support/http');

const ref = { key: 'key-1' };

const PRESETS = [
  ['httpIdempotency', httpIdempotency],
  ['idempotencyKey', (store, options) => idempotencyKey({ store, ...options })],
];

describe.each(PRESETS)('%s', (_name, preset) => {
  async function slowRoute(storeOptions, options) {
    const { store, seen } = await open('memory', storeOptions);
    const finish = gate();
    const handler = jest.fn((_req, res) =>
      finish.then((status = 201) => res.status(status).json({ id: 'ch_1' })),
    );
    const parsers = [express.json(), express.urlencoded({ extended: true })];
    const post = await serve(app(...parsers, preset(store, { scope: false, ...options }), handler));
    return { store, seen, post, finish, handler, runs: () => handler.mock.calls.length };
  }

  test('a client that leaves mid-handler and retries after the lease gets a replay', async () => {
    const { post, finish, runs } = await slowRoute({ inFlightTtlMs: 500, maxRunMs: 60_000 });
    const first = post();
    await until(runs).then(first.leave);
    await sleep(1100);
    expect((await post()).code).toBe('IN_FLIGHT');
    finish.open();
    expect(await post()).toMatchObject({ status: 201, isReplay: true });
    expect(runs()).toBe(1);
  });

  test('past maxRunMs the first handler is told, and the retry knows that it recovers', async () => {
    const { store, post, finish, handler, runs } = await slowRoute({ inFlightTtlMs: 100 });
    const first = post();
    await untilState(store, ref, 'abandoned');
    const second = post();
    await until(() => runs() === 2).then(() => finish.open());
    await Promise.all([first, second]);
    const [late, recovering] = handler.mock.calls.map(([req]) => req.idempotency);
    expect([late.signal.aborted, late.recovered, recovering.recovered]).toEqual([
      true,
      false,
      true,
    ]);
  });

  test('a waiting duplicate whose client leaves does not take the key', async () => {
    const { store, seen, post, finish, runs } = await slowRoute({}, { waitMs: 30_000 });
    const first = post();
    await until(runs);
    const duplicate = post();
    await sleep(200).then(duplicate.leave);
    await until(() => seen().includes('conflict'));
    finish.open(500);
    await first;
    expect([(await store.inspect(ref)).state, runs()]).toEqual(['absent', 1]);
  });

  // stripe-node speaks only HTTP/1.
  if (IS_HTTP2) return;

  describe('with stripe-node', () => {
    function charge({ port }, maxNetworkRetries) {
      const options = { host: '127.0.0.1', port, protocol: 'http', telemetry: false };
      const stripe = new Stripe('sk_test_unused', { ...options, maxNetworkRetries });
      return stripe.charges.create({ amount: 1 }, { idempotencyKey: 'key-1' });
    }

    test('a retry into a 409 throws', async () => {
      const { post, finish, runs } = await slowRoute();
      const first = charge(post, 0);
      await until(runs);
      await expect(charge(post, 1)).rejects.toMatchObject({ statusCode: 409 });
      finish.open();
      expect((await first).id).toBe('ch_1');
    });

    test('a key that was used for another request gives an error that says so', async () => {
      const { post, finish } = await slowRoute();
      await Promise.all([post(), finish.open()]);
      await expect(charge(post, 0)).rejects.toMatchObject({
        statusCode: 422,
        message: expect.stringMatching(/idempotency key/i),
      });
    });

    test('with waitMs a retry gets the result', async () => {
      const { post, finish, runs } = await slowRoute({}, { waitMs: 30_000 });
      const charges = Promise.all([charge(post, 0), charge(post, 0)]);
      await sleep(200).then(() => finish.open());
      expect(await charges).toMatchObject([{ id: 'ch_1' }, { id: 'ch_1' }]);
      expect(runs()).toBe(1);
    });
  });
});

test('a client that left before the handler started does not start it', async () => {
  const [arrived, scoped] = [gate(), gate()];
  const scope = (req) => (arrived.open(), once(req.res, 'close').then(() => (scoped.open(), 'a')));
  const [store, handler] = [createIdempotencyStore(), counter()];
  const post = await serve(app(express.json(), httpIdempotency(store, { scope }), handler));
  await arrived.then(post().leave);
  await scoped.then(() => sleep(20));
  expect(handler).not.toHaveBeenCalled();
  expect((await store.inspect({ ...ref, scope: 'a' })).state).toBe('absent');
});

test('a client that leaves mid-upload runs nothing and holds no key', async () => {
  const post = await serve(app(httpIdempotency(createIdempotencyStore()), counter()));
  await sleep(50).then(post({ body: '{"amo', isOpen: true }).leave);
  expect((await post()).text).toBe('run 1');
});

test('a stream that stops when its client leaves is recorded as unavailable', async () => {
  const store = createIdempotencyStore();
  const post = await serve(app(httpIdempotency(store), (_req, res) => res.write('a')));
  const first = post();
  await once(first.request, 'response').then(first.leave);
  await untilState(store, ref, 'unavailable');
  expect((await post()).status).toBe(410);
});

describe.each(EXPRESSES)('on %s, once the client has left', (_name, framework) => {
  /** Runs `rest` after the first client has gone, and gives the answer to its retry. */
  async function retryAfter(first, ...rest) {
    const guard = httpIdempotency(createIdempotencyStore(), { waitMs: 10_000 });
    const outlast = jest
      .fn((_req, res) => res.end('ran again'))
      .mockImplementationOnce((_req, res, next) => void res.on('close', () => setImmediate(next)));
    const post = await serve(appOn(framework, guard, first, outlast, ...rest));
    const leaving = post();
    await until(() => outlast.mock.calls.length === 1).then(leaving.leave);
    return post();
  }
  const pass = (_req, _res, next) => next();

  test('a later parser still gets the body', async () => {
    const retry = await retryAfter(pass, framework.json(), (req, res) => res.json(req.body));
    expect(retry).toMatchObject({ text: '{"amount":1}', isReplay: true });
  });

  test.each([
    ['pipeline', (_req, res, next) => pipeline(fs.createReadStream(__filename), res).catch(next)],
    ['download', (_req, res, next) => res.download(__filename, next)],
  ])('a %s that fails for that reason frees nothing', async (what, respond) => {
    // An HTTP/2 response does not show `pipeline` that it has closed, so the whole file is stored.
    const whole = { text: fs.readFileSync(__filename, 'utf8'), isReplay: true };
    const expected = IS_HTTP2 && what === 'pipeline' ? whole : { status: 410 };
    expect(await retryAfter(pass, respond)).toMatchObject(expected);
  });

  test('a handler that really fails frees the key', async () => {
    expect((await retryAfter(pass, (_req, res) => res.sendStatus(502))).text).toBe('ran again');
  });

  test('a stream that the handler then cuts short is not replayed as whole', async () => {
    const begin = (_req, res, next) => res.write('half', () => next());
    expect((await retryAfter(begin, (_req, res) => res.end())).status).toBe(410);
  });
});
