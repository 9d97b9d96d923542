'use strict';

const { performance } = require('node:perf_hooks');
const { timedOut } = require('../base/clock');
const { DEFAULT_PATIENCE_MS } = require('./retry');

/** @import { Driver, Keyed } from './contract' */

/**
 * Deletes only the record that it has read. Over a network, a command can arrive long after its
 * caller gave up, when the key holds a newer answer.
 * @param {Pick<Driver, 'read'>} driver
 * @param {Keyed} call
 * @param {(call: Keyed, mark: string) => Promise<boolean>} remove Deletes the record if `mark` is
 *   its token or receipt. The mark is empty for a record of `tenant-idempotency`, which has neither.
 */
async function forgetWhatIsRead(driver, { key, timeoutMs = DEFAULT_PATIENCE_MS }, remove) {
  const giveUpAt = performance.now() + timeoutMs;
  const held = await driver.read({ key, timeoutMs });
  if (!held || held.state === 'in_flight') return false;
  // The read can be that late too.
  const leftMs = Math.ceil(giveUpAt - performance.now());
  if (leftMs <= 0) throw timedOut();
  const mark = held.state === 'abandoned' ? held.token : held.receipt;
  return remove({ key, timeoutMs: leftMs }, mark ?? '');
}

module.exports = { forgetWhatIsRead };
