'use strict';

// One transaction of the user's, with and without `saveIn`.

const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../../__test__/support/backends');
const { openOrm } = require('../../__test__/support/orms');

const POOL_SIZE = 10;
const ACCOUNTS = 10_000;

/** The statements of each workload, for a key and a number that no other call has at the time. */
const WORKLOADS = {
  insert: (name, key) => [`INSERT INTO ${name}_transfers VALUES ('${key}', 42)`],
  transfer: (name, key, at) => [
    `UPDATE ${name}_accounts SET balance = balance - 42 WHERE id = ${(at * 2) % ACCOUNTS}`,
    `UPDATE ${name}_accounts SET balance = balance + 42 WHERE id = ${(at * 2 + 1) % ACCOUNTS}`,
    ...WORKLOADS.insert(name, key),
  ],
};

/** Gives `execute(key, handler)`, which runs the transaction. */
async function transfers(place, { client, workload, isGuarded }) {
  const { name, port } = place;
  const orm = await openOrm(client, { port }, POOL_SIZE);
  const { adapter, client: pool } = await openPlace(place);
  await pool.query(`CREATE TABLE ${name}_transfers (id text PRIMARY KEY, amount int);
    CREATE TABLE ${name}_accounts (id int PRIMARY KEY, balance int);
    INSERT INTO ${name}_accounts SELECT generate_series(0, ${ACCOUNTS}), 0`);
  const store = createIdempotencyStore({ adapter });

  let calls = 0;
  const run = (key, finish) =>
    orm.transaction(async (tx) => {
      for (const text of WORKLOADS[workload](name, key, calls++)) await orm.run(tx, text);
      return finish(tx);
    });
  return isGuarded
    ? (key, handler) =>
        store.execute({ key }, ({ saveIn }) => run(key, (tx) => saveIn(tx, handler())))
    : async (key, handler) => ({ value: await run(key, handler), cached: false });
}

module.exports = { transfers };
