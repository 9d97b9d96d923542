'use strict';

const native = require('../base/native');
const { reasonOf } = require('../base/errors');
const { asUnreadable } = require('../drivers/contract');
const { describe, isHash, mayBeOfScope, targetOfId } = require('./entries');
const { wakeDuplicates } = require('./waiting');

/** @import { Entry, ForgetScopeResult, Inspection } from '../../index' */
/** @import { Driver, Row } from '../drivers/contract' */
/** @import { Target } from './entries' */
/** @import { Answer, Records } from './records' */

/** How often a call starts over when its record changes between the read and the write. */
const ATTEMPTS = 4;

/** Finding, repairing and erasing records, beside live traffic. */
class Operations {
  #records;
  #ttlMs;

  /**
   * @param {Records} records
   * @param {number} ttlMs
   */
  constructor(records, ttlMs) {
    this.#records = records;
    this.#ttlMs = ttlMs;
  }

  /**
   * @param {Target} target
   * @param {boolean} showsLease Whether a reservation that does not decode keeps its own state.
   * @returns {Promise<Inspection>}
   */
  async inspect(target, showsLease) {
    const held = await this.#records.readRow(target.id).catch(asUnreadable);
    if (!held) return { state: 'absent' };
    const { entry } = describe(this.#records, target, held);
    return showsLease && held.state !== 'completed' ? { ...entry, state: held.state } : entry;
  }

  /** @param {string} id */
  async forget(id) {
    const { driver, timeoutMs } = this.#records;
    return Boolean(
      await this.#records.clock.withDeadline(driver.forget({ key: id, timeoutMs }), timeoutMs),
    );
  }

  /**
   * The write names the record that it replaces, so it loses to a retry or a late owner that gets
   * there first, and fences both if it wins.
   * @param {Target} target
   * @param {(entry: Entry) => Answer} answerFor
   */
  async resolve(target, answerFor) {
    const records = this.#records;
    const { driver, format, timeoutMs } = records;
    const { id: key, names } = target;
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const held = await records.readRow(key);
      if (!held || held.state === 'in_flight') return false;
      const { entry } = describe(records, target, held);
      if (entry.state === 'in_flight') return false;
      const { body, head, status } = answerFor(entry);
      const scope = names && records.hiddenNamesOf(names, key)?.scope;
      const record = records.open(names, key, (bound) =>
        native.encodeResolved(format, key, bound, held.record, body, head, status, scope),
      );
      if (record === null) return false;
      // A route may keep its keys for longer than the store does.
      const ttlMs = Math.max(target.ttlMs ?? this.#ttlMs, held.remainingMs ?? 0);
      const call = {
        key,
        from: held.record,
        record,
        ttlMs,
        receipt: this.#records.clock.newToken(),
        timeoutMs,
      };
      const resolving = /** @type {Required<Driver>} */ (driver).resolve(call);
      if (!(await this.#records.clock.withDeadline(resolving, timeoutMs))) continue;
      if (names) wakeDuplicates(names);
      return true;
    }
    return false;
  }

  /**
   * The rows that are of `scope` or may be, a page at a time.
   * @param {string | undefined} scope
   * @returns {AsyncGenerator<Array<{ row: Row, entry: Entry, isSure: boolean }>>}
   */
  async *#pagesOf(scope) {
    const records = this.#records;
    const isWanted = scope === undefined ? undefined : mayBeOfScope(scope);
    const wantedHash = scope === undefined ? undefined : native.scopeHash(scope);
    for await (const rows of records.pages(isWanted)) {
      yield rows.flatMap((row) => {
        const { entry, scopeHash } = describe(records, targetOfId(records, row.key), row);
        const isSure = scope === undefined || entry.scope === scope || scopeHash === wantedHash;
        const mayBe = scopeHash === undefined && isHash(row.key);
        return isSure || mayBe ? { row, entry, isSure } : [];
      });
    }
  }

  /** @param {{ state?: Entry['state'], scope?: string }} filter */
  async *list({ state, scope }) {
    for await (const page of this.#pagesOf(scope)) {
      for (const { entry, isSure } of page) {
        if (isSure && (state === undefined || entry.state === state)) yield entry;
      }
    }
  }

  /**
   * @param {string} scope
   * @returns {Promise<ForgetScopeResult>}
   */
  async forgetScope(scope) {
    let [forgotten, unknown] = [0, 0];
    /** By key, since a listing may repeat one. */
    const inFlight = new Set();
    for await (const page of this.#pagesOf(scope)) {
      const ours = page.filter(({ isSure }) => isSure);
      unknown += page.length - ours.length;
      const erase = async (/** @type {{ row: Row }} */ { row }) => {
        const outcome = row.state === 'in_flight' ? row.state : await this.#erase(row.key);
        if (outcome === 'in_flight') return void inFlight.add(row.key);
        inFlight.delete(row.key);
        if (outcome === 'forgotten') forgotten++;
      };
      await Promise.all(ours.map(erase));
    }
    // No listing shows a record that has expired, and it holds the tenant's data until it is swept.
    await this.#records.cleanup();
    return { forgotten, inFlight: inFlight.size, unknown };
  }

  /** @param {string} id */
  async #erase(id) {
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const wasForgotten = await this.forget(id).catch((error) =>
        reasonOf(error) === 'ROW_LOCKED' ? undefined : Promise.reject(error),
      );
      if (wasForgotten) return 'forgotten';
      if (wasForgotten === undefined) break;
      const held = await this.#records.readRow(id).catch(asUnreadable);
      if (!held) return 'absent';
      if (held.state === 'in_flight') break;
    }
    return 'in_flight';
  }
}

module.exports = { Operations };
