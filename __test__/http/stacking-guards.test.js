'use strict';

const express = require('express');
const { createIdempotencyStore, httpIdempotency, idempotencyKey } = require('../..');
const { warnings } = require('../support');
const { app, counter, serve } = require('../support/http');

const WEEK_MS = 7 * 86_400_000;

async function warningsOf(...guards) {
  const spy = jest.spyOn(process, 'emitWarning').mockImplementation(() => {});
  const post = await serve(app(express.json(), ...guards, counter()));
  const texts = [];
  for (const key of ['a', 'b', 'a']) texts.push((await post({ key })).text);
  expect(texts).toEqual(['run 1', 'run 2', 'run 1']);
  return spy.mock.calls.map(([message, { code }]) => `${code}: ${message}`);
}

const naming = (option) => [expect.stringMatching(`^IDEMPOTENCY_OPTION_IGNORED: .*"${option}"`)];

test.each([
  ['waitMs', 100],
  ['scope', false],
  ['header', 'x-key'],
  ['required', false],
  ['fingerprint', false],
  ['bodyFingerprint', () => 'a'],
  ['storeResponse', () => true],
  ['maxBodyBytes', 1],
  ['maxRequestBytes', 1],
  ['replayHeader', false],
  ['problemBaseUrl', '/errors'],
])("a later guard's %s, which has no effect, warns once", async (option, value) => {
  const store = createIdempotencyStore();
  const guards = [httpIdempotency(store), httpIdempotency(store, { [option]: value })];
  expect(await warningsOf(...guards)).toEqual(naming(option));
});

test.each([
  ['headerName', 'x-key'],
  ['bodyFingerprintFallback', 'method-path-only'],
  ['onEvent', () => {}],
  ['secret', 's'.repeat(32)],
])("so does a later idempotencyKey's %s", async (option, value) => {
  const store = new Map();
  const guards = [idempotencyKey({ store }), idempotencyKey({ store, [option]: value })];
  expect(await warningsOf(...guards)).toEqual(naming(option));
});

test.each([
  ['scope', (store) => httpIdempotency(store, { scope: () => 'a' })],
  ['scope', (store) => idempotencyKey({ store, scopeFn: async () => 'a' })],
  ['store', () => httpIdempotency(createIdempotencyStore())],
  ['key', (store) => httpIdempotency(store, { key: (req) => req.body.amount })],
])('a later guard with another %s fails the request, and nothing runs', async (option, later) => {
  const [store, handler] = [createIdempotencyStore(), counter()];
  const report = ({ code, message }, _req, res, _next) => res.status(500).json({ code, message });
  const post = await serve(
    app(express.json(), httpIdempotency(store), later(store), handler, report),
  );
  expect(JSON.parse((await post()).text)).toEqual({
    code: 'IDEMPOTENCY_INVALID_ARGUMENT',
    message: expect.stringContaining(`another ${option}. Mount`),
  });
  expect([handler.mock.calls, await store.inspect({ key: 'key-1' })]).toEqual([
    [],
    { state: 'absent' },
  ]);
});

test('two functions that give one scope agree', async () => {
  const store = createIdempotencyStore();
  const guards = [7, '7'].map((id) => httpIdempotency(store, { scope: () => id }));
  expect(await warningsOf(...guards)).toEqual([]);
});

test.each([
  [1000, WEEK_MS],
  [WEEK_MS, 1000],
])('of the ttlMs %d and %d, the longer applies', async (...ttls) => {
  const store = createIdempotencyStore();
  expect(await warningsOf(...ttls.map((ttlMs) => httpIdempotency(store, { ttlMs })))).toEqual([]);
  expect((await store.inspect({ key: 'a' })).expiresAt - Date.now()).toBeGreaterThan(WEEK_MS / 2);
});

test('a later guard whose options all hold does not warn', async () => {
  const store = createIdempotencyStore();
  const options = { ttlMs: WEEK_MS, scope: () => 'a' };
  const later = { store, headerName: 'Idempotency-Key', requireIdempotencyKey: true, ...options };
  const guards = [httpIdempotency(store, { required: false, ...options }), idempotencyKey(later)];
  expect(await warningsOf(...guards)).toEqual([]);
});

test.each([[null], ['mine'], [{ key: 'a' }]])(
  "an app's own req.idempotency of %j is not taken for an earlier guard",
  async (value) => {
    const setOwn = (req, _res, next) => ((req.idempotency = value), next());
    expect(await warningsOf(setOwn, httpIdempotency(createIdempotencyStore()))).toEqual([]);
  },
);

test('a later guard handles what an earlier one lets by', async () => {
  const store = createIdempotencyStore();
  const guards = [httpIdempotency(store, { required: false }), httpIdempotency(store)];
  const post = await serve(app(...guards, counter()));
  expect((await post({ key: null })).code).toBe('KEY_MISSING');
});

test.each([[{ fingerprint: false }], [{ bodyFingerprint: () => 'a' }]])(
  'maxRequestBytes warns beside an option that leaves the body unread, %#',
  (options) => {
    const codes = warnings();
    httpIdempotency(createIdempotencyStore(), options);
    expect(codes()).toEqual([]);
    httpIdempotency(createIdempotencyStore(), { ...options, maxRequestBytes: 10 });
    expect(codes()).toEqual(['IDEMPOTENCY_OPTION_IGNORED']);
  },
);
