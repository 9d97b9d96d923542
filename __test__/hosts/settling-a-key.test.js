'use strict';

// Each row of the table in docs/http.md, "How a run ends", on every host.

const { once } = require('node:events');
const { PassThrough } = require('node:stream');
const { redirect } = require('next/navigation');
const { gate, never, sleep, until, untilState, warnings } = require('../support');
const { SPEEDS } = require('../support/http');
const { EVERY_HOST, serveSurrounded } = require('../support/surroundings');
const { isAtLeast, testFrom } = require('../support/versions');

const KEY = { key: 'key-1' };
const SHORT_LEASE = { inFlightTtlMs: 300, maxRunMs: 60_000 };
const RECEIPT = { json: { id: 1 }, headers: { Location: '/orders/1' } };
const REPLAYED = {
  status: 201,
  text: '{"id":1}',
  headers: { location: '/orders/1' },
  isReplay: true,
};
const [FIRST_RUN, RECOVERY] = [false, true].map((it) => ({ text: `{"recovered":${it}}` }));
const LOST = { status: 410 };

/** The first answer to a retry that is not "in flight". */
async function settledAnswer(post) {
  let answer;
  await until(async () => (answer = await post()).code !== 'IN_FLIGHT');
  return answer;
}

const SETUPS = EVERY_HOST.flatMap((host) => SPEEDS.map((speed) => [host, ...speed]));

describe.each(SETUPS)('on %s with %s', (host, _speed, createStore) => {
  /** The first run does `first`. Later ones say whether they are a recovery. */
  async function serve(first, app, storeOptions) {
    const events = [];
    const store = createStore({ onEvent: ({ type }) => events.push(type), ...storeOptions });
    const handle = async (call) =>
      post.runs() === 1 ? first(call) : { json: { recovered: call.context.recovered } };
    const post = await serveSurrounded(host, { store, handle, ...app });
    return Object.assign(post, { events });
  }
  const seesOutside = host !== 'fetch';

  describe('a redirect', () => {
    test.each([302, 303])('%d is stored', async (status) => {
      const post = await serve(() => ({ ...RECEIPT, status }));
      await post();
      expect([await post(), post.runs()]).toMatchObject([{ ...REPLAYED, status }, 1]);
    });

    test.each([
      ["Next's", () => redirect('/orders/1'), 307],
      ['a Response', () => Promise.reject(new Response(null, { ...RECEIPT, status: 303 })), 303],
      ["SvelteKit's", () => Promise.reject({ status: 303, location: '/orders/1' }), 303],
    ])('that is thrown, as %s, is stored', async (_what, first, status) => {
      const post = await serve(first);
      await post().catch(() => {});
      const replay = { status, headers: { location: '/orders/1' }, isReplay: true };
      expect([await settledAnswer(post), post.runs()]).toMatchObject([replay, 1]);
    });
  });

  describe("the handler's own failure frees the key", () => {
    test.each([307, 402, 408, 500, 503, 504])('as a %d that comes late', async (status) => {
      const post = await serve(() => sleep(20, { status, json: {} }));
      expect([(await post()).status, await post()]).toMatchObject([status, FIRST_RUN]);
    });

    test('as a throw', async () => {
      const post = await serve(() => sleep(20).then(never));
      expect([(await post()).status, await post()]).toMatchObject([500, FIRST_RUN]);
    });

    if (seesOutside) {
      test('as a throw that the app answers with 200', async () => {
        const post = await serve(never, { rescues: true });
        expect([(await post()).status, await post()]).toMatchObject([200, FIRST_RUN]);
      });
    }
  });

  describe('a success that the client is not sent', () => {
    const cycle = {};
    cycle.self = cycle;

    async function expectHeld(post) {
      expect((await post()).status).toBe(500);
      expect([410, 500]).toContain((await post()).status);
      expect([post.runs(), post.events]).toEqual([
        1,
        expect.arrayContaining(['idempotency.kept_failure']),
      ]);
      expect(
        await post.store.resolve(KEY, RECEIPT.json, { status: 201, headers: RECEIPT.headers }),
      ).toBe(true);
      expect(await post()).toMatchObject(REPLAYED);
    }

    test.each([
      ['a BigInt', { id: 1n }],
      ['a cycle', cycle],
      ['a toJSON that throws', { toJSON: never }],
    ])('for %s never runs again, and can be repaired', async (_what, json) => {
      await expectHeld(await serve(() => ({ json })));
    });

    test('for a throw after keep() likewise', async () => {
      await expectHeld(await serve(({ context }) => (context.keep(), never())));
    });

    if (seesOutside) {
      test.each([409, 503])('for a %d from outside is never replayed', async (status) => {
        const refusal = Object.assign(new Error('No'), { status, statusCode: status });
        const commit = jest.fn(async () => {}).mockRejectedValueOnce(refusal);
        const post = await serve(() => RECEIPT, { commit });
        await post();
        expect((await post()).status).not.toBe(status);
        expect([await post.store.resolve(KEY, 1), post.runs()]).toEqual([true, 1]);
      });

      test('for a COMMIT that fails is not replayed, even meanwhile', async () => {
        const [reached, refusal] = [gate(), gate()];
        const commit = jest.fn(async () => {});
        commit.mockImplementationOnce(() => (reached.open(), refusal.then(never)));
        const post = await serve(() => RECEIPT, { commit });
        const first = post();
        await reached.then(() => sleep(40));
        expect((await post()).code).toBe('IN_FLIGHT');
        refusal.open();
        await expectHeld(Object.assign(jest.fn(post).mockReturnValueOnce(first), post));
      });
    }
  });

  const TIMEOUTS = [503, 500, 429, 202].flatMap((status) =>
    ['outside', ...(seesOutside ? ['inside'] : [])].map((where) => [status, where]),
  );

  describe.each(TIMEOUTS)('after a timeout with %d, %s the guard,', (status, where) => {
    const isInside = where === 'inside';
    // A Nest interceptor might have changed the answer.
    const late = isInside && host.startsWith('Nest') ? LOST : REPLAYED;

    /** Gives what the retry gets once the handler, which outlasts its lease, has done `end`. */
    async function retryAfter(end, atTimeout = () => {}) {
      const [timedOut, finish] = [gate(), gate()];
      async function first(call) {
        await timedOut.then(() => atTimeout(call.context));
        return finish.then(() => end(call));
      }
      const post = await serve(first, { timeout: { ms: 60, status, isInside } }, SHORT_LEASE);
      // A router has listed a route's functions before the guard meets its first request.
      if (host === 'a Koa route') await warmUp(post);
      expect((await post()).text).toBe('{"late":true}');
      timedOut.open();
      await sleep(status === 503 ? 400 : 0);
      expect((await post()).code).toBe('IN_FLIGHT');
      finish.open();
      return settledAnswer(post);
    }

    async function warmUp(post) {
      const { runs } = post;
      post.runs = () => 0;
      await post({ key: 'warm-up' });
      post.runs = () => runs() - 1;
    }

    test('the late answer is stored', async () => {
      expect(await retryAfter(() => RECEIPT)).toMatchObject(late);
    });

    if (status !== 503) return;

    test('so it is after keep() or abandon()', async () => {
      expect(
        await retryAfter(
          () => RECEIPT,
          (it) => it.keep(),
        ),
      ).toMatchObject(late);
      expect(
        await retryAfter(
          () => RECEIPT,
          (it) => it.abandon(),
        ),
      ).toMatchObject(late);
    });

    test('no answer is result-unavailable', async () => {
      expect(await retryAfter(() => undefined)).toMatchObject(LOST);
    });

    test('so is one that will not serialise', async () => {
      expect(await retryAfter(() => ({ json: { id: 1n } }))).toMatchObject(LOST);
    });

    test('a late failure frees the key', async () => {
      expect(await retryAfter(() => ({ status: 402, json: {} }))).toMatchObject(FIRST_RUN);
    });

    test('a throw abandons it', async () => {
      expect(await retryAfter(never)).toMatchObject(seesOutside ? RECOVERY : FIRST_RUN);
    });

    test('keep() and release() decide once the handler has ended', async () => {
      expect(await retryAfter(never, (it) => it.keep())).toMatchObject(LOST);
      expect(await retryAfter(never, (it) => it.release())).toMatchObject(FIRST_RUN);
    });
  });

  if (seesOutside) {
    test('a late answer never shows what a filter would have hidden', async () => {
      const filter = ({ secret: _secret, ...rest }) => rest;
      const timeout = { ms: 40, status: 503 };
      const post = await serve(() => sleep(120, { json: { id: 1, secret: 2 } }), {
        filter,
        timeout,
      });
      await post();
      const { status, text } = await settledAnswer(post);
      expect([status === 410 || text === '{"id":1}', post.runs()]).toEqual([true, 1]);
    });
  }

  describe('a client leaves,', () => {
    async function retryAfter(end, atStart = () => {}, storeOptions = SHORT_LEASE) {
      const finish = gate();
      const post = await serve(
        (call) => (atStart(call), finish.then(() => end(call))),
        {},
        storeOptions,
      );
      const first = post();
      await until(post.runs);
      first.leave();
      await sleep(30).then(finish.open);
      return settledAnswer(post);
    }

    test('and a call that its leaving has aborted abandons the key', async () => {
      expect(await retryAfter(() => AbortSignal.abort().throwIfAborted())).toMatchObject(RECOVERY);
    });

    if (/Hono|fetch|Fastify/.test(host)) {
      (/Fastify/.test(host) ? testFrom('fastify', '5.8') : test).each([
        ['throws', never],
        ['answers 502', () => ({ status: 502, json: {} })],
      ])("and a handler that has its request's signal %s: the key is abandoned", async (_, end) => {
        expect(await retryAfter(end, ({ request }) => request.signal)).toMatchObject(RECOVERY);
      });
    }

    test('and a handler that has not, and throws, frees the key', async () => {
      expect(await retryAfter(never)).toMatchObject(FIRST_RUN);
    });

    test('and a handler that returns with no answer never runs again', async () => {
      const retry = await retryAfter(() => undefined, undefined, { inFlightTtlMs: 400 });
      // There, returning nothing is an answer: an empty one, or 404.
      if (/Fastify|Nest/.test(host)) expect(retry).toMatchObject({ isReplay: true, text: '' });
      else
        expect(retry).toMatchObject(/Koa/.test(host) && isAtLeast('koa', '3') ? FIRST_RUN : LOST);
    });
  });

  test('keep() with no answer is result-unavailable at maxRunMs, until the answer comes', async () => {
    const finish = gate();
    const first = ({ context }) => (context.keep(), finish.then(() => RECEIPT));
    const post = await serve(first, {}, { inFlightTtlMs: 400, maxRunMs: 600 });
    const answer = post();
    await untilState(post.store, KEY, 'unavailable');
    expect(await post()).toMatchObject(LOST);
    finish.open();
    expect([(await answer).status, await post(), post.runs()]).toMatchObject([201, REPLAYED, 1]);
  });

  test('a stream that outlasts inFlightTtlMs holds its key', async () => {
    const stream = new PassThrough();
    const post = await serve(() => (stream.write('a'), { stream }), {}, { inFlightTtlMs: 400 });
    const first = post();
    await once(first.request, 'response').then(() => sleep(600));
    expect((await post()).code).toBe('IN_FLIGHT');
    stream.end('b');
    expect([await first, await post()]).toMatchObject([
      { text: 'ab' },
      { text: 'ab', isReplay: true },
    ]);
  });

  test('a choice that comes after the key is settled warns once', async () => {
    const [codes, contexts] = [warnings(), []];
    const post = await serve(({ context }) => (contexts.push(context), { status: 202, json: {} }));
    await post();
    for (const choice of ['release', 'keep', 'abandon']) contexts[0][choice]();
    expect([codes(), (await post()).isReplay]).toEqual([['IDEMPOTENCY_ALREADY_SETTLED'], true]);
  });

  test('a duplicate of a wrapped function is a 409, which is never stored', async () => {
    const [inner, finish] = [createStore(), gate()];
    const charge = inner.wrap(() => finish, { name: 'charge', key: () => 'order-1' });
    const running = charge();
    const post = await serve(charge, { options: { storeResponse: () => true } });
    expect(await post()).toMatchObject({ status: 409, headers: { 'retry-after': '1' } });
    await Promise.all([finish.open(), running]);
    expect(await post()).toMatchObject(FIRST_RUN);
  });

  if (seesOutside) {
    test("a replay has the first answer's Content-Language", async () => {
      const post = await serve(() => RECEIPT, { labels: true });
      const asking = (language) => post({ headers: { 'Accept-Language': language } });
      await asking('fr');
      expect((await asking('de')).headers['content-language']).toBe('fr');
    });
  }
});
