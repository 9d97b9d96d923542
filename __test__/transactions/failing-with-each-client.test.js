'use strict';

// What is left when a `saveIn` is refused and the handler goes on, or its connection is lost.

const express = require('express');
const { httpIdempotency } = require('../..');
const { ormsWithKinds } = require('../support/orms');
const { never, open, refused, sleep, until } = require('../support');
const { openBank, ref, safeGate } = require('../support/bank');
const { app, serve } = require('../support/http');

const swallow = (promise) => promise.catch(() => 'swallowed');
const fail = () => Promise.reject(new Error('declined'));

const SETUPS = ormsWithKinds('postgres', 'mysql');

/** Has the server end the connection of `tx`, and waits until it has gone. */
async function kill({ place, table, run, select }, tx) {
  if (place.kind === 'mysql') return swallow(run(tx, 'KILL CONNECTION_ID()'));
  const backend = `FROM pg_stat_activity WHERE query LIKE 'INSERT INTO ${table} %'`;
  await select(`SELECT pg_terminate_backend(pid) ${backend}`);
  await until(async () => (await select(`SELECT ${backend}`)).length === 0);
}

describe.each(SETUPS)('%s on %s', (name, kind) => {
  const bank = (options) => openBank(name, kind, options);

  /** Catches the error of `saveIn`, and tries to commit. */
  const stubborn = (it, { saveIn }, value, wait) =>
    swallow(
      it.transaction(async (tx) => {
        await it.insert(tx);
        await wait?.();
        await swallow(saveIn(tx, value));
      }),
    );

  test('a value that is not JSON commits nothing, even if the error is caught', async () => {
    const it = await bank();
    const failing = it.store.execute(ref, (context) => stubborn(it, context, 1n).then(fail));
    await expect(failing).rejects.toThrow('declined');
    expect([await it.rows(), await it.state()]).toEqual([[], 'absent']);
    await it.expectSoundPool();
  });

  test('nor do writes that are sent while it is being refused', async () => {
    const it = await bank();
    const busy = ({ saveIn }) =>
      it.transaction(async (tx) => {
        let isRefused = false;
        const saving = swallow(saveIn(tx, 1n)).then(() => (isRefused = true));
        while (!isRefused) await swallow(it.insert(tx));
        await saving;
      });
    await swallow(it.store.execute(ref, busy));
    expect(await it.rows()).toEqual([]);
    await it.expectSoundPool();
  });

  test('a rollback in the midst of the save leaves no answer', async () => {
    const it = await bank();
    for (let at = 0; at < 16; at++) {
      const racing = ({ saveIn }) =>
        it.transaction(async (tx) => {
          void swallow(saveIn(tx, await it.insert(tx)));
          for (let left = at % 4; left > 0; left--) await it.run(tx, 'SELECT 1');
          await fail();
        });
      await swallow(it.store.execute({ key: `${at}` }, racing));
      expect((await swallow(it.store.execute({ key: `${at}` }, () => 1))).cached).not.toBe(true);
    }
    await it.expectSoundPool();
  });

  test('a success that is claimed after it was rolled back is not saved', async () => {
    const it = await bank();
    const claiming = ({ saveIn }) =>
      swallow(it.transaction((tx) => it.insert(tx).then(() => saveIn(tx, 1n))));
    await refused(it.store.execute(ref, claiming), 'NOT_COMMITTED');
    expect([await it.rows(), await it.state()]).toEqual([[], 'abandoned']);
  });

  test('a transaction that outlives a failed handler commits nothing', async () => {
    const [it, maySave] = [await bank(), safeGate()];
    let late;
    const givingUp = (context) => ((late = stubborn(it, context, 1, () => maySave)), fail());
    await expect(it.store.execute(ref, givingUp)).rejects.toThrow('declined');
    await it.store.execute(ref, (context) => it.transfer(context, 'retry'));
    maySave.open();
    await late;
    expect(await it.rows()).toEqual(['retry']);
    await it.expectSoundPool();
  });

  test("nor does one that outlives a route's timeout", async () => {
    const [it, maySave] = [await bank(), safeGate()];
    let late;
    const pay = (req, res) => {
      late = stubborn(it, req.idempotency, 1, () => maySave);
      req.timedout = true;
      res.sendStatus(503);
    };
    const post = await serve(app(express.json(), httpIdempotency(it.store), pay));
    expect((await post()).status).toBe(503);
    maySave.open();
    await late;
    expect(await it.rows()).toEqual([]);
  });

  test('one that outlives a saved answer is left to commit', async () => {
    const [it, maySave] = [await bank(), safeGate()];
    let late;
    await it.store.execute(ref, (context) => void (late = stubborn(it, context, 1, () => maySave)));
    maySave.open();
    await late;
    expect([await it.rows(), (await it.store.execute(ref, never)).cached]).toEqual([['a'], true]);
  });

  test('on a store with no transactions, the retry is told of writes that stand', async () => {
    const [{ db, insert }, { store }] = [await bank(), await open('memory')];
    const unguarded = async ({ saveIn }) => saveIn(db, await insert(db));
    await refused(store.execute(ref, unguarded), 'INVALID_ARGUMENT');
    expect((await store.execute(ref, () => 1)).recovered).toBe(true);
  });

  test('a connection that is lost before the save leaves the key free for a retry', async () => {
    const it = await bank();
    jest.spyOn(console, 'warn').mockImplementation(() => {});
    let saving;
    const cutOff = ({ saveIn }) => {
      const tried = safeGate();
      return it
        .transaction(async (tx) => {
          const made = await it.insert(tx, 'lost');
          await kill(it, tx);
          await sleep(20);
          tried.open(swallow((saving = saveIn(tx, made))));
          return saving;
        })
        .finally(() => tried);
    };
    const error = await it.store.execute(ref, cutOff).catch((error) => error);
    expect(error.code).not.toBe('IDEMPOTENCY_INVALID_ARGUMENT');
    expect(await it.state()).toBe('absent');
    await it.store.execute(ref, it.transfer);
    expect(await it.rows()).toEqual(['a']);
  });
});
