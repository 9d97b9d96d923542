'use strict';

const { DeleteItemCommand, ListTablesCommand } = require('@aws-sdk/client-dynamodb');
const { Relay } = require('../support/relay');
const {
  REMOTES,
  defer,
  executeOnceReserved,
  gate,
  never,
  open,
  refused,
  until,
  untilState,
} = require('../support');
const { atReserve } = require('../support/remote');

const ref = { key: 'order-1' };

/** A store behind a relay, and another on the same records with a sound connection. */
async function relayed(kind, options) {
  const { store: direct, place } = await open(kind);
  const relay = await Relay.to(place.port);
  defer(() => relay.close());
  const opened = await open({ ...place, port: relay.port }, options);
  defer(() => relay.up());
  await opened.store.execute({ key: 'warm' }, () => 1).catch(() => {});
  await untilState(opened.store, { key: 'other' }, 'absent');
  opened.events.length = 0;
  return { ...opened, relay, direct };
}

describe.each(REMOTES)('on %s', (kind) => {
  test('a store that is down refuses by the deadline, and the key is new when it is back', async () => {
    const { store, relay, direct, seen } = await relayed(kind, { storeTimeoutMs: 400 });
    relay.down();
    await refused(store.execute(ref, never), 'STORE_UNAVAILABLE');
    expect(seen()).toContain('store_failure');
    relay.up();
    await untilState(store, ref, 'absent');
    await until(() =>
      direct
        .execute(ref, () => 1)
        .then(
          ({ recovered }) => !recovered,
          () => false,
        ),
    );
  });

  test('a reservation that arrives after the deadline is released', async () => {
    const { store, relay, direct } = await relayed(kind, { storeTimeoutMs: 400 });
    atReserve(kind, relay, () => relay.stall());
    const call = store.execute(ref, never);
    await expect(call).rejects.toMatchObject({ reason: 'TIMEOUT' });
    // What was held goes through. What is sent from now on waits, so the reservation can be seen.
    relay.stall();
    await untilState(direct, ref, 'in_flight');
    relay.resume();
    await untilState(direct, ref, 'absent');
  });

  test('a save that fails still gives the value, and lands when the store is back', async () => {
    const { store, relay, direct, seen } = await relayed(kind, { storeTimeoutMs: 400 });
    const result = await executeOnceReserved(store, ref, () => (relay.down(), 'charged'));
    expect(result).toStrictEqual({ value: 'charged', cached: false, unsaved: true });
    expect(seen()).toContain('save_failed');
    await refused(direct.execute(ref, never), 'IN_FLIGHT');
    expect(await store.close()).toEqual({ unsaved: 1 });
    relay.up();
    await untilState(direct, ref, 'completed');
    expect((await direct.execute(ref, never)).value).toBe('charged');
    await until(async () => (await store.close()).unsaved === 0);
  });

  test('after an outage longer than the lease, this process still replays', async () => {
    const { store, relay, direct } = await relayed(kind, {
      storeTimeoutMs: 400,
      inFlightTtlMs: 50,
    });
    await executeOnceReserved(store, ref, () => (relay.down(), 'charged'));
    await untilState(direct, ref, 'abandoned');
    relay.up();
    const handler = jest.fn();
    await until(() => store.execute(ref, handler).catch(() => false));
    expect(handler).not.toHaveBeenCalled();
  });

  test('an answer is saved even if the store has lost its reservation', async () => {
    const { store, client, place, seen } = await open(kind);
    const Key = { id: { S: '::order-1' } };
    const loseAll = () =>
      client.query?.(`TRUNCATE ${place.name}`) ??
      client.db?.().collection(place.name).deleteMany() ??
      client.send?.(new DeleteItemCommand({ TableName: place.name, Key })) ??
      client.del(`${place.name}:::order-1`);
    await store.execute(ref, () => loseAll().then(() => 'charged'));
    expect((await store.execute(ref, never)).value).toBe('charged');
    await store.forget(ref);

    const replaced = () => loseAll().then(() => store.execute(ref, () => 'second'));
    expect((await store.execute(ref, replaced)).leaseLost).toBe(true);
    expect(seen()).toContain('lease_lost');
  });

  test('a release that fails lands when the store is back', async () => {
    const { store, relay, direct } = await relayed(kind, { storeTimeoutMs: 400 });
    await expect(executeOnceReserved(store, ref, () => (relay.down(), never()))).rejects.toThrow(
      'must not',
    );
    relay.up();
    await untilState(direct, ref, 'absent');
  });

  test('a save whose reply is lost is not taken for a lost lease', async () => {
    const { store, relay, direct, seen } = await relayed(kind);
    const result = await store.execute(
      ref,
      () => (relay.cutOn(/charged|UPDATE|PutItem/, 'reply'), 'charged'),
    );
    expect(relay.isTrapSet).toBe(false);
    expect(result).toStrictEqual({ value: 'charged', cached: false });
    expect((await direct.execute(ref, never)).value).toBe('charged');
    expect(seen()).not.toContain('lease_lost');
  });

  test('a reservation whose reply is lost leaves no key stuck', async () => {
    const { store, relay } = await relayed(kind, { onAbandoned: 'reject' });
    relay.cutOn(/order-1|INSERT/, 'reply');
    const handler = jest.fn();
    await until(() => store.execute(ref, handler).catch(() => false));
    expect(relay.isTrapSet).toBe(false);
    expect(handler).toHaveBeenCalledTimes(1);
  });

  test('a handler cut off from the store for longer than its lease is told', async () => {
    const { store, relay, direct } = await relayed(kind, { inFlightTtlMs: 100, maxRunMs: 60_000 });
    const [told, replaced] = [gate(), gate()];
    const late = store.execute(ref, async ({ signal }) => {
      relay.down();
      await until(() => signal.aborted).then(told.open);
      await replaced;
      relay.up();
    });
    await told;
    await untilState(direct, ref, 'abandoned');
    await direct.execute(ref, () => 'second').then(replaced.open);
    expect((await late).leaseLost).toBe(true);
    expect((await direct.execute(ref, never)).value).toBe('second');
  });

  test("close leaves the user's client open", async () => {
    const { store, client } = await open(kind);
    await store.close();
    const asking =
      client.query?.('SELECT 1') ??
      client.db?.().command({ ping: 1 }) ??
      client.send?.(new ListTablesCommand({})) ??
      client.ping();
    await expect(asking).resolves.toBeTruthy();
  });
});
