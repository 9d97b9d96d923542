'use strict';

const { randomUUID } = require('node:crypto');
const { MongoAdapter } = require('../..');
const { checkAdapter } = require('oncekey/testing');
const { defer, describeMongo, never, open, refused } = require('../support');
const { OTHER_SECRET, SECRET, gate, sleep, times, until } = require('../support');
const { untilRenewedPastLease } = require('../support/remote');
const { JEST_OPTIONS, mongoUrl, startMongo } = require('../support/mongo');
const { connect, openOn } = require('../support/mongo-stores');
const { ports } = require('../support/servers');

const ref = { key: 'order-1' };
const unusedName = () => `t${randomUUID().slice(0, 8)}`;

describeMongo('MongoDB', () => {
  test("none of the client's defaults applies", async () => {
    const careless = { w: 0, readPreference: 'secondaryPreferred', raw: true, useBigInt64: true };
    const client = connect({ ...careless, ignoreUndefined: true, monitorCommands: true });
    const commands = [];
    client.on('commandStarted', ({ command }) => commands.push(command));
    const { store } = await openOn(client.db());
    const all = (handler) =>
      Promise.all(times(9, (at) => store.execute({ key: `${at}` }, handler)));
    await store.execute(ref, () => 1);
    await all(() => 1);
    expect((await all(never)).map(({ value }) => value)).toEqual(times(9, () => 1));
    const writes = commands.filter((it) => (it.update && !it.txnNumber) || it.commitTransaction);
    expect(new Set(writes.map(({ writeConcern }) => writeConcern.w))).toEqual(
      new Set(['majority']),
    );
    // On a direct connection, this is how the driver spells `primary`.
    const modes = commands.map((it) => it.$readPreference?.mode ?? 'primary');
    expect(modes.filter((mode) => !mode.startsWith('primary'))).toEqual([]);
  });

  test('keys are in idempotency_keys by default', async () => {
    const db = connect().db(unusedName());
    const { store } = await open('memory', { adapter: new MongoAdapter(db) });
    await store.execute(ref, () => 1);
    expect(await db.collection('idempotency_keys').countDocuments()).toBe(1);
  });

  test('a collation merges no keys, and no text is taken for a path', async () => {
    const [db, collection] = [connect().db(), unusedName()];
    await db.createCollection(collection, { collation: { locale: 'en', strength: 1 } });
    const { store } = await open('memory', { adapter: new MongoAdapter(db, { collection }) });
    const keys = ['a', 'A', 'á', '$token', '$$NOW'];
    for (const key of keys) await store.execute({ key }, () => `$5 off ${key}`);
    for (const key of keys)
      expect((await store.execute({ key }, never)).value).toBe(`$5 off ${key}`);
  });

  test('it makes its own index, and check() says if that has gone', async () => {
    const db = connect().db();
    const collection = unusedName();
    const adapter = new MongoAdapter(db, { collection });
    const { store } = await open('memory', { adapter, storeTimeoutMs: 30_000 });
    const codes = async () => (await store.check()).map(({ code }) => code);
    expect(await codes()).not.toContain('INDEX_MISSING');
    await db.collection(collection).dropIndexes();
    expect(await codes()).toContain('INDEX_MISSING');
  });

  test('an answer too large for a document is unavailable, and fails no other', async () => {
    const { store } = await open('mongodb');
    const huge = store.execute(ref, () => 'x'.repeat(17 << 20));
    await Promise.all([huge, store.execute({ key: 'small' }, () => 1)]);
    await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
    expect((await store.execute({ key: 'small' }, never)).value).toBe(1);
  });

  test('calls wait for a Mongoose connection, for storeTimeoutMs', async () => {
    const connection = require('mongoose').createConnection();
    defer(() => connection.close());
    const { store: hasty } = await openOn(connection, { storeTimeoutMs: 50 });
    await expect(hasty.execute(ref, never)).rejects.toMatchObject({ reason: 'TIMEOUT' });
    const waiting = (await openOn(connection)).store.execute(ref, () => 1);
    await sleep(50);
    await connection.openUri(mongoUrl(ports().mongodb), JEST_OPTIONS);
    expect(await waiting).toEqual({ value: 1, cached: false });
  });

  test('renewals and a reseal that meet a locked record leave a pool of one usable', async () => {
    const client = connect({ maxPoolSize: 1 });
    const options = { inFlightTtlMs: 1500, maxRunMs: 60_000, storeTimeoutMs: 4000, secret: SECRET };
    const { store, collection } = await openOn(client.db(), options);
    const adapter = new MongoAdapter(connect().db(), { collection });
    const { store: rotating } = await open('memory', {
      adapter,
      secret: [OTHER_SECRET, SECRET],
      storeTimeoutMs: 2000,
    });
    const [saved, finish, other] = [gate(), gate(), { key: 'other' }];
    defer(finish.open);
    const locking = ({ saveIn }) =>
      client.withSession((it) =>
        it.withTransaction(() =>
          saveIn(it, 1)
            .then(saved.open)
            .then(() => finish),
        ),
      );
    const calls = [store.execute(ref, locking), store.execute(other, () => finish)];
    await saved;
    await untilRenewedPastLease(rotating, other);
    expect(await rotating.reseal()).toMatchObject({ migrated: 1, skipped: 1 });
    finish.open();
    expect((await Promise.all(calls)).map(({ leaseLost }) => leaseLost)).toEqual([
      undefined,
      undefined,
    ]);
  });

  test('a renewal that has met a lock does not wait on it again', async () => {
    const client = connect({ monitorCommands: true });
    const { store } = await openOn(client.db(), { inFlightTtlMs: 3000, maxRunMs: 60_000 });
    const sent = { trials: 0, waits: 0 };
    async function saveAndLinger(session, saveIn) {
      await saveIn(session, 1);
      client.on('commandStarted', ({ command }) => {
        if (command.update) sent[command.startTransaction ? 'trials' : 'waits']++;
      });
      await until(() => sent.trials >= 12);
    }
    await store.execute(ref, ({ saveIn }) =>
      client.withSession((it) => it.withTransaction(() => saveAndLinger(it, saveIn))),
    );
    expect(sent.waits).toBeLessThan(6);
  });

  test('a standalone server does all but saveIn', async () => {
    const server = await startMongo(1, { isStandalone: true });
    defer(server.stop);
    const client = connect({}, server.ports[0]);
    const adapter = new MongoAdapter(client.db());
    expect((await checkAdapter(() => adapter, { tickMs: 500 })).notApplicable).toEqual([]);
    const { store } = await open('memory', { adapter });
    const saving = store.execute(ref, ({ saveIn }) =>
      client.withSession((it) => it.withTransaction(() => saveIn(it, 1))),
    );
    await expect(saving).rejects.toThrow('needs a replica set');
  }, 120_000);

  test('a failover under load loses no answer, and runs no key twice', async () => {
    const set = await startMongo(3);
    defer(set.stop);
    const client = new (require('mongodb').MongoClient)(set.url, { ...JEST_OPTIONS, w: 1 });
    defer(() => client.close());
    const { store } = await openOn(client.db());
    const [runs, answered] = [[], []];
    let goal = Infinity;
    async function call(caller) {
      for (let at = 0; answered.length < goal; at++) {
        const key = `${caller}-${at}`;
        await until(() =>
          store.execute({ key }, () => (runs.push(key), key)).catch(() => sleep(50)),
        );
        answered.push(key);
      }
    }
    const callers = times(16, call);
    await until(() => answered.length > 200);
    await set.kill(await set.primary());
    goal = answered.length + 200;
    await Promise.all(callers);
    expect([await store.flush(), runs.toSorted()]).toEqual([{ unsaved: 0 }, answered.toSorted()]);
    const replays = await Promise.all(answered.map((key) => store.execute({ key }, never)));
    expect(replays.map(({ value }) => value)).toEqual(answered);
  }, 180_000);
});
