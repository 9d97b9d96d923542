'use strict';

const { openOrm } = require('../../harness/orms');
const { defer, gate, open, times, untilState } = require('.');

const ref = { key: 'order-1' };

/**
 * A store on Postgres, and a table of transfers to write through the client `name`.
 * `rival` is another store on the same records.
 */
async function openBank(name, kind, options) {
  const opened = await open(kind, options);
  const { place, client } = opened;
  const { store: rival } = await open(place, { onAbandoned: options?.onAbandoned });
  const table = `${place.name}_transfers`;
  await client.query(`CREATE TABLE ${table} (id text)`);
  const orm = await openOrm(name, place.port);
  defer(orm.close);

  const insert = (tx, id = 'a') =>
    orm.run(tx, `INSERT INTO ${table} VALUES ('${id}')`).then(() => ({ id }));
  /** The whole job, as the docs show it. */
  const transfer = ({ saveIn }, id, response) =>
    orm.transaction(async (tx) => saveIn(tx, await insert(tx, id), response));

  return {
    ...opened,
    ...orm,
    rival,
    table,
    insert,
    transfer,
    rows: async () => (await client.query(`SELECT id FROM ${table}`)).rows.map(({ id }) => id),
    state: async (it = ref) => (await rival.inspect(it)).state,
    /** No connection has gone back to the client's pool in the midst of a transaction. */
    expectSoundPool: () => Promise.all(times(4, () => orm.run(orm.db, 'SELECT pg_sleep(0.01)'))),
    /** Waits for the lease to end, and has `rival` do the job. */
    async replace() {
      await untilState(rival, ref, 'abandoned');
      return rival.execute(ref, (context) => transfer(context, 'rival'));
    },
  };
}

/** A gate that is opened after the test, so that no transaction outlives a failure. */
function safeGate() {
  const made = gate();
  defer(made.open);
  return made;
}

module.exports = { openBank, ref, safeGate };
