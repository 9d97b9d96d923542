'use strict';

const { randomUUID } = require('node:crypto');
const Database = require('better-sqlite3');

/** The adapter that one would write by hand: one commit per write, as durable as oncekey's. */
function plainSqliteAdapter(file) {
  const db = new Database(file);
  db.exec(`PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
    CREATE TABLE keys (k TEXT PRIMARY KEY, token TEXT, result TEXT, expires_at INTEGER)`);
  const select = db.prepare('SELECT result FROM keys WHERE k = ? AND expires_at > ?');
  const insert = db.prepare(`INSERT INTO keys VALUES (?, ?, NULL, ?) ON CONFLICT DO UPDATE
    SET token = excluded.token, result = NULL, expires_at = excluded.expires_at WHERE expires_at <= ?`);
  const update = db.prepare(
    'UPDATE keys SET token = NULL, result = ?, expires_at = ? WHERE k = ? AND token = ?',
  );
  const remove = db.prepare('DELETE FROM keys WHERE k = ? AND token = ?');
  return {
    async reserve(key, expiresAt) {
      const result = select.get(key, Date.now())?.result;
      if (result) return { outcome: 'completed', ...JSON.parse(result) };
      const token = randomUUID();
      const { changes } = insert.run(key, token, Number(expiresAt), Date.now());
      return changes ? { outcome: 'reserved', token } : { outcome: 'in_flight' };
    },
    complete: async (key, token, value, metadata, expiresAt) =>
      update.run(JSON.stringify({ value, metadata }), Number(expiresAt), key, token).changes > 0,
    release: async (key, token) => remove.run(key, token).changes > 0,
  };
}

module.exports = { plainSqliteAdapter };
