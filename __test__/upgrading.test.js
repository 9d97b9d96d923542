'use strict';

// A rolling deploy: this release and the last one serve the same keys from one store.

const fs = require('node:fs');
const path = require('node:path');
const zlib = require('node:zlib');
const { lastRelease } = require('./support/last-release');
const { SECRET, newPlace, open, tempDir } = require('./support');
const { outcomes, send } = require('./support/http');
const { listed } = require('./support/operations');
const { start } = require('./support/programs');

const FORM = 'application/x-www-form-urlencoded';
const part = (text) =>
  `--b\r\nContent-Disposition: form-data; name="f"; filename="a"\r\n\r\n${text}\r\n--b--\r\n`;

/** Each gives a request, and a different one for another `n`. */
const BODIES = {
  json: (n) => ({ body: `{"b":${n},"a":12345678901234567891}` }),
  form: (n) => ({ body: `b=${n}&a=x+y`, headers: { 'Content-Type': FORM } }),
  text: (n) => ({ body: `é${n}`, headers: { 'Content-Type': 'text/plain; charset=latin1' } }),
  gzip: (n) => ({ body: zlib.gzipSync(`[${n}]`), headers: { 'Content-Encoding': 'gzip' } }),
  upload: (n) => ({
    body: part(n),
    headers: { 'Content-Type': 'multipart/form-data; boundary=b' },
  }),
};

const STORES = [
  ...['sqlite', 'better-sqlite3', 'ioredis', 'postgres'].flatMap((kind) => [
    { kind, form: 'plain' },
    { kind, form: 'sealed', secret: SECRET },
  ]),
  { kind: 'sqlite', form: 'keyed but not sealed', secret: SECRET, seal: false },
];

let last;
beforeAll(() => void (last = lastRelease()), 20 * 60_000);

async function deploy({ kind, secret, seal }) {
  const [place, ledger] = [await newPlace(kind), path.join(tempDir(), 'ledger')];
  const serverOn = async (directory) => {
    const child = await start('release-server', { directory, place, secret, seal, ledger });
    return Object.assign((options) => send(child.report, options), { child });
  };
  const runs = () => fs.readFileSync(ledger, 'utf8').trim().split('\n');
  return {
    old: await serverOn(last),
    current: await serverOn(path.join(__dirname, '..')),
    runs,
    place,
  };
}

const as = (user, request) => ({ ...request, headers: { ...request.headers, user } });

test.each(STORES)('on $kind, $form, records cross in both directions', async (store) => {
  const { old, current, runs } = await deploy(store);
  const keys = [];
  for (const [direction, writer, reader] of [
    ['up', old, current],
    ['down', current, old],
  ]) {
    const keyFor = (name) => keys[keys.push(`${direction} ${name}`) - 1];
    const expectReplay = async (request) => {
      const { text } = await writer(request);
      expect(await reader(request)).toMatchObject({ status: 201, text, isReplay: true });
    };

    for (const route of ['/unread', '/parsed']) {
      for (const [name, bodyOf] of Object.entries(BODIES)) {
        const target = { key: keyFor(`${route} ${name}`), path: `${route}?z=1&a=x+y` };
        await expectReplay(as('ada', { ...target, ...bodyOf(1) }));
        expect((await reader(as('ada', { ...target, ...bodyOf(2) }))).status).toBe(422);
      }
    }
    await expectReplay({ key: keyFor('set'), path: '/set', json: { ids: [1] } });
    await expectReplay(as('ada', { key: keyFor('any'), path: '/any' }));
    const priced = { key: keyFor('price'), path: '/price' };
    await expectReplay(priced);
    expect((await reader({ ...priced, json: { amount: 2 } })).status).toBe(422);

    for (const [name, id] of [
      ['an id', { user: 'ada' }],
      ['an id that is newly found', { 'local-user': 'ada' }],
      ['no id', {}],
    ]) {
      const key = keyFor(name);
      const request = (n) => ({
        key,
        path: '/parsed',
        headers: { ...id, Authorization: `Bearer ${n}`, Cookie: `sid=${n}; _ga=${n}` },
      });
      const { text } = await writer(request(1));
      for (const n of [1, 2])
        expect(await reader(request(n))).toMatchObject({ text, isReplay: true });
      expect((await reader(as('bob', request(3)))).status).toBe(422);
    }

    const slow = as('ada', { key: keyFor('slow'), path: '/parsed', headers: { hold: 1 } });
    const first = writer(slow);
    await writer.child.next();
    expect((await reader(slow)).status).toBe(409);
    expect((await reader({ ...slow, json: {} })).status).toBe(422);
    writer.child.process.send('answer');
    const { text } = await first;
    expect(await reader(slow)).toMatchObject({ text, isReplay: true });

    const ref = { key: `${direction} by hand`, fingerprint: { at: 1 } };
    const call = async (server, path, json) => JSON.parse((await server({ path, json })).text);
    const { token } = await call(writer, '/reserve', ref);
    expect(await call(reader, '/complete', { ref, token })).toBe(true);
    expect(await call(writer, '/reserve', ref)).toEqual({ outcome: 'completed', value: 'done' });

    for (const job of [{ key: `${direction} job` }, { key: `${direction} task`, fingerprint: 1 }]) {
      const { value } = await call(writer, '/execute', job);
      expect(await call(reader, '/execute', job)).toEqual({ value, cached: true });
    }
  }
  expect(runs()).toEqual(keys);
});

test('a record is judged by the rule of the release that wrote it', async () => {
  const { old, current } = await deploy({ kind: 'better-sqlite3' });
  const retries = async (writer, key) => {
    const sent = (Authorization) => ({ path: '/unread', headers: { Authorization } });
    await writer({ key, ...sent('ada') });
    await writer({ path: '/execute', json: { key: `${key} job` } });
    return outcomes(current, [sent('ada'), sent('bob'), { key: `${key} job`, path: '/any' }], key);
  };
  expect(await retries(old, 'old')).toEqual(['replay', 'replay', 'replay']);
  expect(await retries(current, 'new')).toEqual(['replay', 409, 422]);
});

test.each(STORES.filter(({ kind }) => kind === 'postgres' || kind === 'better-sqlite3'))(
  'on $kind, $form, the last release replays what was saved in a transaction',
  async (store) => {
    const { old, current, runs } = await deploy(store);
    const request = { path: '/transaction' };
    const { text, headers } = await current(request);
    const replay = { status: 201, text, headers: { 'content-type': headers['content-type'] } };
    expect(await old(request)).toMatchObject({ ...replay, isReplay: true });
    expect((await old({ ...request, json: { amount: 2 } })).status).toBe(422);

    const enveloped = { key: 'key-2', path: '/enveloped' };
    const first = current({ ...enveloped, headers: { hold: 1 } });
    await current.child.next();
    expect([(await current(enveloped)).status, (await old(enveloped)).status]).toEqual([409, 410]);
    current.child.process.send('answer');
    const sent = await first;
    expect(await old(enveloped)).toMatchObject({ text: sent.text, isReplay: true });
    expect(runs()).toEqual(['key-1', 'key-2']);
  },
);

test.each(STORES)(
  'on $kind, $form, what the last release wrote is listed, resolved and erased',
  async (form) => {
    const { old, current, runs, place } = await deploy(form);
    const { store } = await open({ ...place, seal: form.seal }, { secret: form.secret });
    const reserve = async (server, key) =>
      JSON.parse((await server({ path: '/reserve', json: { key, scope: 'acme' } })).text);
    for (const [server, key] of [
      [old, 'old'],
      [current, 'new'],
    ]) {
      const { token } = await reserve(server, key);
      await server({ path: '/complete', json: { ref: { key, scope: 'acme' }, token } });
    }
    await old({ path: '/lost' });

    const [lost, ...others] = await listed(store, { state: 'unavailable' });
    expect([lost.startedAt, others]).toEqual([expect.any(Date), []]);
    expect(await store.resolve({ id: lost.id }, 'found', { status: 201 })).toBe(true);
    expect(await old({ path: '/lost' })).toMatchObject({ status: 201, text: '"found"' });
    expect((await old({ path: '/lost', json: { amount: 2 } })).status).toBe(422);
    expect(runs()).toEqual(['key-1']);
    expect(await store.forgetScope('acme')).toEqual({ forgotten: 2, inFlight: 0, unknown: 0 });
  },
);
