'use strict';

const { isOutOfReach } = require('../client-errors');
const { problem } = require('../contract');

/** @import { CheckProblem } from '../../../index' */
/** @import { Client } from './client' */

/** @param {string} why */
const notChecked = (why) =>
  problem(
    'warning',
    'REDIS_NOT_CHECKED',
    `${why}. See for yourself that each server has maxmemory-policy noeviction and appendonly yes`,
  );

/**
 * From INFO, since managed services refuse CONFIG.
 * @param {Client} client
 * @returns {Promise<CheckProblem[]>}
 */
async function checkRedis(client) {
  let infos;
  try {
    infos = await Promise.all((await client.primaries()).map((node) => node.info()));
  } catch (error) {
    // In a Cluster, this may be the first call to meet a primary that is down.
    if (isOutOfReach(error)) throw error;
    return [notChecked('This client or its ACL does not allow INFO')];
  }
  const valuesOf = (/** @type {string} */ name) =>
    infos.flatMap((info) => new RegExp(`^${name}:(\\S+)`, 'm').exec(String(info))?.[1] ?? []);
  const problems = [];
  const policy = valuesOf('maxmemory_policy').find((it) => it !== 'noeviction');
  if (policy) {
    const message =
      `maxmemory-policy is ${policy}, so a full Redis evicts keys, and their retries run again. ` +
      'Set it to noeviction';
    problems.push(problem('warning', 'REDIS_EVICTS', message));
  }
  if (valuesOf('aof_enabled').includes('0')) {
    const message =
      'appendonly is off, so a restart of Redis loses every key since its last snapshot, and ' +
      'their retries run again. Set it to yes';
    problems.push(problem('warning', 'REDIS_NOT_PERSISTENT', message));
  }
  const isTold = (/** @type {string} */ name) => valuesOf(name).length === infos.length;
  const untold = ['maxmemory_policy', 'aof_enabled'].filter((name) => !isTold(name));
  if (untold.length > 0) problems.push(notChecked(`INFO does not give ${untold.join(' or ')}`));
  return problems;
}

module.exports = { checkRedis, notChecked };
