'use strict';

// Each host's usual CORS, compression, login and validation, as `support/hosts` mounts them.

const { Readable } = require('node:stream');
const { TOKEN } = require('../support/hosts/common');
const { gate, until } = require('../support');
const { HOST_SETUPS, serveOn } = require('../support/serve-on');
const { decoded, outcomes } = require('../support/http');

const LONG = 'paid '.repeat(1000);
const TEXT = { 'Content-Type': 'text/plain' };

const ANSWERS = [
  ['JSON', () => ({ json: { text: LONG } })],
  ['short JSON', () => ({ json: { id: 1 } })],
  ['text', () => ({ text: LONG })],
  [
    'a stream',
    () => ({ stream: Readable.from([Buffer.from(LONG), Buffer.from(LONG)]), headers: TEXT }),
  ],
  ['nothing', () => ({ status: 204 })],
  ['a refusal', () => ({ status: 402, json: { text: LONG } })],
  ['a throw', () => Promise.reject(Object.assign(new Error('declined'), { stack: '' }))],
];

const from = (site, { encoding = 'gzip', token = TOKEN, ...request } = {}) => ({
  headers: {
    Origin: `https://${site}.example`,
    Authorization: `Bearer ${token}`,
    'Accept-Encoding': encoding,
  },
  ...request,
});

/** All but what differs between any two responses, and how the body is framed. */
function shown(answer) {
  const differing = /^(date|x-request-id|content-length|transfer-encoding)$/;
  const headers = Object.entries(answer.headers).filter(([name]) => !differing.test(name));
  return { status: answer.status, headers: Object.fromEntries(headers), text: decoded(answer) };
}

describe.each(HOST_SETUPS)('on %s with %s', (host, _speed, createStore) => {
  const serve = (handle, store = createStore()) =>
    serveOn(host, { store, handle, hasPlugins: true });

  test.each(ANSWERS)('%s reaches the client as with no guard', async (_what, handle) => {
    const [plain, guarded] = [await serve(handle, null), await serve(handle)];
    expect(shown(await guarded(from('a')))).toEqual(shown(await plain(from('a'))));
  });

  describe.each([
    ['gzip', 'identity'],
    ['identity', 'gzip'],
    ['gzip', 'gzip'],
  ])('first in %s and then in %s', (first, second) => {
    test.each(ANSWERS.slice(0, 4))(
      'the replay of %s decodes to the same body',
      async (_what, handle) => {
        const post = await serve(handle);
        const answer = await post(from('a', { encoding: first }));
        const retry = await post(from('a', { encoding: second }));
        expect([retry.isReplay, decoded(retry)]).toEqual([true, decoded(answer)]);
        expect([undefined, second]).toContain(retry.headers['content-encoding']);
      },
    );
  });

  test('a replay and each refusal have their own CORS headers and request id', async () => {
    const finish = gate();
    const post = await serve(() => finish);
    const plainly = (site, request) => post(from(site, { encoding: 'identity', ...request }));
    const running = plainly('first');
    await until(post.runs);
    const answers = { busy: await plainly('busy') };
    finish.open({ json: {} });
    const first = await running;
    answers.replay = await plainly('replay');
    answers.other = await plainly('other', { json: { amount: 2 } });
    answers.keyless = await plainly('keyless', { key: null });
    expect(Object.values(answers).map(({ status }) => status)).toEqual([409, 201, 422, 400]);
    for (const [site, { headers }] of Object.entries(answers)) {
      expect(headers['access-control-allow-origin']).toBe(`https://${site}.example`);
      expect(headers['access-control-expose-headers']).toBe('Idempotency-Replayed, Retry-After');
      expect(headers['x-request-id']).toMatch(/^[\da-f-]{36}$/);
      expect(headers['x-request-id']).not.toBe(first.headers['x-request-id']);
    }
  });

  test('a caller who is refused gets no replay', async () => {
    const requests = [from('a'), from('a', { token: 'wrong' }), from('a')];
    expect(await outcomes(await serve(), requests)).toEqual([201, 401, 'replay']);
  });

  test('the body is compared as it was sent, and the handler gets it validated', async () => {
    const post = await serve(({ body }) => ({ json: body }));
    const sending = (json) => from('a', { json, encoding: 'identity' });
    expect((await post(sending({ amount: '1', note: 'a' }))).text).toBe('{"amount":1}');
    const bodies = [
      { note: 'a', amount: '1' },
      { amount: 1, note: 'a' },
      { amount: '1', note: 'b' },
    ];
    expect(await outcomes(post, bodies.map(sending))).toEqual(['replay', 422, 422]);
  });

  test('a body that is not valid leaves the key free', async () => {
    const requests = [from('a', { json: { amount: 'much' } }), from('a')];
    expect(await outcomes(await serve(), requests)).toEqual([400, 201]);
  });
});
