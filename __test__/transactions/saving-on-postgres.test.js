'use strict';

// Cases of `saveIn` that do not depend on the client, and clients in their other shapes.

const { AsyncLocalStorage } = require('node:async_hooks');
const { Sequelize } = require('sequelize');
const { PostgresAdapter } = require('../..');
const { openOrm, requireEsm } = require('../support/orms');
const { defer, never, open, refused, sleep, until, warnings } = require('../support');
const { openBank, ref, safeGate } = require('../support/bank');
const { holdTransaction, relayTo } = require('../support/remote');

const bank = (options, name = 'pg') => openBank(name, 'postgres', options);
const swallow = (promise) => promise.catch(() => 'swallowed');
const fail = () => Promise.reject(new Error('declined'));

/** Runs `work(context)` for `ref`, and expects it to commit one row with its record. */
async function expectCommit(it, work) {
  expect((await it.store.execute(ref, work)).value).toEqual({ id: 'a' });
  expect([(await it.rival.execute(ref, never)).value, await it.rows()]).toEqual([
    { id: 'a' },
    ['a'],
  ]);
}

test.each([
  ['rows', (client) => ({ query: (text, values) => client.query(text, values) })],
  ['a list', (client) => ({ query: async (...args) => (await client.query(...args)).rows })],
])('any object whose query gives %s is a transaction', async (_what, wrap) => {
  const it = await bank();
  await expectCommit(it, ({ saveIn }) =>
    it.transaction(async (tx) => saveIn(wrap(tx), await it.insert(tx))),
  );
});

test('so is Drizzle on postgres.js', async () => {
  const it = await bank({}, 'postgres.js');
  const { drizzle } = requireEsm('drizzle-orm/postgres-js');
  await expectCommit(it, ({ saveIn }) =>
    drizzle(it.db).transaction(async (tx) => {
      await tx.execute(`INSERT INTO ${it.table} VALUES ('a')`);
      return saveIn(tx, { id: 'a' });
    }),
  );
});

test("so is TypeORM's query runner", async () => {
  const it = await bank({}, 'typeorm');
  await expectCommit(it, ({ saveIn }) =>
    it.transaction(async (tx) => saveIn(tx.queryRunner, await it.insert(tx))),
  );
});

test('so is the Sequelize instance, where CLS gives it the transaction', async () => {
  const storage = new AsyncLocalStorage();
  Sequelize.useCLS({
    run: (work) => storage.run(new Map(), work),
    bind: (work) => work,
    get: (name) => storage.getStore()?.get(name),
    set: (name, value) => storage.getStore()?.set(name, value),
  });
  defer(() => delete Sequelize._cls);
  const it = await bank({}, 'sequelize');
  await expectCommit(it, ({ saveIn }) =>
    it.transaction(async (tx) => saveIn(it.db, await it.insert(tx))),
  );
});

test.each([undefined, null, 'tx', {}])('%p is misuse, and the retry is told', async (tx) => {
  const { store, state } = await bank();
  await expect(store.execute(ref, ({ saveIn }) => saveIn(tx, 1))).rejects.toThrow('{ query:');
  expect(await state()).toBe('abandoned');
});

test('a pool of one, which the adapter shares, is enough', async () => {
  const { place, insert, ...it } = await bank();
  const orm = await openOrm('pg', place, 1);
  defer(orm.close);
  const { store } = await open(place, {
    adapter: new PostgresAdapter(orm.db, { table: place.name }),
  });
  await expectCommit({ ...it, store }, ({ saveIn }) =>
    orm.transaction(async (tx) => saveIn(tx, await insert(tx))),
  );
});

test('an adapter that is only a query function works, and sees no save before its commit', async () => {
  const it = await bank();
  const client = await it.db.connect();
  defer(() => client.release(true));
  const adapter = new PostgresAdapter(
    { query: (...args) => client.query(...args) },
    { table: it.place.name },
  );
  const { store } = await open(it.place, { adapter, storeTimeoutMs: 500 });
  const begin = async ({ saveIn }) => {
    await client.query('BEGIN');
    return saveIn(client, await it.insert(client));
  };
  const leftOpen = store.execute({ key: 'open' }, begin);
  await expect(leftOpen).rejects.toMatchObject({ reason: 'TRANSACTION_OPEN' });
  await client.query('ROLLBACK');
  await expectCommit({ ...it, store }, (context) =>
    begin(context).then(() => client.query('COMMIT')),
  );
});

test('two keys may share one transaction', async () => {
  const { store, transaction, insert, rows } = await bank();
  const other = { key: 'other' };
  await store.execute(ref, (outer) =>
    store.execute(other, (inner) =>
      transaction(async (tx) => {
        await inner.saveIn(tx, await insert(tx, 'b'));
        await outer.saveIn(tx, await insert(tx));
      }),
    ),
  );
  const replays = await Promise.all([ref, other].map((it) => store.execute(it, never)));
  expect(replays.map(({ value }) => value.id)).toEqual(['a', 'b']);
  expect(await rows()).toEqual(['b', 'a']);
});

test('of two transactions that one run has open at once, one commits', async () => {
  const it = await bank();
  const both = (context) => Promise.allSettled([it.transfer(context), it.transfer(context)]);
  await expectCommit(it, both);
});

test('a saveIn that nothing awaits still commits with its transaction', async () => {
  const it = await bank();
  await expectCommit(it, ({ saveIn }) =>
    it.transaction(async (tx) => void saveIn(tx, await it.insert(tx))),
  );
});

test('a handler that goes on past its lease after the commit has lost nothing', async () => {
  const it = await bank({ inFlightTtlMs: 1000, maxRunMs: 60_000 });
  await expectCommit(it, async (context) => {
    await it.transfer(context);
    await sleep(1200);
    expect(context.signal.aborted).toBe(false);
  });
  expect(it.seen()).toEqual(['run']);
});

test("a row that someone else keeps locked fails the transaction, even if that's swallowed", async () => {
  const it = await bank({ storeTimeoutMs: 500 });
  const reasons = [];
  const blocked = it.store.execute(ref, async ({ saveIn }) => {
    const unlock = await holdTransaction(it.place, `SELECT FROM ${it.place.name} FOR UPDATE`);
    await it.transaction(async (tx) => {
      await saveIn(tx, await it.insert(tx)).catch(({ reason }) => reasons.push(reason));
    });
    await unlock();
  });
  await refused(blocked, 'NOT_COMMITTED');
  expect([reasons, await it.rows()]).toEqual([['ROW_LOCKED'], []]);
});

test("a retry loop that repeats a transaction whose COMMIT's reply was lost writes one row", async () => {
  const it = await bank();
  const relay = await relayTo(it.place.port);
  const { transaction, close } = await openOrm('pg', relay);
  defer(close);
  relay.cutOn(/COMMIT/, 'reply');
  const attempt = ({ saveIn }) => transaction(async (tx) => saveIn(tx, await it.insert(tx)));
  const looping = it.store.execute(ref, (context) =>
    attempt(context).catch(() => attempt(context)),
  );
  await refused(looping, 'IN_FLIGHT');
  expect(relay.isTrapSet).toBe(false);
  expect([(await it.store.execute(ref, never)).value, await it.rows()]).toEqual([
    { id: 'a' },
    ['a'],
  ]);
});

describe('after a rollback', () => {
  const undone = (it, { saveIn }) =>
    swallow(it.transaction(async (tx) => saveIn(tx, await it.insert(tx)).then(fail)));

  test.each([
    ['keep', 'throws', fail, 'unavailable'],
    ['keep', 'returns', () => 1, 'unavailable'],
    ['abandon', 'throws', fail, 'in_flight'],
    ['abandon', 'returns', () => 1, 'in_flight'],
  ])('%s() still holds if the handler %s', async (choice, _how, end, state) => {
    const it = await bank();
    const work = (context) => (context[choice](), undone(it, context).then(end));
    await expect(it.store.execute(ref, work)).rejects.toThrow(/declined|did not commit/);
    expect(await it.state()).toBe(state);
  });

  test("a claim of success leaves the outcome unknown under 'reject'", async () => {
    const it = await bank({ onAbandoned: 'reject' });
    await refused(
      it.store.execute(ref, (context) => undone(it, context)),
      'NOT_COMMITTED',
    );
    await refused(it.store.execute(ref, never), 'OUTCOME_UNKNOWN');
  });
});

test('a record that was forgotten before the handler ended is not called uncommitted', async () => {
  const it = await bank();
  const forgotten = (context) => it.transfer(context).then(() => it.rival.forget(ref));
  await expect(it.store.execute(ref, forgotten)).rejects.toMatchObject({ reason: 'RECORD_GONE' });
});

test('close() counts a transaction that has yet to end, and can wait for it', async () => {
  const [it, mayCommit, codes] = [await bank(), safeGate(), warnings()];
  const running = it.store.execute(ref, (context) => mayCommit.then(() => it.transfer(context)));
  await until(() => it.seen().includes('run'));
  expect(await it.store.close()).toEqual({ unsaved: 1 });
  mayCommit.open();
  expect(await it.store.close({ drainMs: 20_000 })).toEqual({ unsaved: 0 });
  expect([(await running).value, await it.rows(), codes()]).toEqual([{ id: 'a' }, ['a'], []]);
});
