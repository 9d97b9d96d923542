'use strict';

const { reasonOf } = require('../base/errors');

/** @import { Answer, Records, Reservation } from './records' */

const PAUSE_MS = 50;

/**
 * Puts `answer` in place of a record that its own run saved. That record already stops a second
 * run, so this tries only for as long as a caller waits, and it never rejects.
 * @param {Records} records
 * @param {Reservation} reservation
 * @param {string | Promise<string | undefined>} saved Undefined if the run had lost its key.
 * @param {Answer} answer
 */
async function replaceRecord(records, reservation, saved, answer) {
  const { clock, driver, timeoutMs } = records;
  const { request } = reservation;
  const giveUpAt = clock.now() + timeoutMs;
  const { key, record, ttlMs, receipt } = records.prepareSave(reservation, answer);
  for (;;) {
    const leftMs = Math.max(1, giveUpAt - clock.now());
    const replacing = Promise.resolve(saved).then(
      async (from) => from && driver.resolve?.({ key, from, record, ttlMs, receipt, timeoutMs }),
    );
    try {
      return void (await clock.withDeadline(replacing, leftMs));
    } catch (error) {
      if (clock.now() + PAUSE_MS >= giveUpAt || driver.isValueRefused?.(error)) {
        return request.events.alert('idempotency.save_failed', request, reasonOf(error));
      }
    }
    await clock.sleep(PAUSE_MS);
  }
}

module.exports = { replaceRecord };
