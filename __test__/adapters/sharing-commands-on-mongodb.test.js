'use strict';

const { defer, describeMongo, never, sleep, times, until, untilState } = require('../support');
const { connect, openOn, unreachable } = require('../support/mongo-stores');
const { relayTo } = require('../support/remote');
const { ports } = require('../support/servers');

const ref = { key: 'order-1' };
const PATIENT = { storeTimeoutMs: 30_000, inFlightTtlMs: 600_000 };
const crowd = times(60, (at) => ({ key: `${at}` }));

const inMs = (ms) => new Date(Date.now() + ms);
const isPlainWrite = (command) => (command.update || command.delete) && !command.txnNumber;

/** Ends every lease, as if its owner had crashed. */
const endLeases = (db, collection) =>
  db.collection(collection).updateMany({}, { $set: { expiresAt: inMs(60_000) } });

describeMongo('MongoDB', () => {
  test('while the server is slow, the calls of many turns share a command', async () => {
    const relay = await relayTo(ports().mongodb);
    const client = connect({ monitorCommands: true }, relay.port);
    const { store } = await openOn(client.db(), { storeTimeoutMs: 30_000 });
    await store.inspect(ref);
    const sizes = [];
    client.on('commandStarted', ({ command }) => sizes.push(command.updates?.length ?? 0));
    relay.stall();
    const calls = [];
    while (calls.length < 100) {
      calls.push(store.reserve({ key: `${calls.length}` }));
      await new Promise(setImmediate);
    }
    relay.resume();
    await Promise.all(calls);
    expect(Math.max(...sizes)).toBeGreaterThan(1);
  });

  test('while the server is slow, calls of different kinds wait for each other', async () => {
    const relay = await relayTo(ports().mongodb);
    const db = connect({}, relay.port).db();
    const { store } = await openOn(db, { storeTimeoutMs: 30_000 });
    const { token } = await store.reserve(ref);
    relay.stall();
    const command = jest.spyOn(db, 'command');
    const calls = [
      store.renew(ref, token),
      store.inspect({ key: 'other' }),
      store.reserve({ key: 'new' }),
      store.complete(ref, token, 1),
    ];
    // This timer is due before the adapter's patience ends, however late both fire.
    await sleep(50);
    expect(command.mock.calls.length).toBeLessThanOrEqual(3);
    await until(() => command.mock.calls.length >= 4);
    relay.resume();
    await Promise.all(calls);
  });

  test('while the server is slow, a renewal waits behind no large answers', async () => {
    const relay = await relayTo(ports().mongodb);
    const db = connect({}, relay.port).db();
    const { store } = await openOn(db, { storeTimeoutMs: 30_000 });
    const refs = [ref, ...times(20, (at) => ({ key: `${at}` }))];
    const [live, ...large] = await Promise.all(refs.map((each) => store.reserve(each)));
    relay.stall();
    const command = jest.spyOn(db, 'command');
    const answer = 'x'.repeat(300_000);
    const calls = large.map(({ token }, at) => store.complete(refs[at + 1], token, answer));
    await until(() => command.mock.calls.length > 0);
    calls.push(store.renew(ref, live.token));
    const isRenewal = ([{ updates }]) => String(updates?.[0].q._id).endsWith(ref.key);
    await until(() => command.mock.calls.some(isRenewal));
    expect(command.mock.calls.findIndex(isRenewal)).toBeLessThan(large.length);
    relay.resume();
    expect(await Promise.all(calls)).not.toContain(false);
  });

  test('locked documents cost a batch of renewals one wait, and not one each', async () => {
    const client = connect({ monitorCommands: true });
    const { store, collection } = await openOn(client.db(), { storeTimeoutMs: 30_000 });
    const locked = times(20, (at) => ({ key: `${at}` }));
    const tokens = await Promise.all(locked.map(async (each) => (await store.reserve(each)).token));
    const session = client.startSession();
    session.startTransaction();
    await client
      .db()
      .collection(collection)
      .updateMany({}, { $set: { held: 1 } }, { session });
    const { token } = await store.reserve(ref);
    const writes = [];
    client.on('commandStarted', ({ command: it }) => it.update && !it.txnNumber && writes.push(it));
    const waiting = Promise.all(locked.map((each, at) => store.renew(each, tokens[at])));
    expect(await store.renew(ref, token)).toBe(true);
    expect(writes.length).toBeLessThan(6);
    await session.endSession();
    expect(await waiting).not.toContain(false);
  });

  test("a trial's end waits for no majority", async () => {
    const client = connect({ monitorCommands: true, w: 'majority' });
    const { store } = await openOn(client.db(), PATIENT);
    const ends = [];
    client.on('commandStarted', ({ command }) => command.abortTransaction && ends.push(command));
    await store.execute(ref, () => 1);
    await store.forget(ref);
    await until(() => ends.length > 0);
    expect(ends[0].writeConcern.w).toBe(1);
  });

  test('two renewals of a key in one command both count', async () => {
    const db = connect().db();
    const { store } = await openOn(db, { storeTimeoutMs: 30_000, inFlightTtlMs: 600_000 });
    const { token } = await store.reserve(ref);
    const command = jest.spyOn(db, 'command');
    expect(await Promise.all(times(2, () => store.renew(ref, token)))).toEqual([true, true]);
    expect(command.mock.calls.filter(([{ find }]) => find)).toEqual([]);
  });

  test('a renewal beside one that misses is not sent again', async () => {
    const db = connect().db();
    const { store } = await openOn(db, PATIENT);
    const { token } = await store.reserve(ref);
    const command = jest.spyOn(db, 'command');
    const renewals = [store.renew(ref, token), store.renew({ key: 'ended' }, token)];
    expect(await Promise.all(renewals)).toEqual([true, false]);
    expect(command.mock.calls.filter(([sent]) => isPlainWrite(sent))).toHaveLength(1);
  });

  test('a renewal that misses during a takeover, which is then given back, is sent again', async () => {
    const db = connect().db();
    const { adapter, collection } = await openOn(db, PATIENT);
    const keys = ['kept', 'taken'];
    const lease = { retainMs: 60_000, note: '{}' };
    const held = await Promise.all(keys.map((key) => adapter.reserve(key, inMs(60_000), lease)));
    const hand = (from, token) =>
      db
        .collection(collection)
        .updateOne({ token: from }, { $set: { token, expiresAt: inMs(50_000) } });
    await hand(held[1].token, 'other');
    const send = db.command.bind(db);
    jest
      .spyOn(db, 'command')
      .mockImplementationOnce((sent, options) =>
        send(sent, options).finally(() => hand('other', held[1].token)),
      );
    const renewals = keys.map((key, at) => adapter.renew(key, held[at].token, inMs(60_000)));
    expect(await Promise.all(renewals)).toEqual([true, true]);
    expect((await adapter.inspect('taken')).state).toBe('in_flight');
  });

  test("a key that this process's transaction has locked holds up no batch", async () => {
    const client = connect({ monitorCommands: true });
    const { store } = await openOn(client.db(), {
      ...PATIENT,
      inFlightTtlMs: 900,
      maxRunMs: 60_000,
    });
    const onKey = [];
    async function saveAndWait(saveIn, session) {
      await saveIn(session, 1);
      const watch = ({ command }) => command.updates && onKey.push(command);
      client.on('commandStarted', watch);
      await until(() => onKey.length >= 2);
      client.off('commandStarted', watch);
    }
    await store.execute(ref, ({ saveIn }) =>
      client.withSession((it) => it.withTransaction(() => saveAndWait(saveIn, it))),
    );
    expect([onKey.filter(isPlainWrite), (await store.execute(ref, never)).value]).toEqual([[], 1]);
  });

  test("a key is batched again during its session's next transaction", async () => {
    const client = connect({ monitorCommands: true });
    const { store } = await openOn(client.db(), PATIENT);
    const session = client.startSession();
    defer(() => session.endSession());
    const trials = [];
    await store.execute(ref, async ({ step }) => {
      await step('order', ({ saveIn }) => session.withTransaction(() => saveIn(session, 1)));
      session.startTransaction();
      client.on('commandStarted', ({ command }) => command.txnNumber && trials.push(command));
      await step('charge', () => 2);
    });
    expect(trials).toEqual([]);
  });

  test('a crowd of releases or takeovers does not fill the pool with a command each', async () => {
    const client = connect({ monitorCommands: true });
    const { store, collection } = await openOn(client.db(), PATIENT);
    let writes = 0;
    client.on('commandStarted', ({ command }) => isPlainWrite(command) && writes++);
    async function forAll(call) {
      writes = 0;
      const results = await Promise.all(crowd.map(call));
      expect(writes).toBeLessThan(crowd.length / 4);
      return results;
    }
    const reserveAll = () => forAll((each) => store.reserve(each));
    const releaseAll = async (held) =>
      expect(await forAll((each, at) => store.release(each, held[at].token))).not.toContain(false);

    await releaseAll(await reserveAll());
    expect(await reserveAll()).toEqual(
      crowd.map(() => ({ outcome: 'reserved', token: expect.any(String) })),
    );
    await endLeases(client.db(), collection);
    const takenOver = await reserveAll();
    expect(takenOver).toMatchObject(crowd.map(() => ({ outcome: 'reserved', recovered: true })));
    await releaseAll(takenOver);
    const found = await Promise.all(crowd.map((each) => store.inspect(each)));
    expect(found).toMatchObject(crowd.map(() => ({ state: 'abandoned' })));
  });

  test('takeovers of steps share a command, and each learns its own outcome', async () => {
    const db = connect().db();
    const { adapter } = await openOn(db, PATIENT);
    const lapsed = await adapter.reserve('lapsed', inMs(1), { retainMs: 60_000, note: '{}' });
    const live = await adapter.reserve('live', inMs(600_000), { retainMs: 60_000, note: '{}' });
    await until(async () => (await adapter.inspect('lapsed')).state === 'abandoned');
    const command = jest.spyOn(db, 'command');
    const steps = { note: '{}', nextToken: 'next', retainMs: 60_000, ifAbandoned: true };
    const taken = await Promise.all([
      adapter.saveSteps('live', live.token, inMs(60_000), steps),
      adapter.saveSteps('lapsed', lapsed.token, inMs(60_000), steps),
    ]);
    expect(taken).toEqual([false, true]);
    expect(command.mock.calls.filter(([sent]) => isPlainWrite(sent))).toHaveLength(1);
  });

  test('a takeover that lands, and then cannot reach the server, gives its key back', async () => {
    const db = connect().db();
    const { store, collection } = await openOn(db, PATIENT);
    await store.reserve(ref);
    await endLeases(db, collection);
    const [send, command] = [db.command.bind(db), jest.spyOn(db, 'command')];
    command.mockImplementation((sent, options) => {
      if (sent.updates?.[0].q.$expr) command.mockRejectedValueOnce(unreachable());
      return send(sent, options);
    });
    await expect(store.execute(ref, never)).rejects.toMatchObject({ reason: 'ECONNREFUSED' });
    await untilState(store, ref, 'abandoned');
  });

  test('a reservation that lands beside one that is refused is given back too', async () => {
    const db = connect().db();
    const { store, collection } = await openOn(db, PATIENT);
    await db.command({ collMod: collection, validator: { _id: { $ne: Buffer.from('::bad') } } });
    await store.inspect(ref);
    const [send, command] = [db.command.bind(db), jest.spyOn(db, 'command')];
    command.mockImplementation((sent, options) =>
      sent.updates?.length === 1 && sent.updates[0].upsert
        ? Promise.reject(unreachable())
        : send(sent, options),
    );
    const calls = [ref, { key: 'bad' }].map((each) => store.execute(each, never));
    const outcomes = await Promise.allSettled(calls);
    expect(outcomes.map(({ reason }) => reason.reason)).toEqual(['ECONNREFUSED', 'ECONNREFUSED']);
    await untilState(store, ref, 'absent');
  });

  test('a locked document fails no other takeover of its batch', async () => {
    const client = connect();
    const { adapter, collection } = await openOn(client.db(), PATIENT);
    const keys = ['before', 'locked', 'after'];
    const lease = { retainMs: 60_000, note: '{}' };
    const held = await Promise.all(keys.map((key) => adapter.reserve(key, inMs(1), lease)));
    await until(async () => (await adapter.inspect('after')).state === 'abandoned');
    const session = client.startSession();
    defer(() => session.endSession());
    session.startTransaction();
    const locking = [{ token: held[1].token }, { $set: { held: 1 } }, { session }];
    await client
      .db()
      .collection(collection)
      .updateOne(...locking);
    const steps = { ...lease, nextToken: 'next', ifAbandoned: true };
    const taking = keys.map((key, at) =>
      adapter.saveSteps(key, held[at].token, inMs(60_000), steps),
    );
    expect(await Promise.all(taking)).toEqual([true, false, true]);
  });

  test('a release whose key is taken over at the last moment is told, and its mate is not', async () => {
    const db = connect().db();
    const { adapter, collection } = await openOn(db, PATIENT);
    const keys = ['kept', 'taken'];
    const held = await Promise.all(keys.map((key) => adapter.reserve(key, inMs(60_000))));
    const send = db.command.bind(db);
    jest.spyOn(db, 'command').mockImplementation(async (sent, options) => {
      const taking = [{ token: held[1].token }, { $set: { token: 'other' } }];
      if (sent.delete) await db.collection(collection).updateOne(...taking);
      return send(sent, options);
    });
    const releases = keys.map((key, at) => adapter.release(key, held[at].token));
    expect(await Promise.all(releases)).toEqual([true, false]);
  });

  test('a write that lands, and times out before a majority has it, is sent again whole', async () => {
    const db = connect().db();
    const { adapter } = await openOn(db, PATIENT);
    const keys = times(40, String);
    const held = await Promise.all(keys.map((key) => adapter.reserve(key, inMs(60_000))));
    const [send, sizes] = [db.command.bind(db), []];
    jest.spyOn(db, 'command').mockImplementation(async (sent, options) => {
      const reply = await send(sent, options);
      const isFirst = sent.delete && sizes.push(sent.deletes.length) === 1;
      return isFirst ? { ...reply, writeConcernError: { code: 50 } } : reply;
    });
    const releases = keys.map((key, at) => adapter.release(key, held[at].token));
    expect(await Promise.all(releases)).not.toContain(false);
    expect(sizes.length).toBeLessThan(5);
    expect(sizes.reduce((sum, size) => sum + size)).toBe(keys.length + sizes[0]);
  });
});
