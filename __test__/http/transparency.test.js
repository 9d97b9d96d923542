'use strict';

// The guard is not in the way: the same routes run with and without it, among real middleware.

const { once } = require('node:events');
const fs = require('node:fs');
const { Readable } = require('node:stream');
const { pipeline } = require('node:stream/promises');
const compression = require('compression');
const timeout = require('connect-timeout');
const cors = require('cors');
const session = require('express-session');
const helmet = require('helmet');
const morgan = require('morgan');
const onFinished = require('on-finished');
const onHeaders = require('on-headers');
const { httpIdempotency } = require('../..');
const { never, times, until } = require('../support');
const { SETUPS, appOn, decoded, serve } = require('../support/http');

const LONG_TEXT = 'paid in full, '.repeat(500);
const FILE = require.resolve('../../package-lock.json');

const flagsOf = (res) => [res.headersSent, res.finished, res.writableEnded];

function attempt(call) {
  try {
    call();
    return 'done';
  } catch (error) {
    return error.code;
  }
}

/** `see` notes what a handler or middleware observes, which must not depend on the guard either. */
const ROUTES = {
  json: (res) => res.status(201).location('/charges/1').json({ state: 'paid' }),
  long: (res) => res.send(LONG_TEXT),
  bytes: (res) => res.send(Buffer.from('paid')),
  end: (res) => res.type('text').end('paid'),
  empty: (res) => res.status(202).end(),
  noContent: (res) => res.sendStatus(204),
  writeHead: (res) => res.writeHead(201, { Location: '/a', Link: ['<a>', '<b>'] }).end('paid'),
  writeHeadNoContent: (res) => res.writeHead(204).end(),
  flushed: (res) => (res.type('text').flushHeaders(), setImmediate(() => res.end('paid'))),
  writes: (res) => (res.type('text').write('paid, '), setImmediate(() => res.end('paid'))),
  statedLength: (res) => (res.set('Content-Length', 4).write('done'), res.end()),
  async drains(res) {
    res.type('text');
    for (const text of times(20, () => LONG_TEXT)) if (!res.write(text)) await once(res, 'drain');
    res.end();
  },
  async fillsUp(res, see) {
    for (const text of ['paid, ', LONG_TEXT.repeat(20)]) {
      const hasRoom = res.write(text);
      see(hasRoom, flagsOf(res));
      if (!hasRoom) await once(res, 'drain');
    }
    res.end();
  },
  async drainsDuringSave(res, see) {
    const text = 'done'.repeat(50_000);
    const hasRoom = res.set('Content-Length', text.length).write(text);
    see(hasRoom);
    if (!hasRoom) await once(res, 'drain');
    see(flagsOf(res));
    res.end();
  },
  pipe: (res) => fs.createReadStream(__filename).pipe(res.type('text')),
  pipeline: (res) => pipeline(Readable.from(['paid, ', 'paid']), res.type('text')),
  sendFile: (res) => res.sendFile(FILE, { dotfiles: 'allow' }),
  cookie: (res) => res.cookie('receipt', '1').send('paid'),
  flags(res, see) {
    see(flagsOf(res));
    see(res.end('paid') === res, flagsOf(res));
    see(attempt(() => res.setHeader('X-Late', '1')));
  },
  answersOnce(res) {
    res.status(201).send('paid');
    if (!res.headersSent && !res.finished) res.status(404).send('nothing here');
  },
  declined: (res) => res.status(402).json({ state: 'declined' }),
  redirect: (res) => res.redirect(303, '/done'),
  throws: never,
  missingFile: (res) => res.sendFile('/no/such/file'),
};

/** Buffers the whole body, and sends another with its own length. */
function rewriter(_req, res, next) {
  const { write, end } = res;
  const chunks = [];
  res.write = (chunk) => chunks.push(Buffer.from(chunk)) > 0;
  res.end = (chunk) => {
    if (chunk) res.write(chunk);
    const text = String(Buffer.concat(chunks));
    // Once the head has left, the length has to stay.
    const body = text.replaceAll('paid', res.headersSent ? 'PAID' : 'paid (paid)');
    if (!res.headersSent && body) res.setHeader('Content-Length', Buffer.byteLength(body));
    Object.assign(res, { write, end });
    return res.end(body || undefined);
  };
  next();
}

const MIDDLEWARE = {
  nothing: () => [],
  compression: () => compression(),
  cors: () => cors({ origin: true }),
  helmet: () => helmet(),
  morgan: (see) =>
    morgan(
      (tokens, req, res) => void see(req, tokens.status(req, res), tokens.res(req, res, 'etag')),
    ),
  'express-session': () => [
    (_req, res, next) => {
      // express-session calls this private method of HTTP/1, which HTTP/2 lacks.
      res._implicitHeader ??= () => res.writeHead(res.statusCode);
      next();
    },
    session({ secret: 'test', resave: false, saveUninitialized: true, genid: () => 'id' }),
  ],
  'on-finished': (see) => (req, res, next) => {
    onFinished(res, (error) => see(req, error, res.statusCode, flagsOf(res)));
    next();
  },
  'on-headers': () => (_req, res, next) => {
    onHeaders(res, () => res.append('X-Hook', `${res.statusCode}`));
    next();
  },
  'connect-timeout': () => timeout('10m'),
  'a wrapper of writeHead': () => (_req, res, next) => {
    const { writeHead } = res;
    res.writeHead = (...args) => writeHead.apply(res.append('X-Calls', 'one'), args);
    next();
  },
  'a wrapper that sets a header in end': () => (_req, res, next) => {
    const { end } = res;
    res.end = (...args) => end.apply(res.headersSent ? res : res.append('X-End', 'one'), args);
    next();
  },
  'a wrapper that ends later': () => (_req, res, next) => {
    const { end } = res;
    let isEnding = false;
    res.end = (...args) => {
      if (!isEnding) setImmediate(() => end.apply(res, args));
      isEnding = true;
      return res;
    };
    next();
  },
  'a wrapper that rewrites the body': () => rewriter,
};
const STACK = ['morgan', 'connect-timeout', 'helmet', 'cors', 'compression', 'express-session'];
MIDDLEWARE['a whole stack'] = (see) => STACK.map((name) => MIDDLEWARE[name](see));

/** Two routes rely on `end` sending the head, with or without the guard. */
function routesFor(middleware) {
  const unfit = middleware === 'a wrapper that ends later' ? ['flags', 'answersOnce'] : [];
  return Object.keys(ROUTES).filter((route) => !unfit.includes(route));
}

function without(headers, ...names) {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => !names.includes(name)));
}

const firstOf = ({ status, headers, ...answer }) => ({
  status,
  headers: without(headers, 'date'),
  text: decoded({ headers, ...answer }),
});

/** What a replay shares with the first answer. Wrappers of `end` see it as one call, with no head. */
function replayedOf(answer) {
  const { status, headers, text } = firstOf(answer);
  const own = ['set-cookie', 'idempotency-replayed', 'access-control-expose-headers', 'x-end'];
  const framing = ['content-length', 'transfer-encoding', 'content-encoding'];
  const plain = text.replace(/paid \(paid\)|PAID/g, '<rewritten>');
  return { status, headers: without(headers, ...own, ...framing), text: plain };
}

describe.each(SETUPS)('on %s with %s', (_framework, _speed, express, create) => {
  /** Serves every route. `seen` has, by route, what was observed and the events of the response. */
  async function start(arrange, middleware) {
    const seen = {};
    const see = (req, ...facts) => void (seen[req.path.slice(1)] ??= []).push(facts);
    const handler = jest.fn((req, res) => {
      for (const event of ['finish', 'close']) res.on(event, () => see(req, event));
      ROUTES[req.path.slice(1)](res, (...facts) => see(req, ...facts));
    });
    const onError = (error, _req, res, _next) => res.status(error.status ?? 500).send('failed');
    const chain = [express.json(), arrange(middleware(see)), handler, onError];
    const post = await serve(appOn(express, ...chain.flat(Infinity)));
    const headers = { 'Accept-Encoding': 'gzip', Origin: 'https://shop.example' };
    async function callAll(names) {
      const call = async (name) => [name, await post({ key: name, path: `/${name}`, headers })];
      const answers = Object.fromEntries(await Promise.all(names.map(call)));
      await until(() => names.every((name) => seen[name]?.flat().includes('close')));
      return answers;
    }
    return { callAll, seen, handler };
  }

  const mapValues = (object, change) =>
    Object.fromEntries(Object.entries(object).map(([name, value]) => [name, change(value)]));

  describe.each(['before', 'after'])('and, mounted %s the guard,', (where) => {
    test.each(Object.keys(MIDDLEWARE))('%s: the same answers, and replays', async (name) => {
      const guard = httpIdempotency(create());
      const arrange = (it) => (where === 'before' ? [it, guard] : [guard, it]);
      const bare = await start((it) => it, MIDDLEWARE[name]);
      const guarded = await start(arrange, MIDDLEWARE[name]);
      const routes = routesFor(name);

      const expected = await bare.callAll(routes);
      const first = await guarded.callAll(routes);
      expect(mapValues(first, firstOf)).toEqual(mapValues(expected, firstOf));
      expect(guarded.seen).toEqual(bare.seen);

      const stored = routes.filter((route) => first[route].status < 400);
      const retries = await guarded.callAll(routes);
      expect(routes.filter((route) => retries[route].isReplay)).toEqual(stored);
      expect(mapValues(retries, replayedOf)).toEqual(mapValues(first, replayedOf));
      expect(guarded.handler).toHaveBeenCalledTimes(routes.length * 2 - stored.length);
    });
  });
});

test.each(SETUPS)(
  'on %s with %s, req and res keep their own properties',
  async (_framework, _speed, express, create) => {
    const propertiesOf = (req, res) => [
      Object.getOwnPropertyDescriptor(req, 'httpVersionMinor'),
      Object.getOwnPropertyDescriptor(res, 'sendDate'),
    ];
    const seen = [];
    const hideDate = (req, res, next) => {
      res.sendDate = false;
      Object.defineProperty(res, 'sendDate', { enumerable: false });
      seen.push(propertiesOf(req, res));
      next();
    };
    const handler = (req, res) => (seen.push(propertiesOf(req, res)), res.send('paid'));
    const post = await serve(appOn(express, hideDate, httpIdempotency(create()), handler));
    expect((await post()).headers).not.toHaveProperty('date');
    expect(seen[1]).toEqual(seen[0]);
  },
);
