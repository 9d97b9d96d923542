'use strict';

const { problem } = require('../contract');
const { isDenied, isReadOnly, isTableMissing } = require('./errors');

/** @import { CheckProblem } from '../../../index' */
/** @typedef {(sql: string) => Promise<string[][]>} Query */

/**
 * For each privilege, a statement that needs it and changes nothing.
 * @param {string} table
 */
const trialsOn = (table) => ({
  SELECT: `SELECT k FROM ${table} LIMIT 0`,
  INSERT: `INSERT INTO ${table} (k, token, record, expires_at) SELECT 0, 0, 0, 0 FROM DUAL WHERE 0`,
  UPDATE: `UPDATE ${table} SET recovered = 0 LIMIT 0`,
  DELETE: `DELETE FROM ${table} LIMIT 0`,
});

/**
 * @param {Query} query
 * @param {string} name
 * @param {string} table The same, quoted.
 * @returns {Promise<CheckProblem | undefined>}
 */
async function accessProblem(query, name, table) {
  const denied = [];
  for (const [privilege, sql] of Object.entries(trialsOn(table))) {
    try {
      await query(sql);
    } catch (error) {
      if (isTableMissing(error)) {
        return problem(
          'error',
          'TABLE_MISSING',
          `There is no table ${name}. Run MysqlAdapter.schemaSql('${name}')`,
        );
      }
      // The trial reservation reports this.
      if (isReadOnly(error)) return undefined;
      if (!isDenied(error)) throw error;
      denied.push(privilege);
    }
  }
  if (denied.length === 0) return undefined;
  return problem(
    'error',
    'PRIVILEGE_MISSING',
    `This user lacks ${denied.join(', ')} on the table ${name}. Grant that`,
  );
}

/**
 * @param {Query} query
 * @param {string} name A checked identifier.
 * @param {string} table The same, quoted.
 * @returns {Promise<CheckProblem[]>}
 */
async function checkMysql(query, name, table) {
  const [own, database] = name.split('.').reverse();
  const isOurs = `TABLE_SCHEMA = ${database ? `'${database}'` : 'DATABASE()'} AND TABLE_NAME = '${own}'`;
  const [[flush, engine, indexes]] = await query(`SELECT @@innodb_flush_log_at_trx_commit,
    (SELECT MAX(ENGINE) FROM information_schema.TABLES WHERE ${isOurs}),
    (SELECT COUNT(*) FROM information_schema.STATISTICS
      WHERE ${isOurs} AND COLUMN_NAME = 'expires_at' AND SEQ_IN_INDEX = 1) LIMIT 1`);
  const access = await accessProblem(query, name, table);
  const problems = access ? [access] : [];
  if (engine !== null && engine !== 'InnoDB') {
    const message = `The table ${name} uses ${engine}, which has no transactions. Convert it to InnoDB`;
    problems.push(problem('error', 'TABLE_NOT_INNODB', message));
  }
  if (flush === '0' || flush === '2') {
    const message = `innodb_flush_log_at_trx_commit is ${flush}, so a crash can lose the latest keys`;
    problems.push(problem('warning', 'SYNCHRONOUS_COMMIT_OFF', message));
  }
  if (engine !== null && indexes === '0') {
    const message = `The table ${name} has no index on expires_at, so sweeps read it all. Add one`;
    problems.push(problem('warning', 'INDEX_MISSING', message));
  }
  return problems;
}

module.exports = { checkMysql };
