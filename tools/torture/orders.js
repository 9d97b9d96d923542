'use strict';

// A checkout's order. Where the store has transactions it is a row with no unique constraint, so that
// only `saveIn` keeps it single. Elsewhere it is named by its step's key, as a primary key would be.

const { randomUUID } = require('node:crypto');

const ignore = () => {};

function inSql({ kind, name }, pool) {
  const table = `${name}_checkouts`;
  return {
    create: () => pool.query(`CREATE TABLE ${table} (cart text, id text)`),
    async insert({ saveIn }, cart) {
      const [tx, id] = [
        await (kind === 'mysql' ? pool.getConnection() : pool.connect()),
        randomUUID(),
      ];
      tx.on('error', ignore);
      try {
        await tx.query('BEGIN');
        await tx.query(`INSERT INTO ${table} VALUES ('${cart}', '${id}')`);
        await saveIn(tx, id);
        await tx.query(Math.random() < 0.01 ? 'ROLLBACK' : 'COMMIT');
        tx.off('error', ignore);
        tx.release();
      } catch (error) {
        if (kind === 'mysql') tx.destroy();
        else tx.release(true);
        throw error;
      }
    },
    all: () => pool.query(`SELECT * FROM ${table}`).then((result) => result.rows ?? result[0]),
  };
}

function inMongo({ name }, client) {
  const orders = client.db().collection(`${name}_checkouts`);
  async function insertIn(session, saveIn, cart) {
    const id = randomUUID();
    await orders.insertOne({ cart, id }, { session });
    await saveIn(session, id);
    if (Math.random() < 0.01) await session.abortTransaction();
  }
  return {
    create: () => client.db().createCollection(orders.collectionName),
    insert: ({ saveIn }, cart) =>
      client.withSession((it) => it.withTransaction(() => insertIn(it, saveIn, cart))),
    all: () => orders.find().toArray(),
  };
}

const inLedger = (note) => ({
  create: ignore,
  insert: ({ key }, cart) => (note({ order: key, cart }), key),
  all: (entries) =>
    entries.filter((it) => it.order).map(({ order, cart }) => ({ cart, id: order })),
});

/** Gives `create()`, `insert(step's context, cart)` and `all(ledger's entries)`. */
const ordersOn = (place, client, note) =>
  ({ postgres: inSql, mysql: inSql, mongodb: inMongo })[place.kind]?.(place, client) ??
  inLedger(note);

module.exports = { ordersOn };
