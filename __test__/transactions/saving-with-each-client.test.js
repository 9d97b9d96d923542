'use strict';

// One table of cases for `saveIn`, on every client, on Postgres, PgBouncer and MySQL.

const express = require('express');
const { httpIdempotency } = require('../..');
const { ormsWithKinds } = require('../support/orms');
const { SECRET, never, open, refused, sleep, times, until, warnings } = require('../support');
const { openBank, ref, safeGate } = require('../support/bank');
const { app, serve } = require('../support/http');
const { relayTo, untilRenewedPastLease } = require('../support/remote');

/** The others send their statements as one of these does, and PgBouncer sees no more than that. */
const DRIVERS = ['pg', 'postgres.js', 'prisma'];
const SETUPS = ormsWithKinds('postgres', 'pgbouncer', 'mysql').filter(
  ([name, kind]) => kind !== 'pgbouncer' || DRIVERS.includes(name),
);
const SHORT_LEASE = { inFlightTtlMs: 50 };

const swallow = (promise) => promise.catch(() => 'swallowed');
const fail = () => Promise.reject(new Error('declined'));

/** The SQLSTATE, wherever each client keeps it. */
const stateOf = (error) =>
  error.sqlState ??
  error.meta?.driverAdapterError?.cause.originalCode ??
  (error.original ?? error.cause ?? error).code ??
  // Under Jest, Prisma 8 does not know pg's error for an Error, and keeps only its text.
  (error.message.includes('could not serialize') && '40001');

describe.each(SETUPS)('%s on %s', (name, kind) => {
  const bank = (options) => openBank(name, kind, options);
  const isMysql = kind === 'mysql';

  /** Ways for a transaction to end without the save, none of which reaches the handler as a throw. */
  const UNDOINGS = [
    ['a rollback', (it, save) => swallow(it.transaction((tx) => save(tx).then(fail)))],
    [
      'an undone savepoint',
      (it, save) =>
        it.transaction((tx) => swallow(it.savepoint(tx, (inner) => save(inner).then(fail)))),
    ],
    // On MySQL only an error such as a deadlock ends a transaction, and it does so as ROLLBACK does.
    [
      'a swallowed SQL error',
      (it, save) =>
        swallow(
          it.transaction((tx) =>
            save(tx).then(() => swallow(it.run(tx, isMysql ? 'ROLLBACK' : 'SELECT 1 / 0'))),
          ),
        ),
    ],
  ];
  const undone = (it, undo, { saveIn }) => undo(it, async (tx) => saveIn(tx, await it.insert(tx)));

  describe('a transaction that commits', () => {
    test('takes the record with it', async () => {
      const { store, transfer, rows, seen } = await bank();
      const first = await store.execute(ref, transfer, { n: 1 });
      expect(first).toStrictEqual({ value: { id: 'a' }, cached: false });
      const replay = { value: { id: 'a' }, cached: true, metadata: { n: 1 } };
      expect(await store.execute(ref, never)).toEqual(replay);
      expect([await rows(), seen()]).toEqual([['a'], ['run', 'replay']]);
    });

    test('keeps any key and value as text, sealed and under a hashed key', async () => {
      const { place, client, transaction, adapter: plain } = await bank();
      const odd = { key: `'$1?\\"é`, scope: ':name $$' };
      const value = { text: `\u0000 \ud800 ' " \\ ? $1 :a €`, list: [null, 1.5] };
      for (const [hashKeys, secret] of [[false], [true, SECRET]]) {
        const adapter = new plain.constructor(client, { table: place.name, hashKeys });
        const { store } = await open(place, { adapter, secret, requireSealed: hashKeys });
        // It has written nothing else, so Postgres has yet to give it an id.
        await store.execute(odd, ({ saveIn }) => transaction((tx) => saveIn(tx, value)));
        expect((await store.execute(odd, never)).value).toEqual(value);
      }
    });

    test('leaves its record standing, whatever the handler does next', async () => {
      const { store, transfer, rows } = await bank();
      const other = { key: 'other' };
      const returned = await store.execute(other, (it) => transfer(it, 'b').then(() => 'else'));
      expect(returned.value).toEqual({ id: 'b' });
      await expect(store.execute(ref, (it) => transfer(it).then(fail))).rejects.toThrow('declined');
      expect((await store.execute(ref, never)).value).toEqual({ id: 'a' });
      expect(await rows()).toEqual(['b', 'a']);
    });

    test('does so once among racing duplicates', async () => {
      const { store, rival, transfer, rows } = await bank({ waitMs: 30_000 });
      const call = (at) =>
        [store, rival][at % 2].execute({ key: `${at % 3}` }, (it) => transfer(it, `${at % 3}`));
      await Promise.allSettled(times(18, call));
      expect((await rows()).sort()).toEqual(['0', '1', '2']);
    });

    test('on a route gives the retry the first response', async () => {
      const { store, transfer, rows } = await bank();
      const [codes, headers] = [warnings(), { Location: '/transfers/a' }];
      const pay = async (req, res) => {
        const made = await transfer(req.idempotency, 'a', { status: 201, headers });
        res.status(201).set(headers).json(made);
      };
      const post = await serve(app(express.json(), httpIdempotency(store), pay));
      for (const isReplay of [false, true]) {
        expect(await post()).toMatchObject({
          status: 201,
          text: '{"id":"a"}',
          headers: { location: '/transfers/a', 'content-type': 'application/json; charset=utf-8' },
          isReplay,
        });
      }
      expect([await rows(), codes()]).toEqual([['a'], []]);
    });
  });

  describe.each(UNDOINGS)('after %s', (_what, undo) => {
    test('a handler that throws frees the key', async () => {
      const it = await bank();
      const failing = it.store.execute(ref, (context) => undone(it, undo, context).then(fail));
      await expect(failing).rejects.toThrow('declined');
      expect([await it.rows(), await it.state()]).toEqual([[], 'absent']);
    });

    test('a handler that claims success is refused, and its key is abandoned', async () => {
      const it = await bank();
      const claiming = it.store.execute(ref, (context) => undone(it, undo, context));
      await refused(claiming, 'NOT_COMMITTED');
      expect([await it.rows(), await it.state()]).toEqual([[], 'abandoned']);
      expect((await it.store.execute(ref, it.transfer)).recovered).toBe(true);
      expect(await it.rows()).toEqual(['a']);
    });

    test('a retry loop may save again', async () => {
      const it = await bank();
      const twice = (context) => undone(it, undo, context).then(() => it.transfer(context, 'b'));
      expect((await it.store.execute(ref, twice)).value).toEqual({ id: 'b' });
      expect((await it.store.execute(ref, never)).value).toEqual({ id: 'b' });
      expect(await it.rows()).toEqual(['b']);
    });

    test("a route's 2xx never arrives, and its 4xx does", async () => {
      const it = await bank();
      const codes = warnings();
      const pay = (req, res) =>
        undone(it, undo, req.idempotency).then(() => res.status(req.body.status).json({}));
      const post = await serve(app(express.json(), httpIdempotency(it.store), pay));
      await expect(post({ key: 'claims', json: { status: 201 } })).rejects.toThrow('hang up');
      expect((await post({ key: 'declines', json: { status: 402 } })).status).toBe(402);
      const states = [await it.state({ key: 'claims' }), await it.state({ key: 'declines' })];
      expect([states, await it.rows()]).toEqual([['abandoned', 'absent'], []]);
      expect(codes()).toEqual(['IDEMPOTENCY_NOT_COMMITTED']);
    });
  });

  describe('a transaction in doubt', () => {
    test('that is left open is named, and a retry gets what it then commits', async () => {
      const { store, rival, transaction, insert, rows } = await bank({ storeTimeoutMs: 1000 });
      const [saved, mayCommit] = [safeGate(), safeGate()];
      let committing;
      const leaving = store.execute(ref, ({ saveIn }) => {
        committing = transaction(async (tx) => {
          saved.open(await saveIn(tx, await insert(tx)));
          await mayCommit;
        });
        return saved;
      });
      await expect(leaving).rejects.toMatchObject({
        code: 'IDEMPOTENCY_STORE_UNAVAILABLE',
        message: expect.stringContaining('still open'),
      });
      await refused(rival.execute(ref, never), 'IN_FLIGHT');
      mayCommit.open();
      await committing;
      expect((await rival.execute(ref, never)).value).toEqual({ id: 'a' });
      expect(await rows()).toEqual(['a']);
    });

    test('because the store is away is named, and a retry replays', async () => {
      const { place, rival, transfer, rows } = await bank();
      const relay = await relayTo(place.port);
      const { store } = await open({ ...place, port: relay.port }, { storeTimeoutMs: 1000 });
      const cutOff = store.execute(ref, (it) => transfer(it).then(() => relay.down()));
      await expect(cutOff).rejects.toMatchObject({
        code: 'IDEMPOTENCY_STORE_UNAVAILABLE',
        message: expect.stringContaining('cannot say'),
      });
      expect((await rival.execute(ref, never)).value).toEqual({ id: 'a' });
      expect(await rows()).toEqual(['a']);
    });
  });

  describe('an owner that has been replaced commits nothing', () => {
    const ENDINGS = [
      ['if it lets the error pass', (_it, tx, save) => save(tx)],
      [
        'if it swallows the error and writes on',
        (it, tx, save) => swallow(save(tx)).then(() => swallow(it.insert(tx, 'later'))),
      ],
      [
        'if it undoes a savepoint and writes on',
        (it, tx, save) =>
          swallow(it.savepoint(tx, save)).then(() => swallow(it.insert(tx, 'later'))),
      ],
    ];

    describe.each(['read committed', 'repeatable read'])('at %s', (isolation) => {
      test.each(ENDINGS)('%s', async (_how, end) => {
        const it = await bank(SHORT_LEASE);
        const errors = [];
        const work = ({ saveIn }) => {
          const save = (tx) =>
            saveIn(tx, 'late').catch((error) => (errors.push(error.name), Promise.reject(error)));
          return it.transaction(async (tx) => {
            await it.insert(tx, 'late');
            await it.replace();
            return end(it, tx, save);
          }, isolation);
        };
        await refused(it.store.execute(ref, work), 'IN_FLIGHT');
        expect([errors, await it.rows()]).toEqual([['IdempotencyInFlightError'], ['rival']]);
        expect((await it.store.execute(ref, never)).value).toEqual({ id: 'rival' });
        await it.expectSoundPool();
      });
    });

    test.each(ENDINGS)('nor does a second transaction of one run, %s', async (_how, end) => {
      const it = await bank();
      const errors = [];
      const twice = async (context) => {
        const save = (tx) =>
          context.saveIn(tx, 2).catch((error) => (errors.push(error.name), Promise.reject(error)));
        await it.transfer(context);
        await swallow(it.transaction((tx) => it.insert(tx, 'again').then(() => end(it, tx, save))));
      };
      expect((await it.store.execute(ref, twice)).value).toEqual({ id: 'a' });
      expect([errors, await it.rows()]).toEqual([['IdempotencyInFlightError'], ['a']]);
    });
  });

  test.each(['retry', 'reject'])(
    'a record that is saved and not yet committed is in flight past its lease, under %s',
    async (onAbandoned) => {
      const it = await bank({ ...SHORT_LEASE, onAbandoned });
      const slow = ({ saveIn }) =>
        it.transaction(async (tx) => {
          await saveIn(tx, await it.insert(tx));
          await sleep(SHORT_LEASE.inFlightTtlMs * 2);
          await refused(it.rival.execute(ref, never), 'IN_FLIGHT');
          expect(await it.state()).toBe('in_flight');
        });
      expect((await it.store.execute(ref, slow)).value).toEqual({ id: 'a' });
      expect(await it.rows()).toEqual(['a']);
    },
  );

  // InnoDB's locking reads see past a snapshot, so there a renewal is no conflict.
  if (isMysql)
    test.each(['repeatable read', 'serializable'])(
      'at %s, a renewal fails nothing',
      async (isolation) => {
        const it = await bank({ inFlightTtlMs: 300, maxRunMs: 60_000 });
        const slow = ({ saveIn }) =>
          it.transaction(async (tx) => {
            await it.run(tx, `SELECT * FROM ${it.table}`);
            await untilRenewedPastLease(it.rival, ref);
            return saveIn(tx, await it.insert(tx));
          }, isolation);
        expect([(await it.store.execute(ref, slow)).value, await it.rows()]).toEqual([
          { id: 'a' },
          ['a'],
        ]);
      },
    );

  if (!isMysql)
    test.each(['repeatable read', 'serializable'])(
      'at %s, a renewal fails one attempt with its own error, and not the next',
      async (isolation) => {
        const it = await bank({ inFlightTtlMs: 300, maxRunMs: 60_000 });
        const failures = [];
        const attempt = ({ saveIn }, wait) =>
          it.transaction(async (tx) => {
            const made = await it.insert(tx);
            await wait();
            return saveIn(tx, made);
          }, isolation);
        const withRetry = (context) =>
          attempt(context, () => untilRenewedPastLease(it.rival, ref)).catch((error) => {
            failures.push(stateOf(error));
            return attempt(context, () => sleep(300));
          });
        expect((await it.store.execute(ref, withRetry)).value).toEqual({ id: 'a' });
        expect([failures, await it.rows()]).toEqual([['40001'], ['a']]);
      },
    );

  describe('misuse', () => {
    const misused = (promise, advice) =>
      expect(promise).rejects.toMatchObject({
        code: 'IDEMPOTENCY_INVALID_ARGUMENT',
        message: expect.stringContaining(advice),
      });

    test('a store with no transactions', async () => {
      const { transfer, rows } = await bank();
      const { store } = await open('memory');
      await misused(store.execute(ref, transfer), 'PostgresAdapter');
      expect([await rows(), await store.inspect(ref)]).toMatchObject([[], { state: 'abandoned' }]);
    });

    test('a call after the run has ended', async () => {
      const { store, transfer, rows } = await bank();
      const leaked = safeGate();
      await store.execute(ref, (context) => (leaked.open({ context }), 'returned'));
      await misused(transfer((await leaked).context), 'Await the transaction');
      expect([await rows(), (await store.execute(ref, never)).value]).toEqual([[], 'returned']);
    });

    test('a second call in one transaction', async () => {
      const { store, transaction, insert, rows, state } = await bank();
      const twice = ({ saveIn }) =>
        transaction(async (tx) => saveIn(tx, await saveIn(tx, await insert(tx))));
      await misused(store.execute(ref, twice), 'Call it once');
      expect([await rows(), await state()]).toEqual([[], 'absent']);
    });

    test('a value that is not JSON, or not yet there', async () => {
      const { store, transaction, insert, rows, state } = await bank();
      const cycle = {};
      cycle.self = cycle;
      for (const [value, advice] of [
        [{ amount: 1n }, 'BigInt'],
        [cycle, 'cycles'],
        [never, 'functions'],
        [Promise.resolve(1), 'Await that first'],
      ]) {
        const saving = ({ saveIn }) =>
          transaction((tx) => insert(tx).then(() => saveIn(tx, value)));
        await misused(store.execute(ref, saving), advice);
        expect([await rows(), await state()]).toEqual([[], 'absent']);
      }
    });

    test.each([
      ['', (saving) => saving, { id: 1 }],
      [', swallowed', swallow, { id: 1 }],
      [', with a value that is not JSON either', (saving) => saving, 1n],
    ])('a pool or db in place of tx%s', async (_more, handle, value) => {
      const { store, db, insert, rows } = await bank();
      const unguarded = ({ saveIn }) => insert(db).then(() => handle(saveIn(db, value)));
      await misused(store.execute(ref, unguarded), 'db.transaction(');
      await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
      expect(await rows()).toEqual(['a']);
    });

    test('a transaction that has already committed', async () => {
      const { store, transaction, insert, rows } = await bank();
      const late = async ({ saveIn }) => {
        const { tx } = await transaction((tx) => insert(tx).then(() => ({ tx })));
        return saveIn(tx, 1);
      };
      await misused(store.execute(ref, late), 'one that has ended');
      await refused(store.execute(ref, never), 'RESULT_UNAVAILABLE');
      expect(await rows()).toEqual(['a']);
    });

    if (!isMysql)
      test('a transaction whose snapshot is older than the key', async () => {
        const { store, transaction, insert, rows, state } = await bank();
        const outer = transaction(async (tx) => {
          await insert(tx);
          return store.execute(ref, ({ saveIn }) => saveIn(tx, 1));
        }, 'repeatable read');
        await misused(outer, 'Begin it inside the handler');
        await until(async () => (await state()) === 'absent');
        expect(await rows()).toEqual([]);
      });
  });
});
