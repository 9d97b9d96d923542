'use strict';

const { once } = require('node:events');
const http = require('node:http');
const net = require('node:net');
const { PassThrough, Readable } = require('node:stream');
const { MemoryAdapter, createIdempotencyStore } = require('../..');
const { defer, gate, sleep, until, untilState, warnings } = require('../support');
const { HOSTS, HOST_SETUPS, serveOn } = require('../support/serve-on');
const { outcomes } = require('../support/http');
const { isAtLeast } = require('../support/versions');
const { start } = require('../support/programs');

const isNest12 = (host) => host.startsWith('Nest') && isAtLeast('@nestjs/core', '12');

const KEY = { key: 'key-1' };
const SHORT_LEASE = { inFlightTtlMs: 300, maxRunMs: 60_000 };

const fail = () => {
  throw new Error('declined');
};

/** A handler that does `first` on its first run, and afterwards says whether it is a recovery. */
function firstThenRecovered(first) {
  let runs = 0;
  return (call) => (runs++ === 0 ? first(call) : { json: { recovered: call.context.recovered } });
}

/** The first answer to a retry that is not "in flight". */
async function settledAnswer(post) {
  let answer;
  await until(async () => (answer = await post()).code !== 'IN_FLIGHT');
  return answer;
}

describe.each(HOST_SETUPS)('on %s with %s', (host, _speed, createStore) => {
  const serve = (first, options, app) =>
    serveOn(host, { store: createStore(options), handle: firstThenRecovered(first), ...app });

  test.each([
    ['a throw', fail, 500],
    ['a refusal', () => ({ status: 402, json: {} }), 402],
    ['release()', ({ context }) => (context.release(), { json: {} }), 201],
  ])('%s frees the key', async (_what, first, status) => {
    const post = await serve(first);
    expect([(await post()).status, (await post()).text]).toEqual([status, '{"recovered":false}']);
  });

  test('keep() stores a refusal', async () => {
    const post = await serve(
      ({ context }) => (context.keep(), { status: 402, json: { why: 'funds' } }),
    );
    await post();
    expect(await post()).toMatchObject({ status: 402, text: '{"why":"funds"}', isReplay: true });
  });

  test('a throw after keep() does not run again', async () => {
    const post = await serve(({ context }) => (context.keep(), fail()));
    const expected = host === 'Koa' || host === 'fetch' ? 410 : 'replay';
    expect([await outcomes(post, [{}, {}]), post.runs()]).toEqual([[500, expected], 1]);
  });

  test('a throw after abandon() holds the key, and the next run is a recovery', async () => {
    const post = await serve(({ context }) => (context.abandon(), fail()), SHORT_LEASE);
    expect([(await post()).status, (await settledAnswer(post)).text]).toEqual([
      500,
      '{"recovered":true}',
    ]);
  });

  // Elsewhere the handler itself serialises, and so it throws.
  if (/Fastify|Nest|Koa/.test(host)) {
    test('a result that cannot be serialised does not run again', async () => {
      warnings();
      const post = await serve(() => ({ json: { amount: 1n } }));
      const expected = host === 'Koa' ? 410 : 'replay';
      expect([await outcomes(post, [{}, {}]), post.runs()]).toEqual([[500, expected], 1]);
    });
  }

  test.each([
    ['JSON', () => ({ json: { paid: true } }), '{"paid":true}'],
    ['nothing', () => ({ status: 204 }), ''],
    ['a stream', () => ({ stream: Readable.from([Buffer.from('a'), Buffer.from('b')]) }), 'ab'],
  ])(
    'a client leaves, and a handler that outlasts its lease gives %s',
    async (what, answer, text) => {
      const finish = gate();
      const post = await serve(() => finish.then(answer), SHORT_LEASE);
      const first = post();
      await until(post.runs);
      first.leave();
      await sleep(450);
      expect((await post()).code).toBe('IN_FLIGHT');
      finish.open();
      // On Express a stream is piped, and a pipe does not start to a client that has left.
      const isLost = what === 'a stream' && (host.endsWith('Express') || isNest12(host));
      const expected = isLost ? { status: 410 } : { isReplay: true, text };
      expect([await settledAnswer(post), post.runs()]).toMatchObject([expected, 1]);
    },
  );

  test('a client leaves, and the handler then fails: the retry runs', async () => {
    const finish = gate();
    const post = await serve(() => finish.then(fail));
    const first = post();
    await until(post.runs);
    first.leave();
    await sleep(20).then(finish.open);
    expect((await settledAnswer(post)).text).toBe('{"recovered":false}');
  });

  test('a stream that breaks is never replayed as whole, and does not run again', async () => {
    const stream = new PassThrough();
    const post = await serve(() => (stream.write('half'), { stream }));
    const first = post();
    await once(first.request, 'response');
    stream.destroy(new Error('The disk failed'));
    // Koa 2 leaves that client waiting.
    first.catch(() => {});
    expect([(await settledAnswer(post)).status, post.runs()]).toEqual([410, 1]);
  });

  test('an endless stream is stopped when its client leaves', async () => {
    const stream = new Readable({
      read: () => void setImmediate(() => stream.push('x'.repeat(1000))),
    });
    const post = await serve(() => ({ stream }), {}, { options: { maxBodyBytes: 100_000 } });
    const first = post();
    await once(first.request, 'response');
    first.leave();
    // Nest's Express adapter only pipes, which stops reading but leaves the stream open.
    await until(() => stream.destroyed || stream.isPaused());
    expect([(await settledAnswer(post)).status, post.runs()]).toEqual([410, 1]);
  });

  test('a stream that goes on for seconds after its client has left is not cut off', async () => {
    const stream = new PassThrough();
    const post = await serve(() => (stream.write('.'), { stream }));
    const first = post();
    await once(first.request, 'response');
    first.leave();
    for (let chunks = 0; chunks < 10; chunks++) await sleep(250).then(() => stream.write('.'));
    stream.end();
    // These stop a Node stream themselves when the client leaves.
    const expected =
      /express|koa/i.test(host) || isNest12(host) ? { status: 410 } : { text: '.'.repeat(11) };
    expect(await settledAnswer(post)).toMatchObject(expected);
  });

  test('a stream that goes silent after its client has left gives 410', async () => {
    const stream = new PassThrough();
    const post = await serve(() => (stream.write('half'), { stream }), SHORT_LEASE);
    const first = post();
    await once(first.request, 'response');
    first.leave();
    expect([(await settledAnswer(post)).status, post.runs()]).toEqual([410, 1]);
  });

  test("after the framework's usual timeout, a handler that succeeds never runs again", async () => {
    const finish = gate();
    const post = await serve(() => finish.then(() => ({ json: {} })), SHORT_LEASE, {
      timeoutMs: 100,
    });
    expect([408, 503, 504]).toContain((await post()).status);
    await sleep(450);
    expect((await post()).code).toBe('IN_FLIGHT');
    finish.open();
    const { isReplay, status } = await settledAnswer(post);
    expect([isReplay || status === 410, post.runs()]).toEqual([true, 1]);
  });
});

describe.each(HOSTS)('on %s', (host) => {
  test('a store that is down gives 503, and nothing runs', async () => {
    class DownAdapter extends MemoryAdapter {
      reserve = async () => fail();
    }
    const store = createIdempotencyStore({ adapter: new DownAdapter(), onEvent() {} });
    const post = await serveOn(host, { store });
    expect([await post(), post.runs()]).toMatchObject([
      { status: 503, code: 'STORE_UNAVAILABLE' },
      0,
    ]);
  });

  test('a stream is read no further ahead than its client reads', async () => {
    let [rows, isOver] = [0, false];
    const stream = new Readable({
      read: () => void (rows++, stream.push(isOver ? null : 'x\n'.repeat(512))),
    });
    const post = await serveOn(host, {
      handle: () => ({ stream }),
      options: { maxBodyBytes: 1e9 },
    });
    const request = http.request({
      host: '127.0.0.1',
      port: post.port,
      method: 'POST',
      path: '/pay',
    });
    // With no client to hold it back, it would be read up to the limit, during later tests.
    defer(() => ((isOver = true), request.destroy()));
    await once(
      request
        .on('error', () => {})
        .setHeader('Idempotency-Key', 'k')
        .end(),
      'response',
    );
    let before;
    await until(async () => ((before = rows), await sleep(200), rows === before));
    // The sockets' buffers take some megabytes.
    expect(rows).toBeLessThan(30_000);
  });

  test('a client that leaves in the middle of its body reserves nothing', async () => {
    const post = await serveOn(host, { options: { scope: () => sleep(10, '') } });
    const first = post({ body: '{"amount', isOpen: true });
    await sleep(40).then(first.leave);
    await untilState(post.store, KEY, 'absent');
    expect([(await post()).text, post.runs()]).toEqual(['{"run":1}', 1]);
  });

  test('nor does one that leaves before its body is read', async () => {
    const [asked, left] = [gate(), gate()];
    const scope = () => (asked.open(), left.then(() => ''));
    const post = await serveOn(host, { options: { scope } });
    const first = post({ body: '{"amount', isOpen: true });
    // Where a parser comes first, the guard is never reached.
    await Promise.race([asked, sleep(200)]).then(first.leave);
    await sleep(40).then(left.open);
    await sleep(40);
    expect([(await post()).text, post.runs()]).toEqual(['{"run":1}', 1]);
  });

  test('a client that leaves while the key is being reserved gives it back', async () => {
    const [reached, finish] = [gate(), gate()];
    class LateAdapter extends MemoryAdapter {
      reserve = (...args) => (reached.open(), finish.then(() => super.reserve(...args)));
    }
    const post = await serveOn(host, {
      store: createIdempotencyStore({ adapter: new LateAdapter() }),
    });
    const first = post();
    await reached.then(first.leave);
    await sleep(100).then(finish.open);
    expect([(await settledAnswer(post)).text, post.runs()]).toEqual(['{"run":1}', 1]);
  });
});

test('on Fastify, tiny rows for a client that never reads fit a small heap', async () => {
  const server = await start('stream-tiny-rows', { host: 'Fastify' }, { heapMib: 128 });
  const client = net.connect(server.report, '127.0.0.1').on('error', () => {});
  defer(() => client.destroy());
  client.write('POST /pay HTTP/1.1\r\nHost: a\r\nIdempotency-Key: k\r\nContent-Length: 0\r\n\r\n');
  let rows = 0;
  await until(async () => {
    const before = rows;
    rows = await sleep(200).then(() => server.ask('rows'));
    return rows > 0 && rows === before;
  });
  expect(server.process.exitCode).toBe(null);
});
