'use strict';

const express = require('express');
const { httpIdempotency } = require('../..');
const { HANDLES, SECRET, never, open, refused, untilState, warnings } = require('../support');
const { app, serve } = require('../support/http');

const ref = { key: 'order-1' };

const fail = () => {
  throw new Error('declined');
};

function swallow(call) {
  try {
    return call();
  } catch (error) {
    return error;
  }
}

async function openBank(kind, options) {
  const opened = await open(kind, { secret: SECRET, ...options });
  const { client: db, place } = opened;
  const { store: rival } = await open(place, { secret: SECRET });
  db.exec('CREATE TABLE transfers (id)');
  const insert = (id = 'a') => (db.prepare('INSERT INTO transfers VALUES (?)').run(id), { id });

  const between = (begin, commit, undo) => (work) => {
    db.exec(begin);
    try {
      const result = work();
      db.exec(commit);
      return result;
    } catch (error) {
      db.exec(undo);
      throw error;
    }
  };
  // `node:sqlite` has no transactions of its own.
  const own = db.transaction && ((work) => db.transaction(work)());
  const transaction = own ?? between('BEGIN', 'COMMIT', 'ROLLBACK');
  return {
    ...opened,
    db,
    rival,
    insert,
    transaction,
    savepoint: own ?? between('SAVEPOINT s', 'RELEASE s', 'ROLLBACK TO s'),
    transfer: ({ saveInSync }, id, response) =>
      transaction(() => saveInSync(db, insert(id), response)),
    rows: () => Array.from(db.prepare('SELECT id FROM transfers').all(), ({ id }) => id),
    state: async () => (await rival.inspect(ref)).state,
  };
}

describe.each(HANDLES)('saveInSync on %s', (kind) => {
  const bank = (options) => openBank(kind, options);

  test('commits the record with the writes, whatever the handler does next', async () => {
    const { store, rival, transfer, rows } = await bank();
    const other = { key: 'other' };
    const first = await store.execute(other, (it) => (transfer(it, 'b'), 'else'), { n: 1 });
    expect(first).toStrictEqual({ value: { id: 'b' }, cached: false });
    expect((await rival.execute(other, never)).metadata).toEqual({ n: 1 });
    await expect(store.execute(ref, (it) => (transfer(it), fail()))).rejects.toThrow('declined');
    expect([(await rival.execute(ref, never)).value, rows()]).toEqual([{ id: 'a' }, ['b', 'a']]);
  });

  test('on a route gives the retry the first response', async () => {
    const { store, transfer, rows } = await bank();
    const codes = warnings();
    const pay = (req, res) => res.status(201).json(transfer(req.idempotency, 'a', { status: 201 }));
    const post = await serve(app(express.json(), httpIdempotency(store), pay));
    for (const isReplay of [false, true]) {
      expect(await post()).toMatchObject({ status: 201, text: '{"id":"a"}', isReplay });
    }
    expect([rows(), codes()]).toEqual([['a'], []]);
  });

  describe.each([
    ['a rollback', (it, save) => swallow(() => it.transaction(() => (save(), fail())))],
    [
      'an undone savepoint',
      (it, save) => it.transaction(() => swallow(() => it.savepoint(() => (save(), fail())))),
    ],
  ])('after %s', (_what, undo) => {
    const undone = (it, { saveInSync }) => void undo(it, () => saveInSync(it.db, it.insert()));

    test('a throw frees the key, and a claim of success abandons it', async () => {
      const it = await bank();
      const failing = it.store.execute(ref, (context) => (undone(it, context), fail()));
      await expect(failing).rejects.toThrow('declined');
      expect(await it.state()).toBe('absent');
      const claiming = it.store.execute(ref, (context) => undone(it, context));
      await refused(claiming, 'NOT_COMMITTED');
      expect([await it.state(), it.rows()]).toEqual(['abandoned', []]);
    });

    test('a retry loop may save again', async () => {
      const it = await bank();
      await it.store.execute(ref, (context) => (undone(it, context), it.transfer(context, 'b')));
      expect([(await it.store.execute(ref, never)).value, it.rows()]).toEqual([{ id: 'b' }, ['b']]);
    });
  });

  test('a transaction that is left open is named, and its commit stands', async () => {
    const { store, db, insert, rows } = await bank({ storeTimeoutMs: 200 });
    const leaving = store.execute(ref, ({ saveInSync }) => {
      db.exec('BEGIN');
      return saveInSync(db, insert());
    });
    await expect(leaving).rejects.toMatchObject({ reason: 'TRANSACTION_OPEN' });
    db.exec('COMMIT');
    expect([(await store.execute(ref, never)).value, rows()]).toEqual([{ id: 'a' }, ['a']]);
  });

  describe.each(['ON', 'OFF'])('with foreign keys %s', (foreignKeys) => {
    const ENDINGS = [
      ['lets the error pass', (it, save) => it.transaction(() => (it.insert('late'), save()))],
      [
        'swallows it and writes on',
        (it, save) => it.transaction(() => (it.insert('late'), swallow(save), it.insert('later'))),
      ],
      [
        'undoes a savepoint and writes on',
        (it, save) =>
          it.transaction(() => {
            it.insert('late');
            swallow(() => it.savepoint(save));
            it.insert('later');
          }),
      ],
      [
        'leaves its transaction open',
        (it, save) => (it.db.exec('BEGIN'), it.insert('late'), swallow(save), it.insert('later')),
      ],
    ];

    async function expectSoundHandle({ db, store }) {
      expect((await store.execute({ key: 'next' }, () => 1)).value).toBe(1);
      const [{ foreign_keys: isOn }] = db.prepare('PRAGMA foreign_keys').all();
      expect(isOn ? 'ON' : 'OFF').toBe(foreignKeys);
    }

    test.each(ENDINGS)('a replaced owner that %s commits nothing', async (_how, end) => {
      const it = await bank({ inFlightTtlMs: 50 });
      it.db.exec(`PRAGMA foreign_keys = ${foreignKeys}`);
      const late = it.store.execute(ref, async ({ saveInSync }) => {
        await untilState(it.rival, ref, 'abandoned');
        await it.rival.execute(ref, () => 'rival');
        return end(it, () => saveInSync(it.db, 'late'));
      });
      await refused(late, 'IN_FLIGHT');
      expect([(await it.store.execute(ref, never)).value, it.rows()]).toEqual(['rival', []]);
      await expectSoundHandle(it);
    });

    test.each(ENDINGS)('nor does a second transaction of one run that %s', async (_how, end) => {
      const it = await bank();
      it.db.exec(`PRAGMA foreign_keys = ${foreignKeys}`);
      const { value } = await it.store.execute(ref, (context) => {
        it.transfer(context);
        swallow(() => end(it, () => context.saveInSync(it.db, 2)));
      });
      expect([value, it.rows()]).toEqual([{ id: 'a' }, ['a']]);
      await expectSoundHandle(it);
    });
  });

  test.each([
    ['twice', (it, save) => save(it.db, save(it.db, 1)), 'Call it once', 'absent'],
    ['with a BigInt', (it, save) => save(it.db, 1n), 'not JSON', 'absent'],
    ['with another handle', (_it, save) => save({ prepare() {} }, 1), 'very handle', 'abandoned'],
  ])('a call %s is misuse', async (_how, misuse, advice, state) => {
    const it = await bank();
    const work = ({ saveInSync }) => it.transaction(() => (it.insert(), misuse(it, saveInSync)));
    await expect(it.store.execute(ref, work)).rejects.toMatchObject({
      code: 'IDEMPOTENCY_INVALID_ARGUMENT',
      message: expect.stringContaining(advice),
    });
    expect([it.rows(), await it.state()]).toEqual([[], state]);
  });

  test('a caught error over a BigInt commits nothing', async () => {
    const it = await bank();
    const work = ({ saveInSync }) =>
      swallow(() => it.transaction(() => (it.insert(), swallow(() => saveInSync(it.db, 1n)))));
    await refused(it.store.execute(ref, work), 'NOT_COMMITTED');
    expect([it.rows(), await it.state()]).toEqual([[], 'abandoned']);
  });

  test('nor does a call after its handler failed, and the handle stays sound', async () => {
    const it = await bank();
    let save;
    const givingUp = it.store.execute(ref, ({ saveInSync }) => ((save = saveInSync), fail()));
    await expect(givingUp).rejects.toThrow('declined');
    it.db.exec('BEGIN');
    expect(() => save(it.db, it.insert('late'))).toThrow('after its run had ended');
    expect(() => it.db.exec('COMMIT')).toThrow('FOREIGN KEY');
    await it.store.execute(ref, it.transfer);
    expect(it.rows()).toEqual(['a']);
  });

  test('a call outside a transaction holds the key as result-unavailable', async () => {
    const { store, db, insert, rows } = await bank();
    const bare = store.execute(ref, ({ saveInSync }) => saveInSync(db, insert()));
    await expect(bare).rejects.toThrow('between BEGIN and COMMIT');
    await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
    expect(rows()).toEqual(['a']);
  });

  test('saveIn in its place is misuse, even if nothing awaits it', async () => {
    const { store, db, insert, transaction, state } = await bank();
    const work = ({ saveIn }) => transaction(() => void saveIn(db, insert()));
    await expect(store.execute(ref, work)).rejects.toThrow('call saveInSync()');
    expect(await state()).toBe('abandoned');
  });
});

test('SqliteAdapter, whose connection is its own, has no transactions', async () => {
  const { store } = await open('sqlite', { secret: SECRET });
  const saving = store.execute(ref, ({ saveInSync }) => saveInSync({}, 1));
  await expect(saving).rejects.toThrow('a dbStore for saveInSync');
});
