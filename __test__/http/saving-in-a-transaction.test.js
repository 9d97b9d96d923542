'use strict';

// What a route stores through a transaction. The clients are in `transactions/`.

const http = require('node:http');
const compression = require('compression');
const { httpIdempotency, idempotencyKey } = require('../..');
const { SECRET, gate, open, until, warnings } = require('../support');
const { EXPRESSES, appOn, decoded, serve } = require('../support/http');

const PDF = { 'Content-Type': 'application/pdf' };
const CSV = { 'content-type': 'text/csv' };

async function openShop() {
  const { store, client: db } = await open('better-sqlite3', { secret: SECRET });
  const save = (req, ...what) => db.transaction(() => req.idempotency.saveInSync(db, ...what))();
  function saveAndUndo(req, ...what) {
    db.exec('BEGIN');
    req.idempotency.saveInSync(db, ...what);
    db.exec('ROLLBACK');
  }
  const state = async () => (await store.inspect({ key: 'key-1' })).state;
  return { store, db, save, saveAndUndo, state };
}

const shown = ({ status, headers, bytes }) => ({
  status,
  bytes,
  headers: ['content-type', 'location', 'x-receipt'].map((name) => headers[name]),
});

describe.each(EXPRESSES)('on %s', (_name, express) => {
  async function route(handler, { before = [], after = [], options, settings = {} } = {}) {
    const shop = await openShop();
    const guard = httpIdempotency(shop.store, options);
    const run = (req, res) => handler(res, (...what) => shop.save(req, ...what), shop, req);
    const application = appOn(express, express.json(), ...before, guard, ...after, run);
    for (const [name, value] of Object.entries(settings)) application.set(name, value);
    return Object.assign(await serve(application), shop);
  }

  test.each([
    ['an object', (res, save) => res.json(save({ at: new Date(0), text: 'é' }))],
    ['a string, as JSON', (res, save) => res.json(save('paid'))],
    ['null', (res, save) => res.json(save(null))],
    ['bytes', (res, save) => res.send(save(Buffer.from([0, 255])))],
    ['bytes with a type', (res, save) => res.set(PDF).send(save(Buffer.of(1), { headers: PDF }))],
    ['text with a type', (res, save) => res.set(CSV).send(save('é,"b"', { headers: CSV }))],
    ['text with a type already set', (res, save) => res.type('text').send(save('paid'))],
    ['JSON under a type of its own', (res, save) => res.type('application/a+json').json(save({}))],
    ['nothing', (res, save) => res.status(204).send(save(undefined, { status: 204 }))],
    ['a refusal', (res, save) => res.status(402).json(save({}, { status: 402 }))],
    [
      'headers already set',
      (res, save) => res.location('/a').set('X-Receipt', ['1', '2']).json(save({})),
    ],
  ])('the retry of %s is the first response', async (_what, handler) => {
    const [post, codes] = [await route(handler), warnings()];
    const [first, retry] = [await post(), await post()];
    expect(first.status).toBeLessThan(500);
    expect([retry.isReplay, shown(retry), codes()]).toEqual([true, shown(first), []]);
  });

  test("the app's JSON settings apply, so a replay shows no hidden field", async () => {
    const settings = {
      'json replacer': (name, value) =>
        name === 'secret' ? undefined : typeof value === 'bigint' ? `${value}` : value,
      'json spaces': 2,
      'json escape': true,
    };
    const post = await route((res, save) => res.json(save({ n: 1n, a: '<&>', secret: 1 })), {
      settings,
    });
    const text = '{\n  "n": "1",\n  "a": "\\u003c\\u0026\\u003e"\n}';
    expect([(await post()).text, (await post()).text]).toEqual([text, text]);
  });

  test.each([
    ['the response', (res) => res],
    ["the app's response", (res) => res.app.response],
    ["Express's response", () => express.response],
  ])('a replay shows nothing that a wrapper of send on %s hides', async (_where, ownerOf) => {
    function hide(_req, res, next) {
      const owner = ownerOf(res);
      const { send } = owner;
      if (!jest.isMockFunction(send)) {
        jest.spyOn(owner, 'send').mockImplementation(function (text) {
          return send.call(this, text.replace('secret', '***'));
        });
      }
      next();
    }
    const post = await route((res, save) => res.json(save('a secret')), { before: [hide] });
    const shown = { text: '"a ***"' };
    expect([await post(), await post()]).toMatchObject([shown, { ...shown, isReplay: true }]);
  });

  test("earlier middleware's headers are the retry's own, and a cookie is not stored", async () => {
    let requests = 0;
    const before = [(_req, res, next) => next(void res.set('X-Request-Id', `${++requests}`))];
    const headers = { 'Set-Cookie': 'b=2' };
    const post = await route((res, save) => res.cookie('a', '1').json(save({}, { headers })), {
      before,
    });
    await post();
    const retry = await post();
    expect([retry.headers['x-request-id'], retry.headers['set-cookie']]).toEqual(['2', undefined]);
  });

  test.each(['before', 'after'])('compression %s the guard is no difference', async (side) => {
    const codes = warnings();
    const post = await route((res, save) => res.json(save('x'.repeat(5000))), {
      [side]: [compression()],
    });
    const request = { headers: { 'Accept-Encoding': 'gzip' } };
    const [first, retry] = [await post(request), await post(request)];
    expect(first.headers['content-encoding']).toBe('gzip');
    expect([decoded(retry), codes()]).toEqual([decoded(first), []]);
  });

  test.each([
    ['status', (res, save) => (save(1), res.status(201).json(1))],
    ['body', (res, save) => res.json(save(1) + 1)],
    ['Location', (res, save) => (save(1), res.location('/a').json(1))],
    ['status, by throwing', (_res, save) => save(1).missing()],
  ])('an answer with another %s warns once, and the record stands', async (_what, handler) => {
    const [post, codes] = [await route(handler), warnings()];
    for (const key of ['a', 'b']) await post({ key });
    expect(await post({ key: 'a' })).toMatchObject({ status: 200, text: '1', isReplay: true });
    expect(codes()).toEqual(['IDEMPOTENCY_ANSWER_DIFFERS']);
  });

  test('a value past maxBodyBytes commits as result-unavailable', async () => {
    const options = { maxBodyBytes: 10 };
    const post = await route((res, save) => res.json(save('x'.repeat(20))), { options });
    expect([(await post()).status, (await post()).status]).toEqual([200, 410]);
  });

  test.each([
    [{ status: 99 }, 'from 200 to 599'],
    [{ statusCode: 201 }, 'unknown option'],
    [{ headers: { 'X-A': 'a\r\nX-B: b' } }, 'does not allow'],
    [{ headers: { 'a b': 'c' } }, 'does not allow'],
    [{ headers: new Map() }, 'plain object'],
  ])('%j is misuse, and saves nothing', async (response, advice) => {
    const post = await route((res, save) => res.json(save(1, response)));
    expect(await post()).toMatchObject({ status: 500, text: expect.stringContaining(advice) });
    expect(await post.state()).toBe('absent');
  });

  test.each([
    ['at once', {}, (res) => res.json(1)],
    ['with no body', {}, (res) => res.sendStatus(204)],
    ['in pieces', {}, (res) => res.write('a', () => res.end('b'))],
    ['up to its length', {}, (res) => res.writeHead(200, { 'Content-Length': 1 }).write('a')],
    ['as the redirect that it saved', { status: 303 }, (res) => res.redirect(303, '/done')],
  ])('a success that did not commit never arrives whole, if sent %s', async (_, saved, answer) => {
    const codes = warnings();
    const post = await route((res, _save, shop, req) => {
      shop.saveAndUndo(req, 1, saved);
      answer(res);
    });
    await expect(post()).rejects.toThrow();
    expect([await post.state(), codes()]).toEqual(['abandoned', ['IDEMPOTENCY_NOT_COMMITTED']]);
  });

  test('a refusal after a rollback is stored if the handler keeps it', async () => {
    const post = await route((res, _save, shop, req) => {
      shop.saveAndUndo(req, 1);
      req.idempotency.keep();
      res.status(402).json('declined');
    });
    await post();
    expect(await post()).toMatchObject({ status: 402, text: '"declined"', isReplay: true });
  });

  test('a swallowed call outside a transaction warns, and the retry gets 410', async () => {
    const codes = warnings();
    const post = await route((res, _save, { db }, req) => {
      expect(() => req.idempotency.saveInSync(db, 1)).toThrow('no transaction open');
      res.json(1);
    });
    expect([(await post()).status, (await post()).status]).toEqual([200, 410]);
    expect(codes()).toEqual(['IDEMPOTENCY_INVALID_ARGUMENT']);
  });

  test('a call after the answer is misuse', async () => {
    const thrown = gate();
    const post = await route((res, save) => {
      res.json('sent');
      Promise.resolve('late').then(save).catch(thrown.open);
    });
    await post();
    expect([(await thrown).code, (await post()).text]).toEqual([
      'IDEMPOTENCY_INVALID_ARGUMENT',
      '"sent"',
    ]);
  });

  test('a client that has left gets the saved response on its retry', async () => {
    const started = gate();
    const post = await route((res, save) => {
      res.once('close', () => setImmediate(() => save('paid')));
      started.open();
    });
    const leaving = post();
    await started;
    leaving.leave();
    await until(async () => (await post.state()) === 'completed');
    expect(await post()).toMatchObject({ text: '"paid"', isReplay: true });
  });
});

test('idempotencyKey saves the same way, on a bare server', async () => {
  const [{ store, save }, codes] = [await openShop(), warnings()];
  const guard = idempotencyKey({ store, bodyFingerprint: () => '' });
  const post = await serve((req, res) =>
    guard(req, res, () => {
      res.setHeader('Content-Type', 'application/json');
      res.end(JSON.stringify(save(req, { id: 1 })));
    }),
  );
  const [first, retry] = [await post(), await post()];
  expect([retry.isReplay, shown(retry), codes()]).toEqual([true, shown(first), []]);
});

test('a response with no connection to break becomes a 500 if it did not commit', async () => {
  const [{ store, saveAndUndo }, codes, ended] = [await openShop(), warnings(), gate()];
  const req = Object.assign(new http.IncomingMessage(null), { method: 'POST', url: '/' });
  Object.assign(req, { socket: {}, headers: { 'idempotency-key': 'k' } });
  const res = new http.ServerResponse(req);
  res.end = (body) => ended.open({ status: res.statusCode, body });
  await httpIdempotency(store)(req, res, () => (saveAndUndo(req, 1), res.end('1')));
  expect([await ended, codes()]).toEqual([{ status: 500 }, ['IDEMPOTENCY_NOT_COMMITTED']]);
});
