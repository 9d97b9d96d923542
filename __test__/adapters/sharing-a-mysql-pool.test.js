'use strict';

const { openOrm } = require('../support/orms');
const { defer, never, newPlace, open, refused, sleep, times, until } = require('../support');
const { untilState } = require('../support');
const { RENEWED, holdTransaction, keysOf, openOnPool } = require('../support/remote');
const { relayTo, runAll, startHandlers, untilRenewedPastLease } = require('../support/remote');
const { valuesOf } = require('../support/remote');

describe('on mysql', () => {
  test('3,000 sequential keys, a third of which fail, meet no deadlock and few connections', async () => {
    const place = await newPlace('mysql');
    const relay = await relayTo(place.port);
    const patient = { storeTimeoutMs: 30_000, waitMs: 30_000 };
    const stores = [
      await openOnPool({ ...place, port: relay.port }, {}, patient),
      await open(place, patient),
    ];
    const runs = times(3000, () => 0);
    const handler = (at) => () =>
      ++runs[at] === 1 && at % 3 === 0 ? Promise.reject(new Error('declined')) : at;
    const work = ({ store }) => {
      let next = 0;
      return times(100, async () => {
        for (let at; (at = next++) < 3000;) {
          expect([at, 'declined']).toContain(
            await store.execute({ key: `${at}` }, handler(at)).then(
              (it) => it.value,
              (it) => it.message,
            ),
          );
        }
      });
    };
    await Promise.all(stores.flatMap(work));
    expect(runs).toEqual(times(3000, (at) => (at % 3 === 0 ? 2 : 1)));
    // Far from one for each failure. A busy machine has slow statements, whose connections are replaced.
    expect(relay.connections).toBeLessThan(250);
  });
});

describe('locks on mysql', () => {
  const lockOf = ({ name }, key) => `SELECT k FROM ${name} WHERE k = '::${key}' FOR UPDATE`;

  test('a locked reservation harms none of the other 49, and is in flight past its lease', async () => {
    const { store, place } = await open('mysql', RENEWED);
    const { store: other } = await open(place);
    const keys = keysOf(50);
    const { finish } = await startHandlers(store, keys);
    const unlock = await holdTransaction(place, lockOf(place, keys[0]));
    await Promise.all(keys.slice(1).map((key) => untilRenewedPastLease(other, { key })));
    await sleep(500);
    await Promise.all(keys.map((key) => refused(other.execute({ key }, never), 'IN_FLIGHT')));
    const finishing = finish();
    await Promise.all(keys.slice(1).map((key) => untilState(other, { key }, 'completed')));
    await unlock();
    await finishing;
    expect((await other.execute({ key: keys[0] }, never)).value).toBe(keys[0]);
  });

  test('a locked row that has expired holds up neither its batch nor a sweep', async () => {
    const { store, place } = await open('mysql');
    await Promise.all(['old', 'older'].map((key) => store.execute({ key, ttlMs: 1 }, () => 1)));
    await holdTransaction(place, lockOf(place, 'old'));
    const [, others] = await Promise.all([
      refused(store.execute({ key: 'old' }, never), 'IN_FLIGHT'),
      runAll(store, keysOf(20)),
    ]);
    expect([valuesOf(others), await store.cleanup()]).toEqual([keysOf(20), 1]);
  });

  test('a locked answer replays, and forget names the lock', async () => {
    const { store, place } = await open('mysql', { storeTimeoutMs: 2000 });
    await runAll(store, ['k']);
    await holdTransaction(place, lockOf(place, 'k'));
    expect((await store.execute({ key: 'k' }, never)).value).toBe('k');
    await expect(store.forget({ key: 'k' })).rejects.toMatchObject({ reason: 'ROW_LOCKED' });
  });

  test('a locked gap delays only the keys that fall in it, and no lease', async () => {
    const { store, place } = await open('mysql', {
      inFlightTtlMs: 4000,
      maxRunMs: 60_000,
      storeTimeoutMs: 30_000,
    });
    await runAll(store, ['x', 'z']);
    const { finish } = await startHandlers(store, ['a']);
    const unlock = await holdTransaction(place, lockOf(place, 'y'));
    const blocked = runAll(
      store,
      times(40, (at) => `y${at}`),
    );
    expect(valuesOf(await runAll(store, keysOf(20)))).toEqual(keysOf(20));
    await untilRenewedPastLease(store, { key: 'a' });
    await unlock();
    expect([(await blocked).length, (await finish())[0].leaseLost]).toEqual([40, undefined]);
  });

  test('blocked inserts that outnumber a small pool hold up no lease', async () => {
    const { store: other, place } = await open('mysql');
    const options = { inFlightTtlMs: 5000, maxRunMs: 60_000, storeTimeoutMs: 30_000 };
    const { store } = await openOnPool(place, { connectionLimit: 1 }, options);
    await runAll(store, ['x', 'z']);
    const { finish } = await startHandlers(store, ['a']);
    const unlock = await holdTransaction(place, lockOf(place, 'y'));
    const blocked = runAll(
      store,
      times(100, (at) => `y${at}`),
    );
    const states = new Set();
    for (const endAt = Date.now() + 6500; Date.now() < endAt; await sleep(100)) {
      states.add((await other.inspect({ key: 'a' })).state);
    }
    await unlock();
    await Promise.all([blocked, finish()]);
    expect([...states]).toEqual(['in_flight']);
  });

  test('calls that give up on a locked table leave no statement waiting on the server', async () => {
    const { store, place, client } = await open('mysql', { storeTimeoutMs: 500 });
    const locker = await client.getConnection();
    await locker.query(`LOCK TABLES ${place.name} WRITE`);
    const isWaiting = async () =>
      (await locker.query('SHOW FULL PROCESSLIST'))[0].some(
        ({ State, Info }) => /lock/.test(State) && Info?.includes(place.name),
      );
    try {
      const refusal = refused(store.inspect({ key: 'k' }), 'STORE_UNAVAILABLE');
      await Promise.all([refusal, until(isWaiting)]);
      await until(async () => !(await isWaiting()));
    } finally {
      await locker.query('UNLOCK TABLES');
    }
  });

  test('a save that a deadlock ends gives the error of the client, and nothing after it commits', async () => {
    const { store, place, client } = await open('mysql');
    const orders = `${place.name}_orders`;
    await client.query(`CREATE TABLE ${orders} (id INT)`);
    await client.query(`CREATE TRIGGER ${place.name}_fail BEFORE UPDATE ON ${place.name} FOR EACH ROW
      IF @fails THEN SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213; END IF`);
    const { transaction, close } = await openOrm('mysql2', place);
    defer(close);
    const errors = [];
    const attempt = ({ saveIn }, id, fails) =>
      transaction(async (tx) => {
        await tx.query(`SET @fails = ${fails}`);
        await tx.query(`INSERT INTO ${orders} VALUES (${id})`);
        await saveIn(tx, id).catch((error) => errors.push(error.code));
      });
    const twice = (context) => attempt(context, 1, true).then(() => attempt(context, 2, false));
    expect((await store.execute({ key: 'k' }, twice)).value).toBe(2);
    expect([errors, (await client.query(`SELECT id FROM ${orders}`))[0]]).toEqual([
      ['ER_LOCK_DEADLOCK'],
      [{ id: 2 }],
    ]);
  });
});
