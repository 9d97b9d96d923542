'use strict';

// A write that the primary has applied can be lost in a failover, until a majority has it too.

const { MongoAdapter } = require('../..');
const { defer, describeMongo, never, open, sleep, times, until } = require('../support');
const { startMongo } = require('../support/mongo');
const { connect, unreachable } = require('../support/mongo-stores');
const { interrupt } = require('../support/steps');

const [A, B] = [{ key: 'a' }, { key: 'b' }];
const LAG_MS = 1200;

const idOf = ({ key }) => ({ _id: Buffer.from(`::${key}`) });

describeMongo('while the majority lags, and a batch meets a lock,', () => {
  let [server, count] = [undefined, 0];
  beforeAll(async () => void (server = await startMongo(1, { hasFailPoints: true })), 120_000);
  afterAll(() => server?.stop());

  async function openLagging() {
    const client = connect({}, server.ports[0]);
    const db = client.db(`lagging${count++}`);
    const keys = db.collection('idempotency_keys');
    const options = { adapter: new MongoAdapter(db), storeTimeoutMs: 30_000 };
    const { store } = await open('memory', { ...options, onAbandoned: 'reject' });
    const session = client.startSession();
    defer(() => session.endSession());
    const freeze = (mode) =>
      client.db('admin').command({ configureFailPoint: 'disableSnapshotting', mode });
    return {
      db,
      keys,
      store,
      session,
      lock(ref) {
        session.startTransaction();
        return keys.updateOne(idOf(ref), { $set: { held: 1 } }, { session });
      },
      ofMajority: (ref) => keys.findOne(idOf(ref), { readConcern: { level: 'majority' } }),
      async lag() {
        await freeze('alwaysOn');
        // Only a later write moves the majority on.
        const over = sleep(LAG_MS)
          .then(() => freeze('off'))
          .then(() => db.collection('other').insertOne({}));
        defer(() => over);
      },
    };
  }

  test('a release is reported only once a majority has it', async () => {
    const { store, session, lock, lag, ofMajority } = await openLagging();
    const held = [await store.reserve(A), await store.reserve(B)];
    await lock(B).then(lag);
    const [free, locked] = [A, B].map((ref, at) => store.release(ref, held[at].token));
    expect([await free, await ofMajority(A)]).toEqual([true, null]);
    await session.abortTransaction();
    expect(await locked).toBe(true);
  });

  test('a takeover of steps starts its handler only once a majority has it', async () => {
    const { db, store, session, lock, lag, ofMajority } = await openLagging();
    await interrupt(store, ({ step }) => step('a', () => 1), A);
    const { token } = await ofMajority(A);
    await lag();
    const send = db.command.bind(db);
    let unlocking;
    jest.spyOn(db, 'command').mockImplementation((sent, options) =>
      send(sent, options).finally(async () => {
        if (!sent.updates?.[0].q.$expr || unlocking) return;
        await lock(A);
        unlocking = sleep(LAG_MS / 2).then(() => session.abortTransaction());
      }),
    );
    const { value } = await store.execute(A, async () => (await ofMajority(A)).token);
    await unlocking;
    expect(value).not.toBe(token);
  });

  test('a takeover that lands, and then loses the server, leaves no key held', async () => {
    const { db, keys, store, session, lock, lag } = await openLagging();
    // After a run of replays, a reservation reads before it writes.
    for (const ref of [B, ...times(10, () => A)]) await store.execute(ref, () => 1);
    // Or the server might sweep them.
    await keys.dropIndexes();
    await keys.updateMany({}, { $set: { expiresAt: new Date(0) } });
    await lock(B).then(lag);
    const send = db.command.bind(db);
    let writes = 0;
    // The first two are the takeover and its trial.
    const command = jest.spyOn(db, 'command').mockImplementation((sent, options) => {
      const isOnA = sent.updates?.some(({ q }) => String(q._id) === String(idOf(A)._id));
      const isCut = isOnA && ++writes === 3;
      return isCut ? Promise.reject(unreachable()) : send(sent, options);
    });
    const charge = jest.fn(() => 2);
    await Promise.allSettled([store.execute(A, charge), store.execute(B, never)]);
    command.mockRestore();
    await session.abortTransaction();
    await until(() => store.execute(A, charge).catch(() => false));
    expect(charge).toHaveBeenCalledTimes(1);
  });
});
