'use strict';

const { reasonOf, translate } = require('../base/errors');
const { BLANK_RESERVATION } = require('../base/format');
const { isOutOfReach } = require('../drivers/client-errors');
const { problem } = require('../drivers/contract');

/** @import { CheckProblem } from '../../index' */
/** @import { Backend } from './backend' */
/** @import { Engine } from './engine' */

const PROBE_LEASE_MS = 1000;

const NO_TABLE = /no such table|Requested resource not found/;
const NO_PRIVILEGE = /^(42501|NOPERM|NOAUTH|WRONGPASS|Unauthorized|AccessDeniedException|28\w{3})$/;
/** Within a script, Redis gives an ACL's refusal as a plain ERR. */
const SCRIPT_DENIED = /user executing the script|ACL failure/;

/** @param {unknown} cause */
function problemOf(cause) {
  const error = translate(cause);
  const reason = reasonOf(error);
  let code = 'STORE_REFUSES';
  if (isOutOfReach(error)) code = 'STORE_UNREACHABLE';
  else if (NO_PRIVILEGE.test(reason) || SCRIPT_DENIED.test(error.message))
    code = 'PRIVILEGE_MISSING';
  else if (NO_TABLE.test(error.message)) code = 'TABLE_MISSING';
  return problem('error', code, `${error.message} (${reason})`);
}

/**
 * Reserves and frees a key of its own, which meets whatever would refuse a caller's.
 * @param {Backend} backend
 * @param {string} key
 */
async function tryWriting({ clock, driver, timeoutMs }, key) {
  const call = { key, token: clock.newToken(), timeoutMs };
  const lease = { record: BLANK_RESERVATION, leaseMs: PROBE_LEASE_MS, retainMs: 0 };
  const held = await driver.reserve({ ...call, ...lease });
  if (held.state === 'reserved') await driver.release({ ...call, token: held.token ?? call.token });
}

/**
 * What is wrong with the store's set-up. It never rejects.
 * @param {Engine} engine
 * @returns {Promise<CheckProblem[]>}
 */
async function check({ backend, records }) {
  const { clock, driver, timeoutMs } = backend;
  /** @type {CheckProblem[]} */
  let problems = [];
  try {
    if (driver.check) problems = await backend.inTime(driver.check({ timeoutMs }));
    if (problems.some(({ level }) => level === 'error')) return problems;
    const key = records.rowKeyOf({ scope: '', key: `oncekey-check-${clock.newToken()}` });
    await backend.inTime(tryWriting(backend, key));
    return problems;
  } catch (error) {
    return [problemOf(error), ...problems];
  }
}

module.exports = { check };
