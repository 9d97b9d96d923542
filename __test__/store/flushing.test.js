'use strict';

const { REMOTES, gate, never, open, refused } = require('../support');
const { atReserve, openRelayed } = require('../support/remote');

const ref = { key: 'order-1' };

describe.each(REMOTES)('on %s, flush', (kind) => {
  test('waits for an answer that its caller has gone on without', async () => {
    const { store, direct, relay } = await openRelayed(kind, { storeTimeoutMs: 700 });
    const result = await store.execute(ref, () => (relay.down(), 1));
    expect(result).toEqual({ value: 1, cached: false, unsaved: true });
    const flushing = store.flush();
    relay.up();
    expect(await flushing).toEqual({ unsaved: 0 });
    expect((await direct.execute(ref, never)).value).toBe(1);
  });

  test('waits for a reservation whose reply was lost to be given back', async () => {
    const { store, direct, relay } = await openRelayed(kind, { storeTimeoutMs: 700 });
    atReserve(kind, relay, () => relay.loseReplies());
    await refused(store.execute(ref, never), 'STORE_UNAVAILABLE');
    relay.up();
    await store.flush();
    expect(await direct.inspect(ref)).toEqual({ state: 'absent' });
  });
});

test('flush gives up after one lease, and counts what is not stored', async () => {
  const { store, relay } = await openRelayed('ioredis', {
    storeTimeoutMs: 500,
    inFlightTtlMs: 1000,
  });
  await store.execute(ref, () => (relay.down(), 1));
  expect(await store.flush()).toEqual({ unsaved: 1 });
});

test('flush waits for no handler, and the store goes on', async () => {
  const [{ store }, finish] = [await open('sqlite'), gate()];
  const running = store.execute(ref, () => finish);
  expect(await store.flush()).toEqual({ unsaved: 0 });
  finish.open(1);
  expect(await running).toEqual({ value: 1, cached: false });
});
