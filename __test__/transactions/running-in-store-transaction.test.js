'use strict';

const { drizzle } = require('drizzle-orm/node-postgres');
const { PostgresAdapter } = require('../..');
const { postgresPool } = require('../support/backends');
const { Relay } = require('../support/relay');
const { defer, gate, never, open, refused, sleep, times, untilState } = require('../support');

const ref = { key: 'order-1' };

async function shop(kind, options, poolOptions) {
  const { store: direct, client, place } = await open(kind);
  const orders = `${place.name}_orders`;
  await client.query(`CREATE TABLE ${orders} (id text UNIQUE DEFERRABLE INITIALLY DEFERRED)`);
  const relay = await Relay.to(place.port);
  defer(() => relay.close());
  const pool = postgresPool(relay.port, poolOptions);
  defer(() => pool.end());
  const adapter = new PostgresAdapter(pool, { table: place.name });
  return {
    ...(await open(place, { adapter, ...options })),
    direct,
    relay,
    insert: (tx, id = 'a') => tx.query(`INSERT INTO ${orders} VALUES ($1)`, [id]).then(() => id),
    rows: async () => (await client.query(`SELECT id FROM ${orders}`)).rows.map(({ id }) => id),
  };
}

describe.each(['postgres', 'pgbouncer'])('on %s', (kind) => {
  test('the writes and the record commit together', async () => {
    const { store, insert, rows } = await shop(kind);
    const first = await store.transaction(ref, (tx) => insert(tx), { n: 1 });
    expect(first).toStrictEqual({ value: 'a', cached: false });
    const replay = await store.transaction(ref, never);
    expect(replay).toEqual({ value: 'a', cached: true, metadata: { n: 1 } });
    expect(await rows()).toEqual(['a']);
  });

  test('a throw rolls back and frees the key', async () => {
    const { store, insert, rows } = await shop(kind);
    await expect(store.transaction(ref, (tx) => insert(tx).then(never))).rejects.toThrow(
      'must not',
    );
    expect(await rows()).toEqual([]);
    expect((await store.inspect(ref)).state).toBe('absent');
  });

  test('a transaction that Postgres rolled back is never a success', async () => {
    const { store, insert, rows } = await shop(kind);
    const swallow = (tx) => insert(tx).then(() => tx.query('SELECT 1 / 0').catch(() => 'fine'));
    await expect(store.transaction(ref, swallow)).rejects.toMatchObject({ code: '25P02' });
    const failAtCommit = (tx) => insert(tx).then(() => insert(tx));
    await expect(store.transaction(ref, failAtCommit)).rejects.toMatchObject({ code: '23505' });
    expect(await rows()).toEqual([]);
    expect((await store.inspect(ref)).state).toBe('absent');
  });

  test.each([1, 3])('40 callers share a pool of %d without deadlock', async (max) => {
    const { store, insert, rows } = await shop(kind, { waitMs: 30_000 }, { max });
    const call = (key) => store.transaction({ key }, (tx) => sleep(2).then(() => insert(tx, key)));
    await Promise.all(times(40, (at) => call(`${at % 20}`)));
    expect(await rows()).toHaveLength(20);
  });

  test('a late owner rolls back', async () => {
    const { store, direct, insert, rows, seen } = await shop(kind, { inFlightTtlMs: 20 });
    const [inserted, replaced] = [gate(), gate()];
    defer(replaced.open);
    const late = store.transaction(ref, async (tx) => {
      inserted.open(await insert(tx, 'late'));
      await replaced;
    });
    // A lease that lapses before the handler starts is taken up again.
    await inserted;
    await untilState(direct, ref, 'abandoned');
    await direct.transaction(ref, (tx) => insert(tx, 'second')).then(replaced.open);
    await refused(late, 'IN_FLIGHT');
    expect(await rows()).toEqual(['second']);
    expect(seen()).toContain('lease_lost');
  });

  test('a hung owner gives up its locks and its connection to the retry', async () => {
    const { store, direct, insert, rows } = await shop(kind, { inFlightTtlMs: 100 }, { max: 2 });
    const [inserted, hang] = [gate(), gate()];
    defer(hang.open);
    const hung = store.transaction(ref, async (tx) => {
      inserted.open(await insert(tx));
      await hang;
      await insert(tx, 'late');
    });
    await inserted;
    await untilState(direct, ref, 'abandoned');
    // The same id, so its commit waits for the hung transaction to end.
    expect((await direct.transaction(ref, (tx) => insert(tx))).recovered).toBe(true);
    await store.transaction({ key: 'next' }, (tx) => insert(tx, 'b'));
    hang.open();
    await refused(hung, 'IN_FLIGHT');
    expect((await rows()).sort()).toEqual(['a', 'b']);
  });

  test.each([50, 60_000])('a late owner whom nobody replaced commits, ttlMs %d', async (ttlMs) => {
    const { store, insert, rows } = await shop(kind, { inFlightTtlMs: 20, ttlMs });
    const slow = (tx) => sleep(300).then(() => insert(tx));
    expect(await store.transaction(ref, slow)).toEqual({ value: 'a', cached: false });
    expect(await rows()).toEqual(['a']);
  });

  test('a cut-off fails queries in every form, and rejects nothing unhandled', async () => {
    const { store, direct } = await shop(kind, { inFlightTtlMs: 100 });
    const [started, replaced] = [gate(), gate()];
    const failures = [];
    const late = store.transaction(ref, async (tx) => {
      const running = tx.query('SELECT pg_sleep(30)');
      started.open();
      await replaced;
      failures.push(await new Promise((resolve) => tx.query('SELECT 1', resolve)));
      await sleep(20);
      failures.push(await running.catch((error) => error));
    });
    await started;
    await untilState(direct, ref, 'abandoned');
    await Promise.all([direct.transaction(ref, replaced.open), refused(late, 'IN_FLIGHT')]);
    expect(failures.map((it) => it?.message)).toEqual(times(2, () => expect.any(String)));
  });

  test('a hung owner whose connection breaks gives up its place in the pool', async () => {
    const { store } = await shop(kind, {}, { max: 2 });
    const [started, hang] = [gate(), gate()];
    defer(hang.open);
    const hung = store.transaction(ref, async (tx) => {
      started.open(await tx.query('SET LOCAL idle_in_transaction_session_timeout = 50'));
      await hang;
    });
    await started;
    expect((await store.transaction({ key: 'next' }, () => 1)).value).toBe(1);
    hang.open();
    await refused(hung, 'STORE_UNAVAILABLE');
  });

  test("when COMMIT's reply is lost, the caller still gets its value", async () => {
    const { store, relay, insert, rows, seen } = await shop(kind);
    relay.cutOn(/COMMIT/, 'reply');
    expect(await store.transaction(ref, (tx) => insert(tx))).toEqual({ value: 'a', cached: false });
    expect(relay.isTrapSet).toBe(false);
    expect(await rows()).toEqual(['a']);
    expect(seen()).toEqual(['run']);
  });

  test('when COMMIT itself is lost, the call fails and a retry recovers', async () => {
    const { store, relay, insert, rows } = await shop(kind);
    relay.cutOn(/COMMIT/, 'request');
    await refused(
      store.transaction(ref, (tx) => insert(tx)),
      'STORE_UNAVAILABLE',
    );
    expect(await rows()).toEqual([]);
    expect((await store.transaction(ref, (tx) => insert(tx))).recovered).toBe(true);
  });

  test.each([
    ['COMMIT', (tx) => tx.query('COMMIT')],
    ['a swallowed rollback', (tx) => tx.query({ text: ' rollback work; ' }).catch(() => 1)],
    ['END with a comment', (tx) => void tx.query('/* traced */ END -- here')],
    ['COMMIT with a callback', (tx) => new Promise((resolve) => tx.query('COMMIT', resolve))],
    ["an ORM's transaction", (tx) => drizzle({ client: tx }).transaction(async () => 1)],
  ])('%s is refused before it is sent, and nothing commits', async (_, end) => {
    const { store, insert, rows } = await shop(kind);
    await expect(
      store.transaction(ref, (tx) => insert(tx).then(() => end(tx))),
    ).rejects.toMatchObject({
      code: 'IDEMPOTENCY_INVALID_ARGUMENT',
      message: expect.stringContaining('saveIn'),
    });
    expect([await rows(), await store.inspect(ref)]).toEqual([[], { state: 'absent' }]);
  });

  test('saveIn is refused, since the returned value is what is saved', async () => {
    const { store, insert, rows } = await shop(kind);
    const saves = async (tx, { saveIn }) => saveIn(tx, await insert(tx));
    await expect(store.transaction(ref, saves)).rejects.toThrow('return the value');
    expect([await rows(), await store.inspect(ref)]).toEqual([[], { state: 'absent' }]);
  });

  test('a handler that commits by itself is told, and does not run again', async () => {
    const { store, insert } = await shop(kind);
    const commits = (tx) => insert(tx).then(() => tx.query('SELECT 1; COMMIT'));
    await refused(store.transaction(ref, commits), 'INVALID_ARGUMENT');
    await refused(store.transaction(ref, never), 'RESULT_UNAVAILABLE');
  });

  test('a handler that commits by itself and then throws does not run again', async () => {
    const { store, insert } = await shop(kind);
    const commits = (tx) =>
      insert(tx)
        .then(() => tx.query('SELECT 1; COMMIT'))
        .then(never);
    await expect(store.transaction(ref, commits)).rejects.toThrow('must not');
    await refused(store.transaction(ref, never), 'RESULT_UNAVAILABLE');
  });

  test.each([
    ['returns', 'SELECT 1; COMMIT', () => 1],
    ['throws', 'SELECT 1; COMMIT', never],
  ])(
    'a handler that commits, is disconnected and %s does not run again',
    async (_, commit, end) => {
      const { store, relay, insert, rows } = await shop(kind);
      const commits = async (tx) => {
        await insert(tx);
        await tx.query(commit);
        relay.cut();
        return end();
      };
      await expect(store.transaction(ref, commits)).rejects.toThrow(/itself|must not/);
      expect(await rows()).toEqual(['a']);
      await refused(store.transaction(ref, never), 'RESULT_UNAVAILABLE');
    },
  );

  test.each([
    ['throws', (tx, script) => tx.query(script)],
    ['goes on', (tx, script) => new Promise((resolve) => tx.query(script, () => resolve(1)))],
    ['does not wait', (tx, script) => void tx.query(script)],
  ])(
    'a handler whose script commits and then fails does not run again if it %s',
    async (_, run) => {
      const { store, insert, rows } = await shop(kind);
      const script = 'COMMIT; BEGIN; SELECT 1 / 0; COMMIT';
      const commits = (tx) => insert(tx).then(() => run(tx, script));
      await expect(store.transaction(ref, commits)).rejects.toThrow(/itself|by zero/);
      expect(await rows()).toEqual(['a']);
      await refused(store.transaction(ref, never), 'RESULT_UNAVAILABLE');
    },
  );

  test('savepoints are not taken for the end of the transaction', async () => {
    const { store, insert, rows } = await shop(kind);
    await store.transaction(ref, async (tx) => {
      await tx.query('SAVEPOINT s').then(() => insert(tx, 'undone'));
      await tx.query('ROLLBACK TO s; RELEASE s').then(() => insert(tx));
    });
    expect(await rows()).toEqual(['a']);
  });

  test('nested transactions that use up the pool fail, and free their keys', async () => {
    const options = { inFlightTtlMs: 50, storeTimeoutMs: 3000 };
    const { store } = await shop(kind, options, { max: 2 });
    const nested = store.transaction(ref, () => store.transaction({ key: 'inner' }, never));
    await expect(nested).rejects.toMatchObject({ reason: 'POOL_BUSY' });
    expect((await store.transaction(ref, () => 1)).value).toBe(1);
  });

  test('tx is useless once its handler has ended', async () => {
    const { store, insert } = await shop(kind);
    const leaked = gate();
    await store.transaction(ref, leaked.open);
    await refused(insert(await leaked), 'INVALID_ARGUMENT');
  });
});
