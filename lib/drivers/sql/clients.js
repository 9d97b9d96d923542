'use strict';

// How to run one statement in the transaction object of each client and ORM. They are known by their
// methods, so none of them is imported. What all of them take on Postgres is a `SELECT`, with each
// parameter once and in order, and text in and out. On MySQL no parameter is used.

const { misuse } = require('../../base/errors');

/**
 * @typedef {object} Client
 * @property {(tx: any) => unknown} matches
 * @property {(tx: any, text: string, values: string[]) => any} send
 */

const has = (/** @type {string} */ method) => (/** @type {any} */ tx) =>
  typeof tx[method] === 'function';

/** @type {(text: string, bind: string[]) => object} */
const sequelizeOptions = (text, bind) => ({
  type: /^(SELECT|WITH)/.test(text) ? 'SELECT' : 'RAW',
  useMaster: true,
  bind,
});

/**
 * It takes a template, and must be told each column of the result. Its own `db` runs nothing.
 * @type {Client['send']}
 */
function sendToPrisma8(tx, text, values) {
  const runner = tx.runtime?.() ?? tx;
  const parts = text.split(/\$\d/);
  const statement = tx.raw.sql(Object.assign(parts, { raw: parts }), ...values);
  const columns = [...text.matchAll(/ AS (\w+)/g)].map(([, name]) => [name, 'pg/text@1']);
  if (columns.length === 0) return runner.execute(statement.affectedCount().build()).then(() => []);
  return runner.query(statement.returnsRow(Object.fromEntries(columns)).build());
}

/** @type {Record<string, Client>} Tried in order, since several of them have `query` too. */
const CLIENTS = {
  prisma: {
    matches: has('$queryRawUnsafe'),
    send: (tx, text, values) => tx.$queryRawUnsafe(text, ...values),
  },
  prisma8: {
    matches: (tx) => typeof tx.raw?.sql === 'function',
    send: sendToPrisma8,
  },
  sequelize: {
    matches: (tx) => has('afterCommit')(tx) && tx.sequelize,
    send: (transaction, text, bind) =>
      transaction.sequelize.query(text, { ...sequelizeOptions(text, bind), transaction }),
  },
  // With CLS, the instance itself sends a query to the current transaction.
  sequelizeInstance: {
    matches: has('getQueryInterface'),
    send: (sequelize, text, bind) => sequelize.query(text, sequelizeOptions(text, bind)),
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
    matches: (tx) => has('execute')(tx) && tx.constructor?.[Symbol.for('drizzle:entityKind')],
    send: (tx, sql, params) => tx.execute({ getSQL: () => ({ toQuery: () => ({ sql, params }) }) }),
  },
  mysql2WithCallbacks: {
    matches: has('promise'),
    send: (connection, text) => connection.promise().query(text),
  },
  pgOrMysql2OrTypeOrm: {
    matches: has('query'),
    send: (tx, text, values) => tx.query(text, values),
  },
};

/** What the clients say of a transaction that may have committed. */
const ALREADY_ENDED =
  /already (complete|committed|released)|on a committed transaction|commit has been called|has ended(\.|$)/i;

const typeOrmRunnerOf = (/** @type {any} */ tx) =>
  [tx?.queryRunner, tx].find((it) => it?.isTransactionActive !== undefined);

/**
 * @param {unknown} tx
 * @param {string} drivers The names of the database's own clients, for a message.
 * @returns {(text: string, values: string[]) => Promise<any>} Gives the client's own kind of result.
 */
function senderOf(tx, drivers) {
  const runner = typeOrmRunnerOf(tx);
  if (runner && typeof runner.transactionDepth !== 'number') {
    throw misuse(
      'saveIn() cannot see the savepoints of this version of TypeORM. It needs 0.3 or 1',
    );
  }
  const client = Object.values(CLIENTS).find(({ matches }) => matches(tx ?? {}));
  if (client) return async (text, values) => client.send(tx, text, values);
  throw misuse(
    `saveIn(tx, value) needs the transaction of ${drivers}, Kysely, Drizzle, Knex, Prisma, ` +
      'TypeORM or Sequelize. For another client, pass { query: (text, values) => ... }',
  );
}

/**
 * TypeORM says the same of a connection that broke, whose transaction it still counts as active.
 * @param {any} tx
 * @param {any} error
 */
const isAlreadyEnded = (tx, error) =>
  [error, error?.cause].some((it) => ALREADY_ENDED.test(it?.message) && !it.cause?.code) &&
  !typeOrmRunnerOf(tx)?.isTransactionActive;

/**
 * The savepoints that a client cannot do without. If TypeORM fails to roll back to one, it never
 * ends the transaction, and gives the connection back to its pool like that.
 * @param {any} tx
 */
function savepointsOf(tx) {
  const depth = typeOrmRunnerOf(tx)?.transactionDepth ?? 1;
  return Array.from({ length: depth - 1 }, (_, at) => `typeorm_${at + 1}`);
}

module.exports = { isAlreadyEnded, savepointsOf, senderOf };
