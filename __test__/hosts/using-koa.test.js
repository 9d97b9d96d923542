'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { bodyParser } = require('@koa/bodyparser');
const Koa = require('koa');
const compose = require('koa-compose');
const { idempotency } = require('oncekey/koa');
const { gate, never, sleep, tempDir, until } = require('../support');
const { SPEEDS, outcomes, serve } = require('../support/http');
const { testFrom } = require('../support/versions');

describe.each(SPEEDS)('with %s', (_speed, createStore) => {
  const guard = () => idempotency(createStore(), { scope: false });
  const listen = (...chain) => serve(chain.reduce((app, it) => app.use(it), new Koa()).callback());

  test('outer middleware meets an object again, and wraps it once', async () => {
    const envelope = async (ctx, next) => (
      await next(),
      (ctx.body = { id: ctx.body.id, wrapped: true })
    );
    const post = await listen(envelope, guard(), (ctx) => (ctx.body = { id: 1 }));
    const text = '{"id":1,"wrapped":true}';
    expect([await post(), await post()]).toMatchObject([{ text }, { text, isReplay: true }]);
  });

  async function expectReplayed(_how, handler, text) {
    const post = await listen(guard(), handler);
    const answer = { status: 201, text };
    expect([await post(), await post()]).toMatchObject([answer, { ...answer, isReplay: true }]);
  }

  test.each([
    ['a status alone', (ctx) => (ctx.status = 201), 'Created'],
    [
      'the raw response',
      (ctx) => ((ctx.respond = false), void setTimeout(() => ctx.res.writeHead(201).end('a'), 5)),
      'a',
    ],
  ])('an answer by %s is replayed', expectReplayed);

  testFrom('koa', '3').each([
    ['a Response', (ctx) => (ctx.body = new Response('a', { status: 201 })), 'a'],
    ['a Blob', (ctx) => ((ctx.body = new Blob(['a'])), (ctx.status = 201)), 'a'],
    ['a web stream', (ctx) => ((ctx.body = new Blob(['a']).stream()), (ctx.status = 201)), 'a'],
  ])('an answer by %s is replayed', expectReplayed);

  test('a timeout inside a composed chain does not free the key', async () => {
    const finish = gate();
    const timeout = (ctx, next) => Promise.race([next(), sleep(20).then(() => (ctx.status = 503))]);
    const pay = (ctx) => finish.then(() => (ctx.body = { id: 1 }));
    const post = await listen(guard(), compose([timeout, pay]));
    expect([(await post()).status, (await post()).code]).toEqual([503, 'IN_FLIGHT']);
    finish.open();
    await until(async () => (await post()).text === '{"id":1}');
  });

  test('a handler that has answered and calls the next middleware has not failed with it', async () => {
    jest.spyOn(console, 'error').mockImplementation(() => {});
    const pay = (ctx, next) => ((ctx.body = { id: 1 }), next());
    expect(await outcomes(await listen(guard(), pay, never), [{}, {}])).toEqual([500, 410]);
  });

  test('a Blob that cannot be read does not run again, and leaves no key in flight', async () => {
    jest.spyOn(console, 'error').mockImplementation(() => {});
    const file = path.join(tempDir(), 'receipt');
    const handler = jest.fn(async (ctx) => {
      fs.writeFileSync(file, 'paid');
      ctx.body = await fs.openAsBlob(file);
      fs.rmSync(file);
    });
    const post = await listen(guard(), handler);
    // Koa cannot send it either, so the first client gets an error or a broken connection.
    await post().catch(() => {});
    await until(async () => (await post()).status !== 409);
    expect([(await post()).status, handler.mock.calls.length]).toEqual([410, 1]);
  });

  test('an answer that only outer middleware makes is replayed', async () => {
    const envelope = (ctx, next) => next().then(() => (ctx.body = { data: ctx.state.data }));
    const post = await listen(envelope, guard(), (ctx) => (ctx.state.data = 1));
    const answer = { status: 200, text: '{"data":1}' };
    expect([await post(), await post()]).toMatchObject([answer, { ...answer, isReplay: true }]);
  });

  test('a path with no route leaves its key free', async () => {
    expect(await outcomes(await listen(guard()), [{}, {}])).toEqual([404, 404]);
  });

  test('before the parser, it leaves the body to be parsed', async () => {
    const post = await listen(guard(), bodyParser(), (ctx) => (ctx.body = ctx.request.body));
    expect((await post()).text).toBe('{"amount":1}');
    expect(await outcomes(post, [{}, { json: {} }])).toEqual(['replay', 422]);
  });

  test('two guards act as one', async () => {
    const once = guard();
    expect(await outcomes(await listen(once, once, (ctx) => (ctx.body = 'a')), [{}, {}])).toEqual([
      200,
      'replay',
    ]);
  });
});
