'use strict';

// The other ways in which each client begins a transaction, and a pool that the adapter shares.

const { PostgresAdapter } = require('../..');
const { openOrm, requireEsm } = require('../support/orms');
const { HOST } = require('../support/servers');
const { defer, never, open, refused, sleep, times } = require('../support');
const { openBank, ref } = require('../support/bank');

const swallow = (promise) => promise.catch(() => 'swallowed');
const fail = () => Promise.reject(new Error('declined'));

function postgresJs({ place }, options) {
  const postgres = requireEsm('postgres').default;
  const connection = { host: HOST, port: place.port, user: 'oncekey', database: 'postgres' };
  const sql = postgres({ ...connection, onnotice() {}, ...options?.(postgres) });
  defer(() => sql.end({ timeout: 0 }));
  return sql;
}

async function byHand(tx, work, commit, rollBack) {
  try {
    const result = await work(tx);
    await commit();
    return result;
  } catch (error) {
    await rollBack();
    throw error;
  }
}

const unmanaged = (tx, work) =>
  byHand(
    tx,
    work,
    () => tx.commit(),
    () => swallow(tx.rollback()),
  );

const VARIANTS = [
  [
    'prisma',
    'with an extension',
    (it, work) =>
      it.db
        .$extends({ query: { $allOperations: ({ args, query }) => query(args) } })
        .$transaction(work),
  ],
  [
    'knex',
    'from a provider',
    async (it, work) => unmanaged(await it.db.transactionProvider()(), work),
  ],
  ['sequelize', 'unmanaged', async (it, work) => unmanaged(await it.db.transaction(), work)],
  [
    'kysely',
    'controlled, past a savepoint',
    async (it, work) => {
      const tx = await it.db.startTransaction().execute();
      const inner = await tx.savepoint('inner_work').execute();
      return byHand(
        inner,
        work,
        () => tx.commit().execute(),
        () => tx.rollback().execute(),
      );
    },
  ],
  [
    'postgres.js',
    'with prepared statements and transforms',
    (it, work) => postgresJs(it, ({ camel }) => ({ transform: camel })).begin(work),
  ],
  [
    'postgres.js',
    'on a reserved connection',
    async (it, work) => {
      const sql = await postgresJs(it).reserve();
      await sql`BEGIN`;
      return byHand(
        sql,
        work,
        () => sql`COMMIT`,
        () => sql`ROLLBACK`,
      ).finally(() => sql.release());
    },
  ],
];

describe.each(VARIANTS)('%s, %s', (name, _how, transaction) => {
  test('commits the record with the writes, and only once', async () => {
    const it = await openBank(name, 'postgres');
    const transfer = ({ saveIn }, id, after = (made) => made) =>
      transaction(it, async (tx) => saveIn(tx, await it.insert(tx, id)).then(after));
    const looping = async (context) => {
      await swallow(transfer(context, 'undone', fail));
      await transfer(context, 'a');
      await refused(transfer(context, 'again'), 'IN_FLIGHT');
    };
    expect((await it.store.execute(ref, looping)).value).toEqual({ id: 'a' });
    expect((await it.rival.execute(ref, never)).value).toEqual({ id: 'a' });
    expect(await it.rows()).toEqual(['a']);
  });
});

test.each(['before', 'after'])("Prisma's timeout %s the save frees the key", async (when) => {
  const it = await openBank('prisma', 'postgres');
  const slow = ({ saveIn }) =>
    it.db.$transaction(
      async (tx) => {
        const made = await it.insert(tx);
        if (when === 'after') await saveIn(tx, made);
        await sleep(400);
        if (when === 'before') await saveIn(tx, made);
      },
      { timeout: 300 },
    );
  await expect(it.store.execute(ref, slow)).rejects.toMatchObject({ code: 'P2028' });
  expect([await it.rows(), await it.state()]).toEqual([[], 'absent']);
});

describe('on a pool that the adapter shares', () => {
  async function shared(size, options, clientOf = (pool) => pool) {
    const it = await openBank('pg', 'postgres');
    const { db, transaction, close } = await openOrm('pg', it.place, size);
    defer(close);
    const adapter = new PostgresAdapter(clientOf(db), { table: it.place.name });
    const { store } = await open(it.place, { adapter, ...options });
    return { ...it, store, pool: db, transaction };
  }

  test('a replaced owner that cannot be told so commits nothing, and does not wait long', async () => {
    // Behind a function, as with an ORM's pool, the adapter can open no spare connection.
    const hidden = (pool) => ({ query: (text, values) => pool.query(text, values) });
    const it = await shared(1, { inFlightTtlMs: 50, storeTimeoutMs: 4000 }, hidden);
    let waitedMs;
    const late = ({ saveIn }) =>
      it.transaction(async (tx) => {
        await it.insert(tx, 'late');
        await it.replace();
        const startedAt = Date.now();
        await swallow(it.savepoint(tx, (inner) => saveIn(inner, 'late')));
        waitedMs = Date.now() - startedAt;
      }, 'repeatable read');
    await refused(it.store.execute(ref, late), 'NOT_COMMITTED');
    expect([await it.rows(), waitedMs < 4000]).toEqual([['rival'], true]);
  });

  test.each([1, 3])(
    'of %i, serializable duplicates that wait write one row a key',
    async (size) => {
      const it = await shared(size, { waitMs: 30_000 });
      it.pool.on('connect', (client) =>
        client.query(`SET default_transaction_isolation = 'serializable'`),
      );
      const transfer = (context, id) =>
        it
          .transaction(async (tx) => context.saveIn(tx, await it.insert(tx, id)))
          .catch((error) =>
            error.code === '40001' ? transfer(context, id) : Promise.reject(error),
          );
      const ids = times(24, (at) => `${at % 8}`);
      const results = await Promise.all(
        ids.map((key) => it.store.execute({ key }, (context) => transfer(context, key))),
      );
      expect(results.map(({ value }) => value.id)).toEqual(ids);
      expect((await it.rows()).sort()).toEqual(ids.slice(0, 8));
    },
  );

  test('store.transaction keeps its connection when Postgres refuses the commit', async () => {
    const it = await shared(2);
    await it.client.query(`ALTER TABLE ${it.table} ADD UNIQUE (id) DEFERRABLE INITIALLY DEFERRED`);
    const onRemove = jest.fn();
    it.pool.on('remove', onRemove);
    const twice = it.store.transaction(ref, (tx) => it.insert(tx).then(() => it.insert(tx)));
    await expect(twice).rejects.toMatchObject({ code: '23505' });
    await it.store.transaction(ref, (tx) => it.insert(tx));
    expect([await it.rows(), onRemove.mock.calls.length]).toEqual([['a'], 0]);
  });
});
