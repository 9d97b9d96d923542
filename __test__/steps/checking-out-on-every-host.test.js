'use strict';

const { createIdempotencyStore } = require('../..');
const { gate, never, until, untilState } = require('../support');
const { decline, statesOf } = require('../support/steps');
const { EVERY_HOST, serveSurrounded } = require('../support/surroundings');

const VECTORS = require('../fixtures/format-2-requests/step-keys.json');

const KEY = { key: 'key-1' };
const PAID = { status: 201, text: '{"charge":"ch_1"}' };

describe.each(EVERY_HOST)('on %s', (host) => {
  /** The first run charges and then does `first`. Later ones answer with that charge. */
  async function serve(first, app) {
    const store = createIdempotencyStore({ onAbandoned: 'reject' });
    async function handle({ context }) {
      const isFirst = post.runs() === 1;
      const charge = await context.step('charge', isFirst ? () => 'ch_1' : never);
      return isFirst ? first(context) : { json: { charge } };
    }
    const post = await serveSurrounded(host, { store, handle, ...app });
    return { post, store };
  }

  test.each([
    ['a throw', decline, 500],
    ['a 402', () => ({ status: 402, json: {} }), 402],
    ['release()', ({ release }) => (release(), { status: 202, json: {} }), 202],
  ])('after %s the same request goes on, and another is refused', async (_what, first, status) => {
    const { post, store } = await serve(first);
    expect((await post()).status).toBe(status);
    expect(await store.inspect(KEY)).toMatchObject({ state: 'interrupted', status });
    expect((await post({ json: { other: true } })).status).toBe(422);
    expect([await post(), await post()]).toMatchObject([PAID, { ...PAID, isReplay: true }]);
  });

  test.each(VECTORS)('the key of the step $name never changes', async (vector) => {
    const { name, scope, request, key } = vector;
    const handle = async ({ context }) => ({ json: [await context.step(name, (it) => it.key)] });
    const post = await serveSurrounded(host, { handle, options: scope && { scope: () => scope } });
    expect(JSON.parse((await post(request)).text)).toEqual([key]);
  });

  test('a kept 5xx still shows its steps', async () => {
    const { post, store } = await serve(({ keep }) => (keep(), { status: 502, json: {} }));
    await post();
    expect(await statesOf(store, KEY)).toEqual(['failed', { charge: 'done' }]);
  });

  test('keep() makes a failure final', async () => {
    const { post } = await serve(({ keep }) => (keep(), { status: 402, json: {} }));
    await post();
    expect([await post(), post.runs()]).toMatchObject([{ status: 402, isReplay: true }, 1]);
  });

  test.each([
    ['interrupts the key', () => {}, 'interrupted'],
    ['leaves it unavailable after keep()', ({ keep }) => keep(), 'unavailable'],
  ])('a timeout that costs the answer %s', async (_what, end, seen) => {
    // A fetch handler is not told of a timeout outside it.
    const state = host === 'fetch' ? 'unavailable' : seen;
    const finish = gate();
    const timeout = { ms: 200, status: 503 };
    const { post, store } = await serve((context) => finish.then(() => end(context)), { timeout });
    expect((await post()).status).toBe(503);
    finish.open();
    await untilState(store, KEY, state);
    expect(await statesOf(store, KEY)).toEqual([state, { charge: 'done' }]);
  });

  test('a job finishes for a client that never came back, and its late retry replays', async () => {
    const { post, store } = await serve(decline);
    await post();
    const finish = async ({ step }) => ({ charge: await step('charge', never) });
    await until(() => store.resume(KEY, finish, { status: 201, headers: { Location: '/1' } }));
    expect(await post()).toMatchObject({ ...PAID, isReplay: true, headers: { location: '/1' } });
  });
});
