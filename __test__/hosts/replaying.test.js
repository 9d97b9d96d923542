'use strict';

const fs = require('node:fs');
const { Readable } = require('node:stream');
const { createIdempotencyStore } = require('../..');
const { MapAdapter } = require('../support/map-adapter');
const { sleep, times } = require('../support');
const { HOSTS, HOST_SETUPS, serveOn } = require('../support/serve-on');
const { gatedStore, outcomes } = require('../support/http');

const csv = (more) => ({ 'Content-Type': 'text/csv', ...more });
const SIZE = { 'Content-Length': String(fs.statSync(__filename).size) };

async function* slowly(...parts) {
  for (const part of parts) yield await sleep(5, Buffer.from(part));
}

const ANSWERS = Object.entries({
  JSON: () => ({
    json: { text: 'é\u0000', list: [1] },
    headers: { Location: '/a', 'X-Receipt': '7' },
  }),
  text: () => ({ text: 'é "paid"' }),
  'text that looks like JSON': () => ({ text: '{"a": 1}' }),
  'text with a type': () => ({ text: 'a,b', headers: csv() }),
  bytes: () => ({ bytes: Buffer.from([0, 255, 200]) }),
  nothing: () => ({ status: 204 }),
  'an empty 201': () => ({}),
  'a slow stream': () => ({ stream: Readable.from(slowly('a,', 'b')), headers: csv() }),
  'many chunks': () => ({ stream: Readable.from(times(3000, (at) => Buffer.from(`${at},`))) }),
  'a file': () => ({ stream: fs.createReadStream(__filename), headers: csv(SIZE) }),
});

const shown = ({ status, bytes, headers }) => ({
  status,
  bytes,
  headers: ['content-type', 'location', 'x-receipt'].map((name) => headers[name]),
});

describe.each(HOST_SETUPS)('on %s with %s', (host, _speed, createStore) => {
  test.each(ANSWERS)('%s is sent as with no guard, and replayed alike', async (_what, handle) => {
    const unguarded = await (await serveOn(host, { store: null, handle }))();
    const post = await serveOn(host, { store: createStore(), handle });
    const [first, retry] = [await post(), await post()];
    expect([shown(first), shown(retry)]).toEqual([shown(unguarded), shown(unguarded)]);
    expect([first.isReplay, retry.isReplay, post.runs()]).toEqual([false, true, 1]);
  });

  test.each([
    ['a body', () => ({ text: 'x'.repeat(2000) })],
    ['a stream', () => ({ stream: Readable.from(slowly(...times(4, () => 'x'.repeat(500)))) })],
  ])('%s over maxBodyBytes is sent whole, and its retry gets 410', async (_what, handle) => {
    const post = await serveOn(host, {
      store: createStore(),
      options: { maxBodyBytes: 1000 },
      handle,
    });
    const [first, retry] = [await post(), await post()];
    expect([first.text.length, retry.status, post.runs()]).toEqual([2000, 410, 1]);
  });
});

describe.each(HOSTS)('on %s', (host) => {
  test.each(ANSWERS)('%s does not end before it is saved', async (_what, handle) => {
    const { store, reached, finish } = gatedStore();
    const first = (await serveOn(host, { store, handle }))();
    await reached;
    expect(await Promise.race([first, sleep(30, 'held')])).toBe('held');
    finish.open();
    expect((await first).status).toBeLessThan(300);
  });

  test('neither a cookie nor credentials are stored', async () => {
    const adapter = new MapAdapter();
    const complete = jest.spyOn(adapter, 'complete');
    const handle = () => ({
      json: {},
      headers: { 'Set-Cookie': 'session=sweet', 'X-Receipt': 'seen' },
    });
    const post = await serveOn(host, { store: createIdempotencyStore({ adapter }), handle });
    const request = { headers: { Authorization: 'Bearer hidden' } };
    const cookies = [await post(request), await post(request)].map(
      (it) => it.headers['set-cookie'],
    );
    expect(cookies).toEqual([['session=sweet'], undefined]);
    expect(JSON.stringify(complete.mock.calls)).toContain('seen');
    expect(JSON.stringify(complete.mock.calls)).not.toMatch(/sweet|hidden/);
  });

  test('"storeResponse" keeps a redirect', async () => {
    const handle = () => ({ status: 303, headers: { Location: '/done' } });
    const post = await serveOn(host, {
      options: { storeResponse: (status) => status < 400 },
      handle,
    });
    const [first, retry] = [await post(), await post()];
    expect([retry.isReplay, shown(retry)]).toEqual([true, shown(first)]);
  });

  test.each(ANSWERS)('%s that it stored replays through every other host', async (what, handle) => {
    const post = await serveOn(host, { handle });
    const first = await post({ body: '{"a":1,"b":[2.5,"é"]}', path: '/pay?x=1' });
    for (const other of HOSTS) {
      const retry = await serveOn(other, { store: post.store });
      const answer = await retry({ body: '{ "b":[2.5,"é"], "a":1 }', path: '/pay?x=1' });
      // Where a response has no type, a host may add its default.
      const isTyped =
        first.headers['content-type'] && first.bytes.length > 0 && !/^(bytes|many)/.test(what);
      const type = (isTyped ? answer : first).headers['content-type'];
      expect([other, answer.isReplay, answer.status, answer.bytes, type]).toEqual([
        other,
        true,
        first.status,
        first.bytes,
        first.headers['content-type'],
      ]);
      expect(Object.keys(answer.headers).join()).not.toContain('oncekey');
      expect(await outcomes(retry, [{ path: '/pay?x=1' }])).toEqual([422]);
    }
  });
});
