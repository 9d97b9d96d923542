'use strict';

const { openOrm } = require('./orms');
const { defer, gate, open, times, untilState } = require('.');

const ref = { key: 'order-1' };

/**
 * A store on Postgres or MySQL, and a table of transfers to write through the client `name`.
 * `rival` is another store on the same records.
 */
async function openBank(name, kind, options) {
  const opened = await open(kind, options);
  const { place, client } = opened;
  const { store: rival } = await open(place, { onAbandoned: options?.onAbandoned });
  const table = `${place.name}_transfers`;
  await client.query(`CREATE TABLE ${table} (id text)`);
  const orm = await openOrm(name, place);
  defer(orm.close);

  const select = (text) => client.query(text).then((result) => result.rows ?? result[0]);
  // Where the transaction is one that oncekey has put in its place, a write fails.
  const probe =
    kind === 'mysql'
      ? `DELETE FROM ${table} WHERE SLEEP(0.01) AND id IS NULL`
      : 'SELECT pg_sleep(0.01)';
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
    select,
    transfer,
    rows: async () => (await select(`SELECT id FROM ${table}`)).map(({ id }) => id),
    state: async (it = ref) => (await rival.inspect(it)).state,
    /** No connection has gone back to the client's pool in the midst of a transaction. */
    expectSoundPool: () => Promise.all(times(4, () => orm.run(orm.db, probe))),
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
