'use strict';

const { once } = require('node:events');
const fs = require('node:fs');
const { Readable, pipeline } = require('node:stream');
const compression = require('compression');
const cors = require('cors');
const { httpIdempotency } = require('../..');
const { gate, never, sleep, until } = require('../support');
const { IS_HTTP2, SETUPS, appOn, counter, decoded, serve } = require('../support/http');

const ref = { key: 'key-1' };
const FILE = require.resolve('../../package-lock.json');
const LONG_TEXT = 'compress me '.repeat(500);

const ANSWERS = {
  json: (res) => res.status(201).json({ id: 1 }),
  'send text': (res) => res.send('ok'),
  'send bytes': (res) => res.send(Buffer.from([0, 255, 10])),
  'end in hex': (res) => res.end('00ff', 'hex'),
  'no content': (res) => res.sendStatus(204),
  'flushed, no content': (res) => (res.status(204).flushHeaders(), setTimeout(() => res.end(), 5)),
  'write and end': (res) => (res.write('a'), setTimeout(() => res.end('é'), 5)),
  'a reused buffer': (res) => {
    const buffer = Buffer.from('a');
    res.write(buffer, () => res.end(buffer.fill('b')));
  },
  'a stated length': (res) => (
    res.set('Content-Length', 2).write('ab'),
    setTimeout(() => res.end(), 50)
  ),
  writeHead: (res) => res.writeHead(201, { Location: '/a', Link: ['<a>', '<b>'] }).end(),
  'writeHead with a list': (res) => res.writeHead(201, 'Made', ['X-A', '1', 'X-B', '2']).end('x'),
  'a download': (res) => res.attachment('café.txt').write('a', () => res.end()),
  'a removed header': (res) => (res.removeHeader('X-Powered-By'), res.end()),
  pipe: (res) => fs.createReadStream(FILE).pipe(res),
  sendFile: (res) => res.sendFile(FILE, { dotfiles: 'allow' }),
  redirect: (res) => (res.req.idempotency.keep(), res.redirect(303, '/done')),
};

async function* failing() {
  yield 'a';
  await sleep(5).then(never);
}

function answerOf({ status, bytes, headers }) {
  const framing = ['date', 'content-length', 'transfer-encoding', 'idempotency-replayed'];
  const kept = Object.entries(headers).filter(([name]) => !framing.includes(name));
  return { status, body: bytes.toString('base64'), headers: Object.fromEntries(kept) };
}

describe.each(SETUPS)('on %s with %s', (_framework, _speed, express, create) => {
  async function route(respond, { before = [], after = [], ...options } = {}) {
    const store = create();
    const handler = jest.fn(respond);
    const chain = [...before, httpIdempotency(store, options), ...after];
    const post = await serve(appOn(express, ...chain, (req, res, next) => handler(req, res, next)));
    return { store, post, runs: () => handler.mock.calls.length };
  }

  test.each(Object.keys(ANSWERS))('%s is stored before it is seen, and replays', async (way) => {
    const { store, post, runs } = await route((_req, res) => ANSWERS[way](res));
    const first = await post();
    expect((await store.inspect(ref)).state).toBe('completed');
    const replay = await post();
    expect(answerOf(replay)).toEqual(answerOf(first));
    expect([replay.isReplay, runs()]).toEqual([true, 1]);
  });

  test('cookies are not stored, and earlier middleware sets its own headers', async () => {
    const requestId = (req, res, next) => next(void res.set('X-Request-Id', req.headers.origin));
    const { post } = await route((_req, res) => res.cookie('session', 'a').set('X-Own', 1).end(), {
      before: [cors({ origin: true }), requestId],
    });
    expect((await post({ headers: { origin: 'a' } })).headers['set-cookie']).toHaveLength(1);
    const { headers } = await post({ headers: { origin: 'b' } });
    expect(headers).toMatchObject({
      'access-control-allow-origin': 'b',
      'x-request-id': 'b',
      'x-own': '1',
    });
    expect(headers['set-cookie']).toBeUndefined();
  });

  test("what the handler appends goes after the retry's own value", async () => {
    const own = (req, res, next) => next(void res.set('Server-Timing', req.headers.origin));
    const { post } = await route((_req, res) => res.append('Server-Timing', 'db').end(), {
      before: [own],
    });
    await post({ headers: { origin: 'a' } });
    expect((await post({ headers: { origin: 'b' } })).headers['server-timing']).toBe('b, db');
  });

  test('an earlier end that sends its chunk through write still can', async () => {
    function viaWrite(_req, res, next) {
      const end = res.end.bind(res);
      res.end = (chunk) => (res.write(chunk), end());
      next();
    }
    const { post } = await route(counter(), { before: [viaWrite] });
    expect([(await post()).text, (await post()).text]).toEqual(['run 1', 'run 1']);
  });

  test('cors mounted after it is part of the answer', async () => {
    const { post } = await route(counter(), { after: [cors()] });
    await post();
    expect((await post()).headers['access-control-allow-origin']).toBe('*');
  });

  describe.each(['before', 'after'])('with compression mounted %s', (where) => {
    const accepting = (coding) => ({ headers: coding ? { 'Accept-Encoding': coding } : {} });

    test.each(['gzip', 'br', ''])('an answer to %j decodes for every retry', async (first) => {
      const { post } = await route((_req, res) => res.send(LONG_TEXT), {
        [where]: [compression()],
      });
      expect((await post(accepting(first))).headers['content-encoding'] ?? '').toBe(first);
      for (const coding of ['gzip', 'br', 'identity', '']) {
        const replay = await post(accepting(coding));
        expect([undefined, coding]).toContain(replay.headers['content-encoding']);
        expect([replay.isReplay, decoded(replay)]).toEqual([true, LONG_TEXT]);
      }
    });

    test('the answer to a client that left is stored', async () => {
      const late = (_req, res) => res.on('close', () => setImmediate(() => res.send(LONG_TEXT)));
      const { post, runs } = await route(late, { [where]: [compression()], waitMs: 10_000 });
      const first = post(accepting('gzip'));
      await until(runs).then(first.leave);
      expect(decoded(await post())).toBe(LONG_TEXT);
    });
  });

  test('a failure frees the key before it is seen', async () => {
    const { store, post } = await route((_req, res) => res.sendStatus(402));
    expect((await post()).status).toBe(402);
    expect((await store.inspect(ref)).state).toBe('absent');
  });

  test('storeResponse, keep() and release() decide what is stored', async () => {
    const respond = (req, res) => {
      req.idempotency[req.query.say]?.();
      if (req.query.status === '500') never();
      res.status(Number(req.query.status)).end(req.idempotency.key);
    };
    const { post } = await route(respond, { storeResponse: (status) => status === 402 });
    const replays = async (query) => {
      await post({ key: query, path: `/?${query}` });
      return (await post({ key: query, path: `/?${query}` })).isReplay;
    };
    const queries = ['status=402', 'status=200', 'status=500&say=keep', 'status=402&say=release'];
    expect(await Promise.all(queries.map(replays))).toEqual([true, false, true, false]);
  });

  test('the first end fixes the answer, even if the handler then throws', async () => {
    const seen = [];
    const { post } = await route((_req, res) => {
      res.status(201).end('first');
      seen.push(res.headersSent, res.writableEnded);
      res.status(500).write('more');
      res.end('second');
      never();
    });
    expect(await post()).toMatchObject({ status: 201, text: 'first' });
    expect(await post()).toMatchObject({ status: 201, text: 'first', isReplay: true });
    expect(seen).toEqual([true, true]);
  });

  test('a response over maxBodyBytes is sent, and its retry gets 410', async () => {
    const { post, runs } = await route((_req, res) => res.send('12345'), { maxBodyBytes: 4 });
    expect((await post()).text).toBe('12345');
    expect(await post()).toMatchObject({ status: 410, code: 'RESULT_UNAVAILABLE' });
    expect(runs()).toBe(1);
  });

  test('a stream keeps streaming, with back-pressure', async () => {
    const [isBlocked, chunk] = [gate(), Buffer.alloc(64 * 1024)];
    const { post } = await route(async (_req, res) => {
      while (res.write(chunk));
      await once(res, 'drain').then(isBlocked.open);
      await hasHead;
      res.end();
    });
    const answer = post();
    const hasHead = once(answer.request, 'response');
    await isBlocked;
    expect((await answer).bytes.length % chunk.length).toBe(0);
  });

  test.each([
    ['an error after write', (res, next) => res.write('a', () => next(new Error()))],
    ['a broken pipe', (res) => pipeline(Readable.from(failing()), res, () => {})],
  ])('%s is recorded as unavailable', async (_what, respond) => {
    const { post, runs } = await route((_req, res, next) => respond(res, next), { waitMs: 10_000 });
    // On HTTP/2 Express resets the stream with no error code, which Node's client takes for an end.
    const first = await post().then(
      ({ text }) => text,
      () => 'broken',
    );
    expect(IS_HTTP2 ? ['broken', 'a'] : ['broken']).toContain(first);
    expect([(await post()).status, runs()]).toEqual([410, 1]);
  });

  test('a client that leaves mid-stream frees nothing, and the whole answer is stored', async () => {
    const { post } = await route(
      (_req, res) => res.on('close', () => (res.write('b'), res.end('c'))).write('a'),
      { waitMs: 10_000 },
    );
    const first = post();
    await once(first.request, 'response').then(first.leave);
    expect(await post()).toMatchObject({ text: 'abc', isReplay: true });
  });
});
