'use strict';

// A client's connection breaks as it begins the handler's transaction.

const { openOrm, ormsWithKinds } = require('../support/orms');
const { defer, never, refused, untilState } = require('../support');
const { openBank, ref } = require('../support/bank');
const { relayTo } = require('../support/remote');

const POOL_SIZE = 2;

/** Has as many runs fail at BEGIN as the client's pool has connections. */
async function afterLostBegins(name, kind, options) {
  jest.spyOn(console, 'warn').mockImplementation(() => {});
  const it = await openBank(name, kind, options);
  const relay = await relayTo(it.place.port);
  const orm = await openOrm(name, { ...it.place, port: relay.port }, POOL_SIZE);
  const transfer = ({ saveIn }) =>
    orm.transaction(async (tx) => {
      await orm.run(tx, `INSERT INTO ${it.table} VALUES ('a')`);
      return saveIn(tx, 'a');
    });
  for (let lost = 0; lost < POOL_SIZE; lost++) {
    relay.cutOn(/BEGIN|START TRANSACTION/i, 'request');
    // `toThrow` does not know the errors of postgres.js, which is loaded outside Jest's realm.
    await expect(it.store.execute(ref, transfer)).rejects.toHaveProperty('message');
    expect([relay.isTrapSet, await it.state()]).toEqual([false, 'absent']);
  }
  return { it, orm, transfer };
}

const SOUND = ormsWithKinds('postgres', 'mysql').filter(
  ([name, kind]) => !(name === 'drizzle' && kind === 'postgres'),
);

test.each(SOUND)('%s on %s frees the key each time, and then commits once', async (name, kind) => {
  const { it, orm, transfer } = await afterLostBegins(name, kind);
  defer(orm.close);
  await it.store.execute(ref, transfer);
  expect([await it.rows(), (await it.store.execute(ref, never)).value]).toEqual([['a'], 'a']);
});

// The docs warn of this. Its pool is not closed, since that too would wait for ever.
test('Drizzle on a pg Pool runs out of connections, and holds the key until maxRunMs', async () => {
  const options = { inFlightTtlMs: 1000, maxRunMs: 1500 };
  const { it, orm, transfer } = await afterLostBegins('drizzle', 'postgres', options);
  expect(orm.db.$client).toMatchObject({ totalCount: POOL_SIZE, idleCount: 0 });
  void it.store.execute(ref, transfer);
  await untilState(it.rival, ref, 'in_flight');
  await refused(it.rival.execute(ref, never), 'IN_FLIGHT');
  expect((await it.replace()).recovered).toBe(true);
  expect(await it.rows()).toEqual(['rival']);
});
