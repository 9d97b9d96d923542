'use strict';

// The tables of the money mode, as examples/prisma/schema.prisma describes them.

const ACCOUNTS = 5000;

const createBank = (pool, schema) =>
  pool.query(`CREATE SCHEMA ${schema};
    CREATE TABLE ${schema}.accounts (id int PRIMARY KEY, balance int);
    CREATE TABLE ${schema}.transfers (id serial, from_id int, to_id int, amount int, memo text);
    INSERT INTO ${schema}.accounts SELECT generate_series(0, ${ACCOUNTS - 1}), 0`);

async function transfersOf(pool, schema) {
  const { rows } = await pool.query(`SELECT memo FROM ${schema}.transfers`);
  return rows.map(({ memo }) => memo.split(' ')).map(([key, run]) => ({ key, run }));
}

/** The accounts whose balance is not the sum of their transfers. */
async function wrongBalancesOf(pool, schema) {
  const { rows } = await pool.query(`SELECT id, sum(amount) AS excess FROM (
      SELECT id, balance AS amount FROM ${schema}.accounts
      UNION ALL SELECT from_id, amount FROM ${schema}.transfers
      UNION ALL SELECT to_id, -amount FROM ${schema}.transfers
    ) entries GROUP BY id HAVING sum(amount) <> 0`);
  return rows;
}

module.exports = { ACCOUNTS, createBank, transfersOf, wrongBalancesOf };
