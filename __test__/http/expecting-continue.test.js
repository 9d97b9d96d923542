'use strict';

const { createIdempotencyStore, httpIdempotency } = require('../..');
const { serve } = require('../support/http');

const BODY = '{"amount":1}';
const echo = async (req, res) => res.writeHead(201).end(Buffer.concat(await req.toArray()));

/** Sends the body only after a 100, as curl does with a large one. */
async function postPolitely(post, options) {
  const headers = { Expect: '100-continue', 'Content-Length': BODY.length };
  const answer = post({ body: '', isOpen: true, headers, ...options });
  let continues = 0;
  answer.request.on('continue', () => ++continues === 1 && answer.request.end(BODY));
  return { ...(await answer), continues };
}

async function route(options) {
  const guard = httpIdempotency(createIdempotencyStore(), options);
  const post = await serve((req, res) => guard(req, res, () => echo(req, res)));
  const listen = () =>
    post.server.on('checkContinue', (req, res) =>
      guard(req, res, () => {
        res.writeContinue();
        return echo(req, res);
      }),
    );
  return { post, listen };
}

test.each([
  ['a checkContinue listener', true],
  ['no listener', false],
])('with %s the client gets one 100, and its retry a replay', async (_what, isListening) => {
  const { post, listen } = await route();
  if (isListening) listen();
  const answer = { status: 201, text: BODY, continues: 1 };
  expect(await postPolitely(post)).toMatchObject({ ...answer, isReplay: false });
  expect(await postPolitely(post)).toMatchObject({ ...answer, isReplay: true });
});

test('a guard that does not need the body leaves the 100 to the app', async () => {
  const { post, listen } = await route({ fingerprint: false });
  listen();
  expect(await postPolitely(post)).toMatchObject({ text: BODY, continues: 1 });
  expect(await postPolitely(post)).toMatchObject({ isReplay: true, continues: 0 });
});

test('a request that is refused for its headers is not asked for its body', async () => {
  const { post, listen } = await route({ maxRequestBytes: BODY.length - 1 });
  listen();
  expect(await postPolitely(post)).toMatchObject({ status: 413, continues: 0 });
  expect(await postPolitely(post, { key: null })).toMatchObject({ status: 400, continues: 0 });
});
