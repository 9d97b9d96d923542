'use strict';

const { withDeadline } = require('../../base/clock');
const { SharedPool } = require('../sql/shared-pool');
const { isReadOnly, isRejection, isValueRefused } = require('./errors');
const { Mysql2PoolView } = require('./pool-view');
const { Session } = require('./session');

const isTimeout = (/** @type {any} */ error) => error?.code === 'TIMEOUT';

/** @param {any} error */
const leavesConnectionSound = (error) =>
  isRejection(error) ? !isReadOnly(error) : isValueRefused(error) && !error.errno;

/** Runs oncekey's statements on a mysql2 pool that the app uses too. */
class MysqlPool {
  /** The length of the longest statement, as the latest connection had it. */
  maxBytes = Infinity;
  /** @type {SharedPool} */
  #shared;
  /** @type {Array<() => void>} */
  #inserts = [];

  /** @param {any} pool A callback pool. */
  constructor(pool) {
    /** @param {number} limitMs */
    const ping = (limitMs) => this.#run((session) => session.read('SELECT 1'), limitMs);
    this.#shared = new SharedPool(new Mysql2PoolView(pool), ping);
    this.whenReady = this.#shared.whenReady;
  }

  /**
   * On MySQL an insert can wait a second for a lock. So inserts share one place in the queue for
   * connections, or a renewal would stand behind them all.
   * @param {() => void} send
   */
  whenReadyToInsert = (send) => {
    if (this.#inserts.push(send) === 1) this.whenReady(this.#sendNextInsert);
  };

  #sendNextInsert = () => {
    const send = this.#inserts.shift();
    if (this.#inserts.length > 0) queueMicrotask(() => this.whenReady(this.#sendNextInsert));
    send?.();
  };

  /**
   * Each statement of `work` commits by itself, so a client that vanishes leaves no row locked.
   * @template T
   * @param {number} timeoutMs
   * @param {(session: Session) => Promise<T>} work
   */
  use(timeoutMs, work) {
    return this.#shared.limit(timeoutMs, (limitMs) => this.#run(work, limitMs), isTimeout);
  }

  /**
   * @template T
   * @param {(session: Session) => Promise<T>} work
   * @param {number} limitMs
   */
  async #run(work, limitMs) {
    const { client, release } = await this.#shared.checkOut(limitMs);
    const session = new Session(client, limitMs);
    let isSound = true;
    try {
      const working = session.open().then(() => {
        this.maxBytes = session.maxBytes;
        return work(session);
      });
      return await withDeadline(working, limitMs, true);
    } catch (error) {
      isSound = leavesConnectionSound(error);
      throw error;
    } finally {
      if (!isSound || !session.isChanged) release(!isSound);
      else this.#restore(session, release, limitMs);
    }
  }

  /**
   * The caller does not wait for this.
   * @param {Session} session
   * @param {(isBroken: boolean) => void} release
   * @param {number} limitMs
   */
  async #restore(session, release, limitMs) {
    release(
      await withDeadline(session.restore(), limitMs, true).then(
        () => false,
        () => true,
      ),
    );
    this.#shared.serve();
  }
}

/** @type {WeakMap<object, MysqlPool>} Every adapter on a pool shares its queue and its spare. */
const pools = new WeakMap();

/** @param {object} pool A callback pool. */
function mysqlPoolOf(pool) {
  const shared = pools.get(pool) ?? new MysqlPool(pool);
  pools.set(pool, shared);
  return shared;
}

module.exports = { MysqlPool, mysqlPoolOf };
