'use strict';

// The ways to reach MongoDB, behind one shape: `db` for the adapter, `startSession()`,
// `transaction(work)`, `insert(session, id)` into `collection`, and `close()`.

const { JEST_OPTIONS, mongoClient, mongoUrl } = require('./mongo');

function onDriver(port, collection) {
  const client = mongoClient(port);
  return {
    db: client.db(),
    startSession: () => client.startSession(),
    transaction: (work) => client.withSession((session) => session.withTransaction(work)),
    insert: (session, id) => client.db().collection(collection).insertOne({ id }, { session }),
    close: () => client.close(),
  };
}

const MONGO_CLIENTS = {
  mongodb: onDriver,

  mongoose(port, collection) {
    const db = require('mongoose').createConnection(mongoUrl(port), JEST_OPTIONS);
    const schema = new db.base.Schema({ id: String }, { collection, autoCreate: false });
    const Model = db.model('Transfer', schema);
    return {
      db,
      startSession: () => db.startSession(),
      transaction: (work) => db.transaction(work),
      insert: (session, id) => Model.create([{ id }], { session }),
      close: () => db.close(),
    };
  },

  'a session of another client'(port, collection) {
    const [own, other] = [onDriver(port, collection), onDriver(port, collection)];
    return { ...other, db: own.db, close: () => Promise.all([own.close(), other.close()]) };
  },
};

module.exports = { MONGO_CLIENTS };
