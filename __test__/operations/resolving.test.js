'use strict';

const express = require('express');
const { httpIdempotency } = require('../..');
const { never, open, refused, times, untilState } = require('../support');
const { app, serve } = require('../support/http');
const { FORMS, listed, loseAnswer, openForm } = require('../support/operations');
const { holdTransaction } = require('../support/remote');

const ref = { key: 'order-1', scope: 'acme', fingerprint: { amount: 1 } };
const names = { key: ref.key, scope: ref.scope };
const ROUNDS = 12;

describe.each(FORMS)('on %s', (_name, form) => {
  test('an abandoned key gets its outcome, keeps its fingerprint, and fences its owner', async () => {
    const { store, abandon } = await openForm(form, { onAbandoned: 'reject' });
    const late = await abandon(ref);
    const { id, startedAt } = await store.inspect(ref);
    expect(await store.resolve({ id }, { charge: 'ch_1' })).toBe(true);
    expect(await store.complete(ref, late, 'late')).toBe(false);
    expect(await store.execute(ref, never)).toEqual({ value: { charge: 'ch_1' }, cached: true });
    await refused(store.execute({ ...ref, fingerprint: 2 }, never), 'KEY_MISMATCH');
    expect(await listed(store, { scope: 'acme' })).toMatchObject([
      { state: 'completed', startedAt },
    ]);
  });

  test('an unavailable key gets its outcome, with its metadata', async () => {
    const { store } = await openForm(form);
    await loseAnswer(store, ref, { n: 1 });
    expect(await store.resolve(names, 'paid')).toBe(true);
    const replay = { value: 'paid', cached: true, metadata: { n: 1 } };
    expect(await store.execute(ref, never)).toEqual(replay);
  });

  test('a live lease, an answer and an absent key are left alone', async () => {
    const { store } = await openForm(form);
    expect([await store.resolve(ref, 1), await listed(store)]).toEqual([false, []]);
    const { token } = await store.reserve(ref);
    expect(await store.resolve(ref, 1)).toBe(false);
    expect(await store.complete(ref, token, 'first')).toBe(true);
    expect(await store.resolve(ref, 1)).toBe(false);
    expect((await store.execute(ref, never)).value).toBe('first');
  });

  test('a kept 5xx is listed as failed, and replaced', async () => {
    const { store, seen } = await openForm(form);
    const answer = (req, res) => (req.idempotency.keep(), res.sendStatus(req.body.status));
    const post = await serve(app(express.json(), httpIdempotency(store), answer));
    const [declined, failed] = [402, 502].map((status) => ({ key: `${status}`, json: { status } }));
    await post(declined).then(() => post(failed));
    expect(seen().filter((it) => it === 'kept_failure')).toHaveLength(1);
    expect(await listed(store, { state: 'completed' })).toMatchObject([{ status: 402 }]);
    const entries = await listed(store, { state: 'failed' });
    expect(entries).toMatchObject([{ state: 'failed', status: 502, request: 'POST /pay' }]);

    expect(await store.resolve({ key: '402' }, 'paid')).toBe(false);
    expect(await store.resolve({ id: entries[0].id }, { id: 1 }, { status: 201 })).toBe(true);
    expect(await post(failed)).toMatchObject({ status: 201, text: '{"id":1}', isReplay: true });
    expect(await store.inspect({ key: '502' })).toMatchObject({ state: 'completed', status: 201 });
  });

  test("a request's retry gets the response", async () => {
    const { store } = await openForm(form);
    const lose = jest.fn((_req, res) => res.send('too long'));
    const guard = httpIdempotency(store, { maxBodyBytes: 1 });
    const post = await serve(app(express.json(), guard, lose));
    const CASES = {
      json: [[{ id: 1 }, { status: 201, headers: { Location: '/1' } }], 201, '{"id":1}', /json/],
      default: [['paid'], 200, '"paid"', /json/],
      text: [['paid', { headers: { 'Content-Type': 'text/plain' } }], 200, 'paid', /plain/],
      bytes: [[Buffer.from('ab')], 200, 'ab', /octet/],
    };
    for (const [key, [outcome, status, text, type]] of Object.entries(CASES)) {
      await post({ key });
      expect(await store.resolve({ key }, ...outcome)).toBe(true);
      const headers = { 'content-type': expect.stringMatching(type) };
      expect(await post({ key })).toMatchObject({ status, text, headers, isReplay: true });
    }
    expect((await post({ key: 'json' })).headers.location).toBe('/1');
    expect((await post({ key: 'json', json: { amount: 2 } })).status).toBe(422);
    expect(lose).toHaveBeenCalledTimes(4);
  });

  test('of operators, a retry and a late owner who race, one wins, and its answer stays', async () => {
    const { store, another, abandon } = await openForm(form);
    const [second, retrier] = [await another(), await another()];
    for (let round = 0; round < ROUNDS; round++) {
      const raced = { key: `${round}` };
      const late = await abandon(raced);
      const racers = {
        first: () => store.resolve(raced, 'first'),
        second: () => second.resolve(raced, 'second'),
        // The owner writes at once, and the others read first.
        late: () => store.inspect(raced).then(() => second.complete(raced, late, 'late')),
        retry: () =>
          retrier
            .execute(raced, () => 'retry')
            .then(
              ({ cached }) => !cached,
              (error) => expect(error.code).toBe('IDEMPOTENCY_IN_FLIGHT'),
            ),
      };
      const all = Object.keys(racers);
      const order = times(all.length, (at) => all[(at + round) % all.length]);
      const won = await Promise.all(order.map((name) => racers[name]()));
      const { value } = await store.execute(raced, never);
      expect(order.filter((_, at) => won[at])).toEqual([value]);
    }
  });
});

test("a key that is kept for longer than the store's ttlMs stays so", async () => {
  const { store, another, abandon } = await openForm({ kind: 'postgres' });
  await abandon(ref);
  await (await another({ ttlMs: 1000 })).resolve(ref, 1);
  expect((await store.inspect(ref)).expiresAt - Date.now()).toBeGreaterThan(3_600_000);
});

test('a lapsed row that a transaction has locked is in flight, and is left alone', async () => {
  const { store, place, abandon } = await openForm({ kind: 'postgres' });
  await abandon(ref);
  const unlock = await holdTransaction(place, `SELECT FROM ${place.name} FOR UPDATE`);
  expect([await store.resolve(ref, 1), await listed(store)]).toMatchObject([
    false,
    [{ state: 'in_flight' }],
  ]);
  await unlock();
  await untilState(store, ref, 'abandoned');
});

test.each([
  [1n, undefined],
  [never, undefined],
  [Promise.resolve(1), undefined],
  [1, { status: 1 }],
  [1, { headers: { a: 'b\r\nc: d' } }],
  [1, { statusCode: 201 }],
])('%p with %j is misuse, and changes nothing', async (value, response) => {
  const { store } = await open('memory');
  await loseAnswer(store, ref);
  await refused(store.resolve(ref, value, response), 'INVALID_ARGUMENT');
  expect((await store.inspect(ref)).state).toBe('unavailable');
});
