'use strict';

// What is stored when the client leaves before it has the answer.

const { once } = require('node:events');
const fs = require('node:fs');
const { Readable } = require('node:stream');
const { pipeline } = require('node:stream/promises');
const compression = require('compression');
const onFinished = require('on-finished');
const { httpIdempotency } = require('../..');
const { gate, never, times } = require('../support');
const { MapAdapter } = require('../support/map-adapter');
const { SETUPS, appOn, serve } = require('../support/http');

const ROW = 'x'.repeat(1000);
const LOST = { status: 410, code: 'RESULT_UNAVAILABLE' };
const RAN_AGAIN = { text: 'ran again' };
const replayOf = (status, text) => ({ status, text, isReplay: true });

/** Sends nothing until the end, and then all of it with a full stop. */
function buffering(_req, res, next) {
  const { write, end } = res;
  let text = '';
  res.write = (chunk) => Boolean((text += chunk));
  res.end = (chunk = '') => end.call(Object.assign(res, { write }), `${text}${chunk}.`);
  next();
}

/** Writes a full stop after the end, as a compressor writes its checksum. */
function trailing(_req, res, next) {
  const { write, end } = res;
  res.end = (chunk = '') => {
    setImmediate(() => (write.call(res, `${chunk}.`), end.call(res)));
    return res;
  };
  next();
}

describe.each(SETUPS)('on %s with %s', (_framework, _speed, express, create) => {
  /**
   * Runs `respond(res, closed)` for a client that leaves as soon as the handler has started, and
   * gives the answer to its retry.
   */
  async function retryAfter(respond, { before = [], after = [], store, ...options } = {}) {
    const [started, closed] = [gate(), gate()];
    const handler = jest.fn((_req, res) => res.end('ran again'));
    handler.mockImplementationOnce(async (_req, res, next) => {
      res.on('close', closed.open);
      started.open();
      try {
        await respond(res, closed);
      } catch (error) {
        next(error);
      }
    });
    const guard = httpIdempotency(create(store), { waitMs: 20_000, ...options });
    const chain = [express.json(), ...before, guard, ...after, (...args) => void handler(...args)];
    const post = await serve(appOn(express, ...chain));
    await started.then(post().leave);
    await closed;
    return post();
  }

  /** Writes as fast as it may, and ends once `learn` tells it that the client has gone. */
  const pumpUntil = (learn) => (res) => {
    let isGone = false;
    learn(res, () => ((isGone = true), res.end()));
    (function again() {
      while (!isGone) if (!res.write(ROW)) return res.once('drain', again);
    })();
  };

  test.each([
    ["the response's close", (res, stop) => res.on('close', stop)],
    ['a listener that is ahead of the guard', (res, stop) => res.prependListener('close', stop)],
    ["the socket's close", (res, stop) => res.socket.on('close', stop)],
    ['on-finished', onFinished],
  ])('a loop that ends on %s is not replayed as whole', async (_what, learn) => {
    expect(await retryAfter(pumpUntil(learn), { maxBodyBytes: 2 ** 30 })).toMatchObject(LOST);
  });

  test.each([
    [
      'a loop',
      (res) =>
        res
          .on('drain', () => {
            while (res.write('x'));
          })
          .emit('drain'),
    ],
    [
      'a chain of callbacks',
      (res) =>
        (function again(error) {
          if (!error) res.write(ROW, again);
        })(),
    ],
  ])('%s that never stops yields, and stalls at maxBodyBytes', async (_what, pump) => {
    let hasYielded = false;
    const respond = async (res, closed) => {
      await closed;
      setImmediate(() => (hasYielded = true));
      pump(res);
    };
    expect(await retryAfter(respond, { maxBodyBytes: 10_000 })).toMatchObject(LOST);
    expect(hasYielded).toBe(true);
  });

  test('a handler that waits for drain hears close, and then writes the whole answer', async () => {
    const heard = [];
    let count = 0;
    const retry = await retryAfter(async (res, closed) => {
      // A corked response is full until the client leaves.
      res.on('close', () => heard.push('close')).cork();
      do count++;
      while (res.write(ROW));
      await once(res, 'drain').then(() => heard.push('drain'));
      await closed;
      for (const text of times(3000, () => 'y')) if (!res.write(text)) await once(res, 'drain');
      res.end();
    });
    expect(heard).toEqual(['close', 'drain']);
    expect(retry).toMatchObject(replayOf(200, ROW.repeat(count) + 'y'.repeat(3000)));
  });

  const afterwards = (respond) => (res, closed) => closed.then(() => respond(res));

  describe.each([
    ['alone', () => ({})],
    ['behind compression', () => ({ before: [compression()] })],
    ['before compression', () => ({ after: [compression()] })],
  ])('%s', (_where, mount) => {
    test.each([
      ['writeHead(500) frees the key', (res) => res.writeHead(500).end('declined'), RAN_AGAIN],
      ['a throw frees the key', never, RAN_AGAIN],
      [
        'writeHead(201) replays',
        (res) => res.writeHead(201, { Location: '/a' }).end(),
        { ...replayOf(201, ''), headers: { location: '/a' } },
      ],
      ['an empty 200 replays', (res) => setImmediate(() => res.end()), replayOf(200, '')],
      ['writes replay', (res) => res.write('a') && res.end('b'), replayOf(200, 'ab')],
      [
        'a flush and a bare end are lost',
        (res) => (res.flushHeaders(), setImmediate(() => res.end())),
        LOST,
      ],
      [
        'a type and a bare end are lost',
        (res) => res.writeHead(201, { 'Content-Type': 'text/csv' }).end(),
        LOST,
      ],
      ['a body short of its length is lost', (res) => res.set('Content-Length', 2).end('a'), LOST],
    ])('once the client has left, %s', async (_what, respond, expected) => {
      expect(await retryAfter(afterwards(respond), mount())).toMatchObject(expected);
    });
  });

  test.each([
    ['flushed headers', (res) => res.flushHeaders()],
    ['writeHead', (res) => res.writeHead(201)],
    ['an empty write', (res) => res.write('')],
    ['nothing', () => {}],
  ])('%s, and a bare end on close, is not an empty answer', async (_what, begin) => {
    expect(await retryAfter((res) => begin(res.on('close', () => res.end())))).toMatchObject(LOST);
  });

  describe.each([
    ['buffers the body', buffering],
    ['adds a trailer', trailing],
  ])('before middleware that %s,', (_what, middleware) => {
    const endOn = (target, event, res) => target.on(event, () => res.end());

    test.each([
      ['on close', (res) => endOn(res, 'close', res).write('half')],
      ['after close', (res, closed) => (res.write('half'), closed.then(() => res.end()))],
      // Only HTTP/2 aborts a request that has been read, and it does so before `close`.
      [
        'on aborted or close',
        (res) => {
          // Node throws at a head that is sent during `aborted`, with or without the guard.
          res.flushHeaders();
          endOn(res.req, 'aborted', res);
          endOn(res, 'close', res).write('half');
        },
      ],
    ])('a bare end %s does not make half an answer whole', async (_when, respond) => {
      expect(await retryAfter(respond, { after: [middleware] })).toMatchObject(LOST);
    });

    test.each([
      ['a write and an end', (res) => (res.write('b'), res.end())],
      ['an end with a chunk', (res) => res.end('b')],
    ])('%s after close complete the answer', async (_how, finish) => {
      const respond = (res, closed) => (res.write('a'), closed.then(() => finish(res)));
      expect(await retryAfter(respond, { after: [middleware] })).toMatchObject(
        replayOf(200, 'ab.'),
      );
    });
  });

  test('a pipeline that starts after the client has left frees nothing', async () => {
    const retry = await retryAfter(afterwards((res) => pipeline(Readable.from(['a']), res)));
    expect([410, 'a']).toContain(retry.isReplay ? retry.text : retry.status);
  });

  test('a handler that looks at res.closed, and then fails, frees the key', async () => {
    const respond = afterwards((res) => res.sendStatus(res.closed === false ? 500 : 499));
    expect(await retryAfter(respond)).toMatchObject(RAN_AGAIN);
  });

  test('an error page after a write is not replayed as part of the answer', async () => {
    const retry = await retryAfter(afterwards((res) => (res.write('half'), never())));
    expect(retry).toMatchObject(LOST);
  });

  test('a pipeline that has yet to write when the client leaves frees nothing', async () => {
    async function* rows(closed) {
      yield await closed.then(() => 'a');
    }
    const retry = await retryAfter((res, closed) => pipeline(rows(closed), res));
    expect([410, 'a']).toContain(retry.isReplay ? retry.text : retry.status);
  });

  test('a file that is piped after the client has left is stored whole', async () => {
    const retry = await retryAfter(afterwards((res) => fs.createReadStream(__filename).pipe(res)));
    expect(retry).toMatchObject(replayOf(200, fs.readFileSync(__filename, 'utf8')));
  });

  test('sendFile after the client has left is recorded at once', async () => {
    const respond = afterwards((res) => res.sendFile(__filename, { dotfiles: 'allow' }));
    expect(await retryAfter(respond, { store: { inFlightTtlMs: 1000 } })).toMatchObject(LOST);
  });

  // The 2 s of silence are longer than these leases.
  test('a response that goes silent is recorded as lost before its lease ends', async () => {
    const silences = [
      (res) => res.write('half'),
      afterwards((res) => res.writeHead(200)),
      afterwards((res) => res.write('')),
      (res) => {
        let isGone = false;
        res.on('close', () => (isGone = true));
        (function again() {
          while (!isGone) if (!res.write(ROW)) return res.once('drain', again);
        })();
      },
    ];
    const options = { store: { inFlightTtlMs: 1000 }, maxBodyBytes: 2 ** 30 };
    const unrenewable = { store: { adapter: new MapAdapter(), inFlightTtlMs: 1900 } };
    const retries = await Promise.all([
      ...silences.map((respond) => retryAfter(respond, options)),
      retryAfter(silences[0], unrenewable),
    ]);
    expect(retries).toMatchObject(retries.map(() => LOST));
  });
});
