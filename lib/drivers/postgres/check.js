'use strict';

const { problem } = require('../contract');

/** @import { CheckProblem } from '../../../index' */
/** @import { PostgresTable } from './table' */

/** Gives one row, all text. Those of its columns that are about the table are null if it is missing. */
const SQL = `SELECT c.oid::text AS found, c.relpersistence::text AS persistence,
    current_setting('synchronous_commit') AS sync,
    (SELECT string_agg(name, ', ') FROM unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) name
      WHERE NOT has_table_privilege(c.oid, name)) AS denied,
    (SELECT count(*)::text FROM pg_index i JOIN pg_attribute a
      ON a.attrelid = i.indrelid AND a.attnum = i.indkey[0]
      WHERE i.indrelid = c.oid AND i.indisvalid AND a.attname = 'expires_at') AS indexes
  FROM (SELECT to_regclass($1) AS oid) named LEFT JOIN pg_class c ON c.oid = named.oid`;

/**
 * @param {PostgresTable['query']} query
 * @param {string} name
 * @param {number | undefined} timeoutMs
 * @returns {Promise<CheckProblem[]>}
 */
async function checkPostgres(query, name, timeoutMs) {
  const [row] = await query({ text: SQL, values: [name], timeoutMs });
  const create = `Run PostgresAdapter.schemaSql('${name}')`;
  const problems = [];
  if (row.found === null) {
    problems.push(problem('error', 'TABLE_MISSING', `There is no table ${name}. ${create}`));
  } else if (row.denied !== null) {
    const message = `This role lacks ${row.denied} on the table ${name}. Grant that`;
    problems.push(problem('error', 'PRIVILEGE_MISSING', message));
  }
  if (row.sync === 'off') {
    const message = 'synchronous_commit is off, so a crash of Postgres loses the latest keys';
    problems.push(problem('warning', 'SYNCHRONOUS_COMMIT_OFF', message));
  }
  if (row.persistence === 'u') {
    const message = `The table ${name} is UNLOGGED, so a crash of Postgres empties it`;
    problems.push(problem('warning', 'TABLE_UNLOGGED', message));
  }
  if (row.found !== null && row.indexes === '0') {
    const message = `The table ${name} has no index on expires_at, so sweeps read it all. ${create}`;
    problems.push(problem('warning', 'INDEX_MISSING', message));
  }
  return problems;
}

module.exports = { checkPostgres };
