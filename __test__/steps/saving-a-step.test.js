'use strict';

// A step's `saveIn`, on every client.

const {
  HANDLES,
  SECRET,
  gate,
  never,
  open,
  refused,
  sleep,
  times,
  untilState,
} = require('../support');
const { openBank, ref, safeGate } = require('../support/bank');
const { ormsWithKinds } = require('../support/orms');
const { DECLINED, decline, interrupt, statesOf } = require('../support/steps');

const swallow = (promise) => promise.catch(() => 'swallowed');

describe.each(ormsWithKinds('postgres', 'mysql'))('%s on %s', (name, kind) => {
  const bank = (options) => openBank(name, kind, options);

  test("steps commit with their transactions, and the handler's own ends the run", async () => {
    const { store, transfer, rows, seen } = await bank();
    await interrupt(store, ({ step }) => step('order', transfer), ref);
    const { value } = await store.execute(ref, async (context) => {
      const { step } = context;
      expect(await step('order', never)).toEqual({ id: 'a' });
      await Promise.all([
        ...['b', 'c', 'd'].map((id) => step(id, (it) => transfer(it, id))),
        step('plain', () => sleep(2)),
      ]);
      const answer = await transfer(context, 'e');
      await refused(step('late', never), 'INVALID_ARGUMENT');
      return answer;
    });
    expect([value, (await rows()).sort()]).toEqual([{ id: 'e' }, [...'abcde']]);
    expect([(await store.execute(ref, never)).value, seen().includes('lease_lost')]).toEqual([
      value,
      false,
    ]);
  });

  test('a step whose transaction rolled back has not finished', async () => {
    const it = await bank();
    const undone = ({ saveIn }) =>
      it.transaction(async (tx) => decline(await saveIn(tx, await it.insert(tx))));
    await it.store.execute(ref, async ({ step }) => {
      await expect(step('order', undone)).rejects.toBe(DECLINED);
      await refused(
        step('order', (context) => swallow(undone(context))),
        'NOT_COMMITTED',
      );
      await step('order', it.transfer);
    });
    expect(await it.rows()).toEqual(['a']);
  });
});

describe.each([
  ['pg', 'postgres'],
  ['pg', 'pgbouncer'],
  ['mysql2', 'mysql'],
])('%s on %s', (name, kind) => {
  const bank = (options) => openBank(name, kind, options);

  test('the lease and other steps go on after a commit, while its step still runs', async () => {
    const it = await bank({ inFlightTtlMs: 600, maxRunMs: 60_000 });
    const outer = (step) => async (context) => {
      await it.transfer(context);
      await sleep(900);
      await refused(it.rival.execute(ref, never), 'IN_FLIGHT');
      await step('inner', () => 1);
      return 'not the result';
    };
    await interrupt(
      it.store,
      async ({ step }) => expect(await step('outer', outer(step))).toEqual({ id: 'a' }),
      ref,
    );
    expect(await statesOf(it.store, ref)).toEqual([
      'interrupted',
      { outer: 'done', inner: 'done' },
    ]);
  });

  test('a second transaction after a commit is rolled back, and a throw undoes no commit', async () => {
    const it = await bank();
    await it.store.execute(ref, async ({ step }) => {
      const twice = async (context) => {
        await it.transfer(context);
        await step('between', () => 1);
        decline(await swallow(it.transfer(context, 'b')));
      };
      await expect(step('order', twice)).rejects.toBe(DECLINED);
      expect(await step('order', never)).toEqual({ id: 'a' });
    });
    expect(await it.rows()).toEqual(['a']);
  });

  test('a step whose transaction outlasts it rejects, and a later commit counts', async () => {
    const [it, saved, finish] = [await bank({ storeTimeoutMs: 1500 }), gate(), safeGate()];
    let committing;
    const hasty = ({ saveIn }) => {
      committing = it.transaction(async (tx) => {
        await saveIn(tx, await it.insert(tx)).then(saved.open);
        await finish;
      });
      return saved;
    };
    await refused(
      it.store.execute(ref, ({ step }) => step('order', hasty)),
      'STORE_UNAVAILABLE',
    );
    await Promise.all([finish.open(), committing]);
    await untilState(it.rival, ref, 'interrupted');
    const { value } = await it.rival.execute(ref, ({ step }) => step('order', never));
    expect([value, await it.rows()]).toEqual([{ id: 'a' }, ['a']]);
  });

  test("the handler's own saveIn is refused inside a step", async () => {
    const it = await bank();
    const mistaken = (context) => context.step('order', () => it.transfer(context));
    await refused(it.store.execute(ref, mistaken), 'INVALID_ARGUMENT');
    expect([await it.rows(), await it.state()]).toEqual([[], 'interrupted']);
  });

  test('a replaced owner commits nothing', async () => {
    const [it, replaced] = [await bank({ inFlightTtlMs: 100 }), gate()];
    const late = it.store.execute(ref, ({ step }) =>
      step('order', (context) => replaced.then(() => it.transfer(context))),
    );
    await it.replace();
    replaced.open();
    await refused(late, 'IN_FLIGHT');
    expect(await it.rows()).toEqual(['rival']);
  });

  test('an owner that is replaced after its commit is not told that it rolled back', async () => {
    const [it, committed, replaced] = [await bank({ inFlightTtlMs: 300 }), gate(), gate()];
    const order = (context) =>
      it
        .transfer(context)
        .then(committed.open)
        .then(() => replaced);
    const late = it.store.execute(ref, ({ step }) => step('order', order));
    await committed;
    await untilState(it.rival, ref, 'abandoned');
    await it.rival.execute(ref, ({ step }) => step('order', never));
    replaced.open();
    await refused(late, 'IN_FLIGHT');
  });

  test('with no transaction its writes stand, so the step is unavailable', async () => {
    const it = await bank();
    const bare = async ({ saveIn }) => saveIn(it.db, await it.insert(it.db));
    await refused(
      it.store.execute(ref, ({ step }) => step('order', bare)),
      'INVALID_ARGUMENT',
    );
    await refused(
      it.store.execute(ref, ({ step }) => step('order', bare)),
      'RESULT_UNAVAILABLE',
    );
    expect(await it.rows()).toEqual(['a']);
  });
});

test('on postgres at repeatable read, a step beside a transaction is a serialisation failure', async () => {
  const it = await openBank('pg', 'postgres');
  const order =
    (step) =>
    ({ saveIn }) =>
      it.transaction(async (tx) => {
        const made = await it.insert(tx);
        await step('beside', () => 1);
        return saveIn(tx, made);
      }, 'repeatable read');
  await expect(
    it.store.execute(ref, ({ step }) => step('order', order(step))),
  ).rejects.toMatchObject({ code: '40001' });
});

describe.each(HANDLES)('on %s', (kind) => {
  async function bank() {
    const { store, client: db } = await open(kind, { secret: SECRET });
    db.exec('CREATE TABLE orders (id)');
    function transfer({ saveInSync }, id, end = 'COMMIT') {
      db.exec('BEGIN');
      try {
        db.prepare('INSERT INTO orders VALUES (?)').run(id);
        return saveInSync(db, id);
      } catch (error) {
        end = 'ROLLBACK';
        throw error;
      } finally {
        db.exec(end);
      }
    }
    return {
      store,
      transfer,
      rows: () =>
        db
          .prepare('SELECT id FROM orders')
          .all()
          .map(({ id }) => id),
    };
  }

  test('steps commit side by side, and one that rolls back has not finished', async () => {
    const { store, transfer, rows } = await bank();
    const ids = times(4, String);
    await interrupt(
      store,
      ({ step }) =>
        Promise.all([
          refused(
            step('undone', (it) => transfer(it, 'undone', 'ROLLBACK')),
            'NOT_COMMITTED',
          ),
          ...ids.map((id) => step(id, (it) => transfer(it, id))),
        ]),
      ref,
    );
    const { value } = await store.execute(ref, ({ step }) =>
      Promise.all(ids.map((id) => step(id, never))),
    );
    expect([value, rows(), await statesOf(store, ref)]).toEqual([
      ids,
      ids,
      ['completed', { undone: 'started' }],
    ]);
  });

  test('a second transaction after a commit is rolled back', async () => {
    const { store, transfer, rows } = await bank();
    const twice = (it) => (transfer(it, 'a'), expect(() => transfer(it, 'b')).toThrow());
    expect([(await store.execute(ref, ({ step }) => step('order', twice))).value, rows()]).toEqual([
      'a',
      ['a'],
    ]);
  });
});
