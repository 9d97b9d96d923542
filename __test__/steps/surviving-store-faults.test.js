'use strict';

const { Client } = require('pg');
const { failure } = require('../../lib/base/errors');
const { REMOTES, gate, never, open, refused, untilState, warnings } = require('../support');
const { FullAdapter } = require('../../examples/full-adapter');
const { relayTo } = require('../support/remote');
const { interrupt, ref, statesOf } = require('../support/steps');

describe.each(REMOTES)('on %s', (kind) => {
  async function openRelayed() {
    const { store: direct, place } = await open(kind);
    const relay = await relayTo(place.port);
    const { store } = await open({ ...place, port: relay.port }, { storeTimeoutMs: 700 });
    return { store, direct, relay };
  }

  test('a result that meets an outage is stored when that ends', async () => {
    const { store, direct, relay } = await openRelayed();
    const cut = ({ step }) => step('charge', () => (relay.down(), 'ch_1'));
    await refused(store.execute(ref, cut), 'STORE_UNAVAILABLE');
    relay.up();
    await untilState(direct, ref, 'interrupted');
    expect((await direct.execute(ref, ({ step }) => step('charge', never))).value).toBe('ch_1');
  });

  test('a start whose reply is lost puts no step in doubt', async () => {
    const { store, direct, relay } = await openRelayed();
    const mail = (step, work) => step('mail', work, { atMostOnce: true });
    const lose = async ({ step }) => {
      await step('first', () => 1);
      relay.loseReplies();
      await mail(step, never);
    };
    await refused(store.execute(ref, lose), 'STORE_UNAVAILABLE');
    relay.up();
    await untilState(direct, ref, 'interrupted');
    expect((await direct.execute(ref, ({ step }) => mail(step, () => 'sent'))).value).toBe('sent');
  });
});

test('a key whose only step was taken back stays interrupted through a failed retry', async () => {
  const { place, store: direct } = await open('ioredis', { onAbandoned: 'reject' });
  const relay = await relayTo(place.port);
  const { store } = await open({ ...place, port: relay.port }, { storeTimeoutMs: 700 });
  const lose = ({ step }) => (relay.loseReplies(), step('first', never));
  await refused(store.execute(ref, lose), 'STORE_UNAVAILABLE');
  relay.up();
  await untilState(direct, ref, 'interrupted');
  await interrupt(direct, () => {});
  expect(await statesOf(direct)).toEqual(['interrupted', {}]);
});

test('a result that the store refuses is unavailable, and does not run again', async () => {
  const { store, client, place } = await open('postgres');
  await client.query(`ALTER TABLE ${place.name} ADD CHECK (value::text NOT LIKE '%poison%')`);
  await interrupt(store, async ({ step }) => {
    await refused(
      step('a', () => 'poison'),
      'RESULT_UNAVAILABLE',
    );
    await step('b', () => 'sound');
  });
  expect(await statesOf(store)).toEqual(['interrupted', { a: 'unavailable', b: 'done' }]);
});

test('a result is kept by a store that fails twice and then recovers', async () => {
  const adapter = new FullAdapter();
  const { store } = await open('memory', { adapter });
  const fail = () => Promise.reject(new Error('down'));
  const work = () => {
    jest.spyOn(adapter, 'saveSteps').mockImplementationOnce(fail).mockImplementationOnce(fail);
    return 'ch_1';
  };
  expect((await store.execute(ref, ({ step }) => step('charge', work))).value).toBe('ch_1');
});

test('a write that lands late undoes no later one', async () => {
  const [adapter, held] = [new FullAdapter(), gate()];
  const { store } = await open('memory', { adapter });
  const saveSteps = adapter.saveSteps.bind(adapter);
  jest.spyOn(adapter, 'saveSteps').mockImplementationOnce(async (...call) => {
    held.open(call);
    throw failure('the connection broke', 'ECONNRESET');
  });
  await interrupt(store, async ({ step }) => {
    await step('a', () => 1);
    expect(await saveSteps(...(await held))).toBe(false);
  });
  expect(await statesOf(store)).toEqual(['interrupted', { a: 'done' }]);
});

test('a takeover does not bring back steps that were erased after it read them', async () => {
  warnings();
  const adapter = new FullAdapter();
  const { store } = await open('memory', { adapter });
  await interrupt(store, ({ step }) => step('a', () => 'erased'));
  const saveSteps = adapter.saveSteps.bind(adapter);
  jest.spyOn(adapter, 'saveSteps').mockImplementationOnce(async (key, ...rest) => {
    await adapter.forget(key);
    return saveSteps(key, ...rest);
  });
  expect(await store.execute(ref, ({ step }) => step('a', () => 'new'))).toEqual({
    value: 'new',
    cached: false,
  });
});

test('a lone run on Postgres takes two statements, and two more for each step', async () => {
  const { store } = await open('postgres');
  await store.execute({ key: 'connects' }, () => 1);
  const query = jest.spyOn(Client.prototype, 'query');
  await store.execute({ key: 'plain' }, () => 1);
  expect(query).toHaveBeenCalledTimes(2);
  await store.execute(ref, async ({ step }) => {
    for (const name of 'abc') await step(name, () => 1);
  });
  expect(query).toHaveBeenCalledTimes(2 + 8);
});
