'use strict';

const { MongoAdapter } = require('../..');
const { defer, describeMongo, never, open, refused, sleep, times } = require('../support');
const { untilState } = require('../support');
const { ref, safeGate } = require('../support/bank');
const { MONGO_CLIENTS } = require('../support/mongo-clients');
const { relayTo, untilRenewedPastLease } = require('../support/remote');
const { interrupt, statesOf } = require('../support/steps');

const swallow = (promise) => promise.catch(() => 'swallowed');
const fail = () => Promise.reject(new Error('declined'));

/** Waits for the handler first: a lease that lapses before that is renewed. */
async function lapse({ store, rival }, handler) {
  const started = safeGate();
  const late = store.execute(ref, (context) => (started.open(), handler(context)));
  await Promise.race([started, late]);
  await untilState(rival, ref, 'abandoned');
  return { late };
}

describeMongo.each(Object.keys(MONGO_CLIENTS))('%s', (name) => {
  async function bank(options) {
    const { store: rival, place, client } = await open('mongodb');
    const transfers = await client.db().createCollection(`${place.name}_transfers`);
    const relay = await relayTo(place.port);
    const it = MONGO_CLIENTS[name](relay.port, transfers.collectionName);
    defer(it.close);
    const adapter = new MongoAdapter(it.db, { collection: place.name });
    const insert = (session, id = 'a') => it.insert(session, id).then(() => ({ id }));
    const transfer = ({ saveIn }, id) =>
      it.transaction(async (tx) => saveIn(tx, await insert(tx, id)));
    return {
      ...(await open('memory', { adapter, ...options })),
      ...{ ...it, rival, relay, insert, transfer },
      rows: async () => (await transfers.find().toArray()).map(({ id }) => id).sort(),
      state: async () => (await rival.inspect(ref)).state,
    };
  }

  test('the record commits with the writes, once among racing duplicates', async () => {
    const { store, rival, transfer, rows } = await bank({ waitMs: 30_000 });
    const call = (at) => store.execute({ key: `${at % 3}` }, (it) => transfer(it, `${at % 3}`));
    await Promise.all(times(12, call));
    expect(await rows()).toEqual(['0', '1', '2']);
    expect((await rival.execute({ key: '1' }, never)).value).toEqual({ id: '1' });
  });

  test('after a rollback, a throw frees the key and a success is refused', async () => {
    const it = await bank();
    const undone = ({ saveIn }) =>
      it.transaction(async (tx) => fail(await saveIn(tx, await it.insert(tx))));
    await expect(it.store.execute(ref, undone)).rejects.toThrow('declined');
    expect(await it.state()).toBe('absent');
    await refused(
      it.store.execute(ref, (context) => swallow(undone(context))),
      'NOT_COMMITTED',
    );
    expect([await it.rows(), await it.state()]).toEqual([[], 'abandoned']);
  });

  test('a save whose connection breaks is no success, even if the handler hides that', async () => {
    const it = await bank();
    async function hide({ saveIn }) {
      const session = await it.startSession();
      session.startTransaction();
      const order = await it.insert(session);
      it.relay.cutOn(/replaceWith/, 'request');
      expect(await swallow(saveIn(session, order))).toBe('swallowed');
      await session.endSession();
    }
    await refused(it.store.execute(ref, hide), 'NOT_COMMITTED');
    await untilState(it.rival, ref, 'abandoned');
    expect(await it.rows()).toEqual([]);
  });

  test("withTransaction's retry saves again", async () => {
    const it = await bank();
    let attempts = 0;
    const work = ({ saveIn }) =>
      it.transaction(async (tx) => {
        const saved = await saveIn(tx, await it.insert(tx, `${++attempts}`));
        if (attempts === 1) it.relay.cutOn(/insert/, 'request');
        return it.insert(tx, 'more').then(() => saved);
      });
    expect((await it.store.execute(ref, work)).value).toEqual({ id: '2' });
    expect(await it.rows()).toEqual(['2', 'more']);
  });

  test('a commit whose reply is lost counts once', async () => {
    const it = await bank();
    it.relay.cutOn(/commitTransaction/, 'reply');
    expect((await it.store.execute(ref, it.transfer)).value).toEqual({ id: 'a' });
    expect([await it.rows(), it.relay.isTrapSet]).toEqual([['a'], false]);
  });

  test('a transaction that outlasts a renewal commits on its next attempt', async () => {
    const it = await bank({ inFlightTtlMs: 600, maxRunMs: 60_000 });
    let attempts = 0;
    const slow = ({ saveIn }) =>
      it.transaction(async (tx) => {
        const made = await it.insert(tx);
        await (attempts++ === 0 ? untilRenewedPastLease(it.rival, ref) : sleep(600));
        return saveIn(tx, made);
      });
    expect((await it.store.execute(ref, slow)).value).toEqual({ id: 'a' });
    expect([attempts, await it.rows()]).toEqual([2, ['a']]);
  });

  test('a record that is saved and not committed is in flight past its lease, and delays no other', async () => {
    const it = await bank({ inFlightTtlMs: 200 });
    const slow = ({ saveIn }) =>
      it.transaction(async (tx) => {
        await saveIn(tx, await it.insert(tx));
        await sleep(400);
        const other = it.rival.execute({ key: 'other' }, () => 1);
        await Promise.all([refused(it.rival.execute(ref, never), 'IN_FLIGHT'), other]);
        expect(await it.state()).toBe('in_flight');
      });
    expect((await it.store.execute(ref, slow)).value).toEqual({ id: 'a' });
  });

  test('a locked record stops no renewal of its batch', async () => {
    const [it, finish] = [
      await bank({ inFlightTtlMs: 1500, maxRunMs: 60_000, storeTimeoutMs: 2000 }),
      safeGate(),
    ];
    const locking = ({ saveIn }) => it.transaction((tx) => saveIn(tx, 1).then(() => finish));
    const other = { key: 'other' };
    const calls = [it.store.execute(ref, locking), it.store.execute(other, () => finish)];
    await untilState(it.rival, other, 'in_flight');
    await untilRenewedPastLease(it.rival, other);
    finish.open();
    expect(await Promise.all(calls)).toEqual([{ value: 1, cached: false }, { cached: false }]);
  });

  test.each(['before', 'after'])(
    'an owner that is replaced %s its snapshot commits nothing, though it writes on',
    async (when) => {
      const it = await bank({ inFlightTtlMs: 200 });
      let replacing;
      const replace = () =>
        (replacing ??= untilState(it.rival, ref, 'abandoned').then(() =>
          it.rival.execute(ref, (context) => it.transfer(context, 'rival')),
        ));
      async function stubborn({ saveIn }) {
        if (when === 'before') await replace();
        const session = await it.startSession();
        session.startTransaction();
        await it.insert(session, 'late');
        await replace();
        await swallow(saveIn(session, 'late'));
        await swallow(it.insert(session, 'later'));
        await swallow(session.commitTransaction());
        await session.endSession();
      }
      await refused(it.store.execute(ref, stubborn), 'IN_FLIGHT');
      expect(await it.rows()).toEqual(['rival']);
    },
  );

  test.each([
    [/doomed/, 1],
    [/nothing/, 2],
  ])(
    'a replaced owner that catches the error commits nothing, if %s is lost',
    async (request, calls) => {
      const [it, replaced] = [await bank({ inFlightTtlMs: 200 }), safeGate()];
      const work = jest.fn((saveIn, tx) => it.insert(tx).then(() => swallow(saveIn(tx, 1))));
      const { late } = await lapse(it, ({ saveIn }) =>
        replaced.then(() => it.transaction((tx) => work(saveIn, tx))),
      );
      await it.rival.execute(ref, () => 'rival');
      replaced.open(it.relay.cutOn(request, 'request'));
      await refused(late, 'IN_FLIGHT');
      expect([await it.rows(), work.mock.calls.length]).toEqual([[], calls]);
    },
  );

  test('a replaced owner ends withTransaction at once', async () => {
    const [it, replaced] = [await bank({ inFlightTtlMs: 200 }), safeGate()];
    const { late } = await lapse(it, (context) => replaced.then(() => it.transfer(context)));
    replaced.open(await it.rival.execute(ref, () => 'rival'));
    await refused(late, 'IN_FLIGHT');
    expect(await it.rows()).toEqual([]);
  });

  test('a second call, or a value that is not JSON, commits nothing', async () => {
    const it = await bank();
    for (const save of [
      (saveIn, tx) => saveIn(tx, 1).then(() => saveIn(tx, 2)),
      (saveIn, tx) => saveIn(tx, 1n),
    ]) {
      const work = ({ saveIn }) =>
        it.transaction((tx) => it.insert(tx).then(() => save(saveIn, tx)));
      await refused(it.store.execute(ref, work), 'INVALID_ARGUMENT');
      expect([await it.rows(), await it.state()]).toEqual([[], 'absent']);
    }
  });

  test('with no transaction the writes stand, so the key is unavailable', async () => {
    const it = await bank();
    const bare = async ({ saveIn }) => {
      const session = await it.startSession();
      return saveIn(session, await it.insert(session)).finally(() => session.endSession());
    };
    await refused(it.store.execute(ref, bare), 'INVALID_ARGUMENT');
    expect([await it.rows(), await it.state()]).toEqual([['a'], 'unavailable']);
    await refused(
      it.store.execute({ key: 'db' }, ({ saveIn }) => saveIn(it.db, 1)),
      'INVALID_ARGUMENT',
    );
    await refused(it.store.execute({ key: 'db' }, never), 'RESULT_UNAVAILABLE');
  });

  test('steps commit with their transactions, side by side too', async () => {
    const { store, transfer, rows } = await bank();
    await interrupt(store, ({ step }) => step('order', transfer), ref);
    expect(await statesOf(store, ref)).toEqual(['interrupted', { order: 'done' }]);
    const { value } = await store.execute(ref, async (context) => {
      const { step } = context;
      await step('order', never);
      await Promise.all(
        [...'bcd']
          .map((id) => step(id, (it) => transfer(it, id)))
          .concat(step('plain', () => sleep(2))),
      );
      return transfer(context, 'e');
    });
    expect([value, await rows()]).toEqual([{ id: 'e' }, [...'abcde']]);
  });
});
