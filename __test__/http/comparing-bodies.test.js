'use strict';

const { once } = require('node:events');
const zlib = require('node:zlib');
const fileUpload = require('express-fileupload');
const multer = require('multer');
const { createIdempotencyStore, httpIdempotency, idempotencyKey } = require('../..');
const { tempDir } = require('../support');
const { EXPRESSES, app, appOn, counter, outcomes, serve } = require('../support/http');

const FORM = 'application/x-www-form-urlencoded';
const keepRaw = { verify: (req, _res, bytes) => void (req.rawBody = bytes) };

const guard = (options) => httpIdempotency(createIdempotencyStore(), options);
const typed = (type, body) => ({ body, headers: { 'Content-Type': type } });
const coded = (coding, body) => ({ body, headers: { 'Content-Encoding': coding } });
const changing = (change) => (req, _res, next) => next(void change(req));

function multipart(boundary, ...parts) {
  const texts = parts.map(([name, text, file]) => {
    const head = `form-data; name="${name}"${file ? `; filename="${file}"` : ''}`;
    return `--${boundary}\r\nContent-Disposition: ${head}\r\n\r\n${text}\r\n`;
  });
  return typed(`multipart/form-data; boundary=${boundary}`, `${texts.join('')}--${boundary}--\r\n`);
}

/** A request's fields, their other spellings, and fields that are not the same. */
const FIELDS = [
  ['a=1&b=2', ['b=2&a=1', '%61=1&&b=%32&'], ['a=2&b=1', 'a=1%26b=2', 'a=1&b=2&c']],
  ['q=x+y', ['q=x%20y'], ['q=x%2By']],
  ['q=%C3%A9', ['q=%c3%a9'], ['q=e%CC%81']],
  ['flag&a=1', ['a=1&flag='], ['a=1']],
  ['id=1&x=0&id=2', ['x=0&id=1&id=2'], ['id=2&x=0&id=1']],
  ['to[city]=a&to[zip]=1', ['to%5Bzip%5D=1&to%5Bcity%5D=a'], ['to[city]=1&to[zip]=a']],
  ['id[]=1&id=2&x=0', ['x=0&id[]=1&id=2'], ['id=2&id[]=1&x=0']],
  ['q=%FF&a=1', ['a=1&q=%FF'], ['q=%FE&a=1', 'q=%EF%BF%BD&a=1']],
];

async function expectFields(post, requestOf, [first, same, others]) {
  expect(await outcomes(post, [first, ...same, ...others].map(requestOf))).toEqual([
    201,
    ...same.map(() => 'replay'),
    ...others.map(() => 422),
  ]);
}

test.each(FIELDS)('the query %s is compared by its fields', async (...fields) => {
  const post = await serve(app(guard(), counter()));
  await expectFields(post, (query) => ({ path: `/pay?${query}` }), fields);
});

const SUM = 'Content-Disposition: form-data; name="sum"';

test.each([
  ['a first boundary in the middle of a line', `?--XX\r\n${SUM}\r\n\r\n42`, ['\r\n', '\r-']],
  ['a part with no headers', `--XX\r\n\r\n?\r\n\r\n42`, ['pay', 'refund']],
  ['a repeated header', `--XX\r\n${SUM}; filename=?\r\n${SUM}\r\n\r\n42`, ['a', 'b']],
])(
  'multipart with %s, which parsers read differently, is compared as sent',
  async (_, text, fills) => {
    const post = await serve(app(guard(), counter()));
    const [first, other] = fills.map((fill) =>
      typed('multipart/form-data; boundary=XX', `${text.replace('?', fill)}\r\n--XX--\r\n`),
    );
    expect(await outcomes(post, [first, first, other])).toEqual([201, 'replay', 422]);
  },
);

test('malformed multipart under another boundary is another request', async () => {
  const post = await serve(app(guard(), counter()));
  const form = (name, sum) => `--${name}\r\n${SUM}\r\n${SUM}\r\n\r\n${sum}\r\n--${name}--\r\n`;
  const [first, other] = ['AA', 'BB'].map((name) =>
    typed(`multipart/form-data; boundary=${name}`, form('AA', 1) + form('BB', 999)),
  );
  expect(await outcomes(post, [first, first, other])).toEqual([201, 'replay', 422]);
});

test('an empty query is none, and the path is compared as it was sent', async () => {
  const paths = ['/a+b', '/a+b?', '/a%20b', '/a+b/'].map((path) => ({ path }));
  const post = await serve(app(guard(), counter()));
  expect(await outcomes(post, paths)).toEqual([201, 'replay', 422, 422]);
});

describe.each(EXPRESSES)('on %s', (_name, express) => {
  describe.each([
    ['before', (parser, options) => appOn(express, parser(), guard(options), counter())],
    ['after', (parser, options) => appOn(express, guard(options), parser(), counter())],
    ['before, keeping rawBody', (parser) => appOn(express, parser(keepRaw), guard(), counter())],
  ])('with the parser mounted %s', (_where, mount) => {
    test.each(FIELDS)('the form %s is compared by its fields', async (...fields) => {
      const parser = (options) => express.urlencoded({ extended: true, ...options });
      await expectFields(await serve(mount(parser)), (body) => typed(FORM, body), fields);
    });

    test('a compressed body is compared by what it holds', async () => {
      const [json, other] = ['{"a":1,"b":"bbbbbbbbbbbbbbbb"}', '{"a":2}'];
      const requests = [
        coded('gzip', zlib.gzipSync(json, { level: 9 })),
        coded('GZIP', zlib.gzipSync(json, { level: 0 })),
        coded('deflate', zlib.deflateSync('{"b":"bbbbbbbbbbbbbbbb","a":1}')),
        { body: json },
        coded('gzip', zlib.gzipSync(other)),
      ];
      const seen = await outcomes(await serve(mount(express.json)), requests);
      expect(seen).toEqual([201, 'replay', 'replay', 'replay', 422]);
    });

    test('JSON is compared by its text, in any charset', async () => {
      const utf16 = (text) =>
        typed('application/json; charset=utf-16le', Buffer.from(text, 'ucs2'));
      const requests = [{ body: '{"a":"é"}' }, utf16('{ "a": "é" }'), utf16('{"a":"è"}')];
      const seen = await outcomes(await serve(mount(express.json)), requests);
      expect(seen).toEqual([201, 'replay', 422]);
    });

    test('the same bytes in another charset are another text', async () => {
      const text = (charset) => typed(`text/plain; charset=${charset}`, 'é');
      const requests = ['utf-8', 'UTF-8', 'latin1'].map(text);
      const seen = await outcomes(await serve(mount(express.text)), requests);
      expect(seen).toEqual([201, 'replay', 422]);
    });

    test('JSON that is labelled as a form, as by curl -d, is not decoded as one', async () => {
      const post = await serve(mount((options) => express.json({ type: FORM, ...options })));
      const requests = ['{"a":"x+y"}', '{"a":"x+y"}', '{"a":"x y"}'].map((it) => typed(FORM, it));
      expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
    });
  });

  test.each([
    ['JSON', { body: '{"a":1.5,"b":["é"]}' }],
    ['gzipped JSON', coded('gzip', zlib.gzipSync('{"a":1}'))],
    ['a flat form', typed(FORM, 'b=x+y&a=1&a=2')],
  ])('%s replays wherever the guard is moved to', async (_what, request) => {
    const [once, handler] = [guard(), counter()];
    const parsers = (options) => [
      express.json(options),
      express.urlencoded({ extended: false, ...options }),
    ];
    const chains = [
      [once, parsers()],
      [parsers(), once],
      [parsers(keepRaw), once],
    ];
    for (const chain of chains) {
      expect((await (await serve(appOn(express, ...chain, handler)))(request)).text).toBe('run 1');
    }
  });

  describe.each([
    ['httpIdempotency', guard],
    ['idempotencyKey', () => idempotencyKey({ store: idempotencyKey.memoryStore() })],
    ['a hook that gives req.body', () => guard({ bodyFingerprint: (req) => req.body })],
  ])('with %s', (_preset, create) => {
    test.each([
      ['bytes', keepRaw],
      ['text', { verify: (req, _res, bytes) => void (req.rawBody = String(bytes)) }],
    ])('digits that the parser rounded count if it kept rawBody as %s', async (_as, options) => {
      const post = await serve(appOn(express, express.json(options), create(), counter()));
      const bodies = [
        '{"id":1234567890123456781,"a":1}',
        '{"a":1, "id":1234567890123456781}',
        '{"id":1234567890123456782,"a":1}',
      ];
      const requests = bodies.map((body) => ({ body }));
      expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
    });

    test('what a middleware adds to the body counts beside rawBody', async () => {
      const add = changing((req) => (req.body.account = req.headers.account));
      const post = await serve(appOn(express, express.json(keepRaw), add, create(), counter()));
      const requests = ['a', 'a', 'b'].map((account) => ({ headers: { account } }));
      expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
    });

    test.each([
      ['in memory', () => ({})],
      ['in temporary files', () => ({ useTempFiles: true, tempFileDir: tempDir() })],
      ['nested', () => ({ parseNested: true })],
    ])("express-fileupload's files count, %s", async (_where, options) => {
      const post = await serve(appOn(express, fileUpload(options()), create(), counter()));
      const [note, one, two] = [
        ['note', 'hi'],
        ['doc[a]', 'abc', 'a.txt'],
        ['doc[b]', 'xyz', 'b.txt'],
      ];
      const requests = [
        multipart('one', note, one, two),
        multipart('two', two, one, note),
        multipart('one', note, ['doc[a]', 'abd', 'a.txt'], two),
        multipart('one', note, ['doc[a]', 'abc', 'c.txt'], two),
        multipart('one', note, ['doc[c]', 'abc', 'a.txt'], two),
        multipart('one', ['note', 'bye'], one, two),
        multipart('one', note, one),
      ];
      expect(await outcomes(post, requests)).toEqual([201, 'replay', 422, 422, 422, 422, 422]);
    });
  });

  test('a file with no field beside it counts, also on a get/set/delete store', async () => {
    const once = idempotencyKey({ store: new Map() });
    const post = await serve(appOn(express, fileUpload(), once, counter()));
    const requests = ['abc', 'abc', 'abd'].map((text) => multipart('b', ['f', text, 'a.txt']));
    expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
  });
});

test('a body that only rawBody holds is compared', async () => {
  async function collect(req, _res, next) {
    req.rawBody = Buffer.concat(await req.toArray());
    next();
  }
  const requests = ['{"a":1}', '{ "a": 1 }', '{"a":2}'].map((body) => ({ body }));
  const lenient = idempotencyKey({
    store: idempotencyKey.memoryStore(),
    bodyFingerprintFallback: 'method-path-only',
  });
  for (const once of [guard(), lenient]) {
    const post = await serve(app(collect, once, counter()));
    expect(await outcomes(post, requests)).toEqual([201, 'replay', 422]);
  }
});

test('fields and files that a parser keeps in its own way are compared', async () => {
  async function parse(req, _res, next) {
    await once(req.resume(), 'end');
    const { note, file, name } = req.headers;
    req.fields = { note };
    req.files = { doc: [{ originalFilename: name, filepath: require.resolve(file) }] };
    next();
  }
  const request = (headers) => ({
    headers: { 'Content-Type': 'multipart/form-data', note: 1, name: 1, file: 'cors', ...headers },
  });
  const requests = [{}, {}, { note: 2 }, { name: 2 }, { file: 'multer' }].map(request);
  const post = await serve(app(parse, guard(), counter()));
  expect(await outcomes(post, requests)).toEqual([201, 'replay', 422, 422, 422]);
});

test('a file whose content is out of reach is refused', async () => {
  async function toBucket(req, _res, next) {
    await once(req.resume(), 'end');
    Object.assign(req, { body: { note: 1 }, file: { fieldname: 'f', location: 'bucket/1' } });
    next();
  }
  const post = await serve(app(toBucket, guard(), counter()));
  expect((await post(multipart('b', ['f', 'abc', 'a.txt']))).code).toBe('BODY_UNAVAILABLE');
});

describe('a parsed upload', () => {
  const note = ['note', 'hi'];
  const file = (name) => [name, 'x'.repeat(100), 'a.txt'];
  const route = (...chain) => serve(app(multer().any(), ...chain, guard(), counter()));

  test.each([
    ['its file has been moved', [note, file('f')], (req) => (req.uploads = req.files.splice(0))],
    ['one file of two has', [file('f'), file('g')], (req) => req.files.pop()],
  ])('is refused if %s', async (_what, parts, move) => {
    const post = await route(changing(move));
    expect((await post(multipart('b', ...parts))).code).toBe('BODY_UNAVAILABLE');
  });

  test('is accepted if a middleware has made its file smaller', async () => {
    const post = await route(changing((req) => (req.files[0].buffer = Buffer.from('small'))));
    const request = multipart('b', ['f', 'x'.repeat(5000), 'a.png']);
    expect(await outcomes(post, [request, request])).toEqual([201, 'replay']);
  });

  test('is accepted with every optional header on each of many parts', async () => {
    const fields = Array.from({ length: 40 }, (_, at) => [`items[${at % 9}][é${at}]`, 'é']);
    const request = multipart('b'.repeat(36), ...fields, file('f'));
    const more =
      'Content-Transfer-Encoding: binary\r\nContent-Type: text/plain; charset=utf-8\r\n' +
      'Content-Length: 2\r\n';
    request.body = request.body.replaceAll('Content-Disposition', `${more}$&`);
    expect(await outcomes(await route(), [request, request])).toEqual([201, 'replay']);
  });

  test('is accepted from a browser whose file input was left empty', async () => {
    const request = multipart('----WebKitFormBoundary7MA4YWxkTrZu0gW', note, ['avatar', '', '?']);
    request.body = request.body.replace('"?"', '""\r\nContent-Type: application/octet-stream');
    expect(await outcomes(await route(), [request, request])).toEqual([201, 'replay']);
  });
});

test('inflating stops at maxRequestBytes, and the bytes are then compared as sent', async () => {
  const post = await serve(app(guard({ maxRequestBytes: 1000 }), counter()));
  const twice = (size) =>
    [9, 9, 1].map((level) => coded('gzip', zlib.gzipSync(Buffer.alloc(size), { level })));
  expect(await outcomes(post, twice(1000), 'within')).toEqual([201, 'replay', 'replay']);
  expect(await outcomes(post, twice(1001), 'past')).toEqual([201, 'replay', 422]);
});

test('bytes that do not inflate are compared as sent, and reach the handler so', async () => {
  const echo = async (req, res) => res.status(201).end(Buffer.concat(await req.toArray()));
  const post = await serve(app(guard(), echo));
  expect((await post(coded('gzip', 'abc'))).text).toBe('abc');
  const requests = [coded('gzip', 'abc'), coded('gzip', 'abd'), { body: 'abc' }];
  expect(await outcomes(post, requests)).toEqual(['replay', 422, 422]);
});

test('what bodyFingerprint gives is not decoded as the form that it came from', async () => {
  const post = await serve(app(guard({ bodyFingerprint: (req) => req.headers.note }), counter()));
  const request = (note) => ({ body: 'a=1', headers: { 'Content-Type': FORM, note } });
  expect(await outcomes(post, ['x+y', 'x+y', 'x y'].map(request))).toEqual([201, 'replay', 422]);
});
