'use strict';

const { randomUUID } = require('node:crypto');

const DUPLICATE_KEY = 11000;

/** The adapter that one would write by hand, with oncekey's write concern and index. */
async function plainMongoAdapter(db, name) {
  const keys = db.collection(name, { writeConcern: { w: 'majority' } });
  await keys.createIndex({ expiresAt: 1 }, { expireAfterSeconds: 0 });
  return {
    async reserve(_id, expiresAt) {
      const token = randomUUID();
      try {
        await keys.insertOne({ _id, token, expiresAt });
        return { outcome: 'reserved', token };
      } catch (error) {
        if (error.code !== DUPLICATE_KEY) throw error;
        const result = (await keys.findOne({ _id }))?.result;
        return result ? { outcome: 'completed', ...JSON.parse(result) } : { outcome: 'in_flight' };
      }
    },
    async complete(_id, token, value, metadata, expiresAt) {
      const $set = { token: null, result: JSON.stringify({ value, metadata }), expiresAt };
      return (await keys.updateOne({ _id, token }, { $set })).matchedCount > 0;
    },
    release: async (_id, token) => (await keys.deleteOne({ _id, token })).deletedCount > 0,
  };
}

module.exports = { plainMongoAdapter };
