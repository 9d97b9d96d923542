const { SqliteAdapter, createIdempotencyStore } = require('oncekey');

const adapter = new SqliteAdapter({ path: 'keys.db', seal: false });
module.exports = createIdempotencyStore({ adapter });
