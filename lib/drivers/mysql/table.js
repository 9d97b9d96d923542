'use strict';

// MySQL has no RETURNING. A batch that changed as many rows as it has calls changed them all. After
// any other count, the rows are read to see which.

const { performance } = require('node:perf_hooks');
const { SendAlone } = require('../batcher');
const { heldReservation, noEffect } = require('../contract');
const { rowLocked } = require('../sql/locks');
const {
  argsOf,
  batched,
  byKey,
  firstOfEachKey,
  keysOf,
  qualified,
  timeoutOf,
} = require('../sql/table');
const { checkMysql } = require('./check');
const errors = require('./errors');
const { Session } = require('./session');
const { statements } = require('./sql');

/** @import { Call, Transport } from '../batcher' */
/** @import { Op, Timed } from '../contract' */
/** @import { Stored, Table } from '../sql/table' */
/** @import { OwnPool } from '../sql/pool' */

const LARGEST_BLOB = 2 ** 32;

/** @param {string[]} cells */
const rowOf = ([key, token, retain, recovered, remaining, record, bytes]) => ({
  key,
  token,
  state: retain === null ? 'completed' : 'in_flight',
  isRecovered: recovered === '1',
  retainMs: Number(retain),
  remainingMs: Number(remaining),
  record,
  bytes: Number(bytes),
});

/** @type {(row: ReturnType<typeof rowOf>) => Stored} */
function storedOf({ key, token, state, isRecovered, retainMs, remainingMs, record }) {
  if (remainingMs <= 0) return { key, token, isRecovered, held: null };
  const held =
    state === 'completed'
      ? /** @type {const} */ ({ state, record, remainingMs, receipt: token })
      : heldReservation(record, token, retainMs, remainingMs);
  return { key, token, isRecovered, held };
}

/**
 * @param {Session} session
 * @param {Call[]} calls
 * @param {string} sql
 */
const rowsFor = async (session, calls, sql) => byKey(calls, (await session.read(sql)).map(rowOf));

/** @implements {Table} */
class MysqlTable {
  errors = errors;
  /** As the latest connection found it. */
  server = new Session(undefined).server;
  /** @type {Array<() => void>} */
  #inserts = [];
  #pool;
  #name;
  /** @type {(call: Timed & { work: (session: Session) => Promise<unknown> }) => Promise<any>} */
  #alone;
  /** @type {(call: Timed & { key: string }) => Promise<boolean>} */
  #deleteExpired;

  /**
   * @param {OwnPool<Session>} pool
   * @param {string} name
   */
  constructor(pool, name) {
    const sql = (this.sql = statements(name));
    /** For the app's transactions, whose current database may be another. */
    this.joinedSql = sql;
    this.#pool = pool;
    this.#name = name;
    this.insert = this.#batched('reserve', (session, calls) => this.#insert(session, calls), {
      whenReady: this.#whenReadyToInsert,
    });
    this.read = this.#batched('read', (session, calls, largest) =>
      this.#read(session, calls, largest),
    );
    this.owner = this.#batched('complete', (session, calls) =>
      rowsFor(session, calls, sql.rows(keysOf(calls))),
    );
    this.unlocked = this.#batched('complete', (session, calls) =>
      rowsFor(session, calls, sql.unlockedRows(keysOf(calls), session.server.isMariadb)),
    );
    this.takeOver = this.#batched('reserve', (session, calls) => this.#takeOver(session, calls));
    this.saveSteps = this.#batched('saveSteps', (session, calls) =>
      this.#saveSteps(session, calls),
    );
    this.renew = this.#batched('renew', (session, calls) => this.#renew(session, calls));
    this.release = this.#batched('release', (session, calls) => this.#release(session, calls));
    this.complete = this.#batched('complete', async (session, calls) => {
      const saves = argsOf(firstOfEachKey(calls));
      // To skip locked rows, MariaDB takes the records through a temporary table on disk.
      const count =
        (await session.writeUnlessLocked(() => sql.completeAll(saves))) ??
        (await session.write(sql.complete(saves)));
      return calls.map(() => count === calls.length);
    });
    // Only the number of those that went matters.
    this.#deleteExpired = this.#batched('sweep', async (session, calls) => {
      const count = await session.write(sql.sweep(keysOf(calls)));
      return calls.map((_, at) => at < count);
    });
    this.#alone = this.#batched('scan', async (session, [{ args }]) => [await args.work(session)], {
      maxCalls: 1,
    });
  }

  /**
   * @param {Op} op
   * @param {(session: Session, calls: Call[], largest: number | undefined) => Promise<unknown[]>} work
   * @param {Pick<Transport, 'maxCalls' | 'whenReady'>} [options]
   */
  #batched(op, work, options) {
    /** @type {Transport['send']} */
    const send = (calls, largest) =>
      this.#pool.use(timeoutOf(calls), async (session, limitMs) => {
        const { server } = session;
        if (server.database !== this.server.database) {
          this.joinedSql = statements(qualified(this.#name, server.database));
        }
        this.server = server;
        await session.limitWaits(limitMs);
        return work(session, calls, largest);
      });
    return batched(this.#pool, op, { send, isCallFault: errors.isRowFault, ...options });
  }

  /**
   * On MySQL an insert can wait a second for a lock. So inserts share one place in the queue for
   * connections, or a renewal would stand behind them all.
   * @param {() => void} send
   */
  #whenReadyToInsert = (send) => {
    if (this.#inserts.push(send) === 1) this.#pool.whenReady(this.#sendNextInsert);
  };

  #sendNextInsert = () => {
    const send = this.#inserts.shift();
    if (this.#inserts.length > 0) queueMicrotask(() => this.#pool.whenReady(this.#sendNextInsert));
    send?.();
  };

  /**
   * An insert cannot skip a lock. So where it may meet one, it leaves out the keys that have a row, and
   * barely waits for a locked gap. It goes in the order of the keys, so that batches do not deadlock.
   * @param {Session} session
   * @param {Call[]} calls
   */
  async #insert(session, calls) {
    let sent = firstOfEachKey(calls).sort((a, b) => (a.args.key < b.args.key ? -1 : 1));
    const insertion = () => this.sql.insert(argsOf(sent));
    let count = await session.writeUnlessLocked(insertion);
    if (count === undefined) {
      const rows = await rowsFor(session, sent, this.sql.rows(keysOf(sent))).catch((error) =>
        Promise.reject(noEffect(error)),
      );
      sent = sent.filter((_, at) => !rows[at]);
      if (sent.length === 0) return calls.map(() => false);
      count = await session.write(insertion());
    }
    const inserted = new Set(count === sent.length ? sent : []);
    return calls.map((call) => inserted.has(call));
  }

  /**
   * @param {Session} session
   * @param {Call[]} calls
   * @param {number} largest
   */
  async #read(session, calls, largest = LARGEST_BLOB) {
    const rows = await rowsFor(session, calls, this.sql.records(keysOf(calls), largest));
    return rows.map((row) =>
      row?.record === null && row.remainingMs > 0 ? new SendAlone(row.bytes) : row && storedOf(row),
    );
  }

  /**
   * @param {Session} session
   * @param {Call[]} calls
   */
  async #takeOver(session, calls) {
    const count = await session.write(this.sql.takeOver(argsOf(firstOfEachKey(calls))));
    const rows = count > 0 ? await rowsFor(session, calls, this.sql.rows(keysOf(calls))) : [];
    return calls.map(({ args }, at) => (rows[at]?.token === args.token ? rows[at] : undefined));
  }

  /**
   * @param {Session} session
   * @param {Call[]} calls
   */
  async #saveSteps(session, calls) {
    const saves = argsOf(firstOfEachKey(calls));
    const count =
      (await session.writeUnlessLocked(() => this.sql.saveAllSteps(saves))) ??
      (await session.write(this.sql.saveSteps(saves)));
    if (count === 0 || count === calls.length) return calls.map(() => count > 0);
    const rows = await rowsFor(session, calls, this.sql.rows(keysOf(calls)));
    return calls.map(({ args }, at) => rows[at]?.token === args.nextToken);
  }

  /**
   * @param {Session} session
   * @param {Call[]} calls
   */
  async #renew(session, calls) {
    const sentAt = performance.now();
    const count = await session.write(this.sql.renew(argsOf(firstOfEachKey(calls))));
    if (count === calls.length) return calls.map(() => true);
    const rows = await rowsFor(session, calls, this.sql.rows(keysOf(calls)));
    const tookMs = Math.ceil(performance.now() - sentAt) + 1;
    // A lease that ends where this renewal would have put it is as good as renewed.
    return rows.map((row, at) => {
      const { token, leaseMs } = calls[at].args;
      if (row?.state !== 'in_flight' || row.token !== token) return false;
      const usedMs = Math.ceil(leaseMs) - (row.remainingMs - row.retainMs);
      return usedMs >= 0 && usedMs <= tookMs;
    });
  }

  /**
   * It reads first, since a row that is gone afterwards does not show whose it was.
   * @param {Session} session
   * @param {Call[]} calls
   */
  async #release(session, calls) {
    /** @param {Call[]} some */
    const ownedAmong = async (some) => {
      const rows = await rowsFor(session, some, this.sql.rows(keysOf(some)));
      return some.flatMap((call, at) =>
        rows[at]?.state === 'in_flight' && rows[at].token === call.args.token
          ? [{ call, ...rows[at] }]
          : [],
      );
    };
    const owned = await ownedAmong(calls);
    let count = 0;
    for (const isRecovered of [false, true]) {
      const some = owned
        .filter((it) => it.isRecovered === isRecovered)
        .map(({ call }) => call.args);
      if (some.length > 0)
        count += await session.write(isRecovered ? this.sql.abandon(some) : this.sql.release(some));
    }
    const released = new Set(count > 0 ? owned.map(({ call }) => call) : []);
    if (count < released.size)
      for (const { call } of await ownedAmong([...released])) released.delete(call);
    return calls.map((call) => released.has(call));
  }

  /** @type {Table['forget']} */
  forget(call) {
    return this.#change(this.sql.forget(call), call);
  }

  /** @type {Table['resolve']} */
  resolve(call) {
    return this.#change(this.sql.resolve(call), call);
  }

  /** @type {Table['replace']} */
  replace(call) {
    return this.#change(this.sql.replace(call), call);
  }

  /**
   * @param {{ write: string, matches: string }} sql
   * @param {Timed} call
   */
  async #change(sql, { timeoutMs }) {
    if (await this.#alone({ timeoutMs, work: (session) => session.write(sql.write) })) return true;
    if ((await this.#query(sql.matches, timeoutMs)).length > 0) throw rowLocked();
    return false;
  }

  /** @type {(sql: string, timeoutMs: number | undefined) => Promise<string[][]>} */
  #query = (sql, timeoutMs) => this.#alone({ timeoutMs, work: (session) => session.read(sql) });

  /** @type {Table['scan']} */
  async scan({ after, limit, window, timeoutMs }) {
    const keysFrom = async (/** @type {string} */ sql) =>
      (await this.#query(sql, timeoutMs)).flat();
    if (!window) return keysFrom(this.sql.scan(after, limit));
    const [last] = await keysFrom(this.sql.lastOfWindow(after, window));
    return keysFrom(this.sql.scanReservations(after, last, limit));
  }

  /**
   * It finds the keys first: deleting through the index of expiries would lock the gaps in that.
   * @type {Table['sweep']}
   */
  async sweep({ timeoutMs }, rows) {
    const found = await this.#query(this.sql.expired(rows), timeoutMs);
    const removals = await Promise.all(
      found.map(([key]) => this.#deleteExpired({ key, timeoutMs })),
    );
    return { removed: removals.filter(Boolean).length, found: found.length };
  }

  /** @type {Table['check']} */
  check({ timeoutMs }) {
    return checkMysql((sql) => this.#query(sql, timeoutMs), this.#name, this.sql.table);
  }
}

module.exports = { MysqlTable };
