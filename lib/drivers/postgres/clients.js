'use strict';

// How to run one statement in the transaction object of each Postgres client and ORM. They are
// known by their methods, so none of them is imported. What all of them take is a `SELECT`, with
// each parameter once and in order, and text in and out.

/** @typedef {(text: string, values: string[]) => Promise<string[][]>} Query */

/**
 * @typedef {object} Client
 * @property {(tx: any) => unknown} matches
 * @property {(tx: any, text: string, values: string[]) => any} send Gives rows, or `{ rows }`.
 */

const has = (/** @type {string} */ method) => (/** @type {any} */ tx) =>
  typeof tx[method] === 'function';

const SEQUELIZE_SELECT = { type: 'SELECT', useMaster: true };

/** @type {Record<string, Client>} Tried in order, since several of them have `query` too. */
const CLIENTS = {
  prisma: {
    matches: has('$queryRawUnsafe'),
    send: (tx, text, values) => tx.$queryRawUnsafe(text, ...values),
  },
  sequelize: {
    matches: (tx) => has('afterCommit')(tx) && tx.sequelize,
    send: (transaction, text, bind) =>
      transaction.sequelize.query(text, { ...SEQUELIZE_SELECT, bind, transaction }),
  },
  // With CLS, the instance itself sends a query to the current transaction.
  sequelizeInstance: {
    matches: has('getQueryInterface'),
    send: (sequelize, text, bind) => sequelize.query(text, { ...SEQUELIZE_SELECT, bind }),
  },
  kysely: {
    matches: has('executeQuery'),
    send: (tx, sql, parameters) =>
      tx.executeQuery({
        sql,
        parameters,
        query: { kind: 'RawNode', sqlFragments: [sql], parameters: [] },
        queryId: { queryId: 'oncekey' },
      }),
  },
  knex: {
    matches: (tx) => has('raw')(tx) && tx.client,
    send: (tx, text, values) => tx.raw(text.replace(/\$\d/g, '?'), values),
  },
  postgresJs: {
    matches: has('unsafe'),
    send: (sql, text, values) => sql.unsafe(text, values),
  },
  drizzle: {
    matches: (tx) => has('execute')(tx) && tx.dialect,
    send: (tx, sql, params) => tx.execute({ getSQL: () => ({ toQuery: () => ({ sql, params }) }) }),
  },
  pgOrTypeOrm: {
    matches: has('query'),
    send: (tx, text, values) => tx.query(text, values),
  },
};

/** What the clients say of a transaction that may have committed. */
const ALREADY_ENDED =
  /already (complete|committed|released)|on a committed transaction|commit has been called|has ended$/i;

/**
 * Rows come as lists, since a client may be set to rename columns.
 * @param {unknown} tx
 * @returns {Query | undefined} Undefined if `tx` is of no known client.
 */
function queryIn(tx) {
  const client = Object.values(CLIENTS).find(({ matches }) => matches(Object(tx)));
  if (!client) return undefined;
  return async (text, values) => {
    const result = await client.send(tx, text, values);
    return Array.from(result.rows ?? result, (row) => Object.values(row));
  };
}

/**
 * TypeORM says the same of a connection that broke, whose transaction it still counts as active.
 * @param {any} tx
 * @param {any} error
 */
const isAlreadyEnded = (tx, error) =>
  ALREADY_ENDED.test(error?.message) &&
  !error.cause?.code &&
  !(tx?.queryRunner ?? tx)?.isTransactionActive;

/**
 * The savepoints that a client cannot do without. If TypeORM fails to roll back to one, it never
 * ends the transaction, and gives the connection back to its pool like that.
 * @param {any} tx
 */
function savepointsOf(tx) {
  const depth = (tx.queryRunner ?? tx).transactionDepth ?? 1;
  return Array.from({ length: depth - 1 }, (_, at) => `typeorm_${at + 1}`);
}

module.exports = { isAlreadyEnded, queryIn, savepointsOf };
