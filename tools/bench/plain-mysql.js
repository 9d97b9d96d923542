'use strict';

const { randomUUID } = require('node:crypto');

/** The adapter that one would write by hand: one statement for each step. */
async function plainMysqlAdapter(pool, table) {
  await pool.query(`DROP TABLE ${table}`);
  await pool.query(`CREATE TABLE ${table} (k VARBINARY(2600) PRIMARY KEY, token VARBINARY(64),
    result LONGTEXT, expires_at BIGINT, INDEX (expires_at))`);
  const changes = async (sql, values) => (await pool.query(sql, values))[0].affectedRows > 0;
  return {
    async reserve(key, expiresAt) {
      const token = randomUUID();
      const values = [key, token, Number(expiresAt)];
      if (await changes(`INSERT IGNORE INTO ${table} VALUES (?, ?, NULL, ?)`, values)) {
        return { outcome: 'reserved', token };
      }
      const [[row]] = await pool.query(`SELECT result FROM ${table} WHERE k = ?`, [key]);
      return row?.result
        ? { outcome: 'completed', ...JSON.parse(row.result) }
        : { outcome: 'in_flight' };
    },
    complete: (key, token, value, metadata, expiresAt) =>
      changes(
        `UPDATE ${table} SET token = NULL, result = ?, expires_at = ? WHERE k = ? AND token = ?`,
        [JSON.stringify({ value, metadata }), Number(expiresAt), key, token],
      ),
    release: (key, token) =>
      changes(`DELETE FROM ${table} WHERE k = ? AND token = ?`, [key, token]),
  };
}

module.exports = { plainMysqlAdapter };
