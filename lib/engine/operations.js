'use strict';

const native = require('../base/native');
const { reasonOf } = require('../base/errors');
const { asUnreadable } = require('../drivers/contract');
const { isInterrupted, partingToken } = require('./journal');
const { sweep } = require('./sweeper');
const { wakeDuplicates } = require('./waiting');

/** @import { Entry, ForgetScopeResult, Inspection } from '../../index' */
/** @import { Held, Row } from '../drivers/contract' */
/** @import { Engine, Request } from './engine' */
/** @import { Answer } from './records' */
/** @import { Run } from './run' */

/**
 * A row, with the request that names it, unless it was named by its id.
 * @typedef {{ id: string, request?: Request }} Target
 */

/** How often a call starts over when its record changes between the read and the write. */
const ATTEMPTS = 4;

/** Finding, repairing and erasing records, beside live traffic. */
class Operations {
  #engine;

  /** @param {Engine} engine */
  constructor(engine) {
    this.#engine = engine;
  }

  /**
   * Gives a record's entry, and whether it is of `scope`, which is null if that cannot be told.
   * @param {Target} target
   * @param {Held} held
   * @param {string} [scope]
   * @returns {[Entry, boolean | null]}
   */
  #describe({ id, request }, held, scope) {
    const { record, remainingMs = -1 } = held;
    const [{ format }, now] = [this.#engine.records, this.#engine.clock.date()];
    const described = native.describe(format, id, request, record, now, scope);
    const [{ sentStatus, ...facts }, isOfScope] = JSON.parse(described);
    const state = isInterrupted(held) ? 'interrupted' : held.state;
    if (state === 'interrupted' && sentStatus) facts.status = sentStatus;
    const expiry = remainingMs >= 0 && { expiresAt: new Date(now + remainingMs) };
    for (const it of [facts, ...(facts.steps ?? [])])
      if (it.startedAt) it.startedAt = new Date(it.startedAt);
    return [{ id, state, ...expiry, ...facts }, isOfScope];
  }

  /**
   * @param {Target} target
   * @returns {Promise<Inspection>}
   */
  async inspect(target) {
    const held = await this.#engine.reserver.read(target.id).catch(asUnreadable);
    return held ? this.#describe(target, held)[0] : { state: 'absent' };
  }

  /** @param {string} id */
  async forget(id) {
    const { backend } = this.#engine;
    const { driver, timeoutMs } = backend;
    return Boolean(await backend.inTime(driver.forget({ key: id, timeoutMs })));
  }

  /**
   * The write names the record that it replaces, so it loses to a retry or a late owner that gets
   * there first, and fences both if it wins.
   * @param {Target} target
   * @param {(entry: Entry) => Answer} answerFor
   */
  async resolve(target, answerFor) {
    const { backend, records, reserver } = this.#engine;
    const { clock, driver, timeoutMs } = backend;
    const { id: key, request } = target;
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const held = await reserver.read(key);
      if (!held || held.state === 'in_flight') return false;
      const [entry] = this.#describe(target, held);
      if (entry.state === 'in_flight') return false;
      const [{ body, head, status }, from] = [answerFor(entry), held.record];
      const record = native.encodeResolved(records.format, key, request, from, body, head, status);
      if (record === null || !driver.resolve) return false;
      const ttlMs = this.#ttlOf(target, held);
      const call = { key, from, record, ttlMs, receipt: clock.newToken(), timeoutMs };
      if (!(await backend.inTime(driver.resolve(call)))) continue;
      const { scope, key: own, name } = request ?? entry;
      if (scope !== undefined && own !== undefined) wakeDuplicates({ scope, key: own, name });
      return true;
    }
    return false;
  }

  /** @type {(target: Target, held: Held) => number} A route may keep its keys for longer than the store does. */
  #ttlOf({ request }, { remainingMs = 0 }) {
    return Math.ceil(Math.max((request ?? this.#engine).ttlMs, remainingMs));
  }

  /**
   * The key keeps its state, under a new token.
   * @param {Target} target
   * @param {string} name
   * @param {string} result
   */
  async resolveStep(target, name, result) {
    const { backend, records, reserver } = this.#engine;
    const { clock, driver, timeoutMs } = backend;
    const { id: key, request } = target;
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const held = await reserver.read(key);
      if (held?.state !== 'abandoned') return false;
      const journal = records.journalIn(request, key, held.record);
      if (!journal.resolve(name, result)) return false;
      const record = journal.encode(
        records.format,
        key,
        this.#describe(target, held)[0].status ?? 0,
      );
      const nextToken = partingToken(clock.newToken(), isInterrupted(held));
      const lease = { leaseMs: 0, retainMs: this.#ttlOf(target, held), ifAbandoned: true };
      const saving = driver.saveSteps?.({
        key,
        token: held.token,
        nextToken,
        record,
        timeoutMs,
        ...lease,
      });
      if (saving && (await backend.inTime(saving))) return true;
    }
    return false;
  }

  /**
   * Takes over a key that nobody is at work on, whatever request it belongs to.
   * @param {Target} target
   * @returns {Promise<{ run: Run, entry: Entry } | undefined>}
   */
  async beginResuming(target) {
    const [engine, rowKey] = [this.#engine, target.id];
    for (let attempt = 0; attempt < ATTEMPTS; attempt++) {
      const held = await engine.reserver.read(rowKey);
      if (held?.state !== 'abandoned') return undefined;
      const [entry] = this.#describe(target, held);
      const { scope = '', key, name } = target.request ?? entry;
      const run = await engine.begin({
        ...(key === undefined ? { scope, key: rowKey, keyHash: rowKey } : { scope, key }),
        name,
        fingerprint: undefined,
        wantsResponse: false,
        ttlMs: this.#ttlOf(target, held),
        waitMs: 0,
        events: engine.events,
        route: undefined,
        metadata: entry.metadata,
        trace: engine.startTrace(),
        resuming: { rowKey, held, isInterrupted: isInterrupted(held), status: entry.status ?? 0 },
      });
      if (run.verdict === 'run') return { run, entry };
    }
    return undefined;
  }

  /**
   * The rows that are of `scope` or may be, a page at a time.
   * @param {string | undefined} scope
   * @returns {AsyncGenerator<Array<{ row: Row, entry: Entry, isSure: boolean }>>}
   */
  async *#pagesOf(scope, onlyReservations = false) {
    const isWanted = (/** @type {string} */ id) =>
      scope === undefined || native.mayBeOfScope(id, scope);
    for await (const rows of this.#engine.backend.pages(isWanted, onlyReservations)) {
      yield rows.flatMap((row) => {
        const [entry, isOfScope] = this.#describe({ id: row.key }, row, scope);
        return isOfScope === false ? [] : { row, entry, isSure: isOfScope === true };
      });
    }
  }

  /** @param {{ states?: Array<Entry['state']>, scope?: string }} filter */
  async *list({ states, scope }) {
    const onlyReservations = states?.every((it) => it === 'abandoned' || it === 'interrupted');
    for await (const page of this.#pagesOf(scope, onlyReservations)) {
      for (const { entry, isSure } of page) {
        if (isSure && (states?.includes(entry.state) ?? true)) yield entry;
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
    await sweep(this.#engine.backend);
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
      const held = await this.#engine.reserver.read(id).catch(asUnreadable);
      if (!held) return 'absent';
      if (held.state === 'in_flight') break;
    }
    return 'in_flight';
  }
}

module.exports = { Operations };
