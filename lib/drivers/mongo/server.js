'use strict';
// Sends commands as they stand, so that none of the client's defaults applies to them.

const { performance } = require('node:perf_hooks');
const { systemClock, timedOut } = require('../../base/clock');
const { failure } = require('../../base/errors');
const { ignore } = require('../../base/events');
const { LONGEST_TIMER_MS } = require('../../base/options');
const { sleep } = require('../../base/timers');
const { noEffect } = require('../contract');
const { rowLocked } = require('../sql/locks');

const MAJORITY = { w: 'majority' };
const CONNECT_POLL_MS = 10;
/** The server should end a slow command first, since aborting it closes its connection. */
const SILENCE_MS = 500;
const TIME_LIMIT_EXCEEDED = 50;
const WRITE_CONFLICT = 112;
const IMMUTABLE_FIELD = 'MONGODB_66';
const PLAIN_REPLIES = {
  readPreference: 'primary',
  raw: false,
  promoteValues: true,
  promoteLongs: true,
  promoteBuffers: true,
  useBigInt64: false,
};

/** @type {Record<string, string | undefined>} The driver's own errors have a name and no code. */
const CODE_OF_NAME = {
  MongoNetworkError: 'ECONNRESET',
  MongoNetworkTimeoutError: 'TIMEOUT',
  MongoServerSelectionError: 'ECONNREFUSED',
  MongoPoolClearedError: 'ECONNRESET',
  PoolClearedOnNetworkError: 'ECONNRESET',
  MongoWaitQueueTimeoutError: 'TIMEOUT',
  MongoNotConnectedError: 'CLOSED',
  MongoTopologyClosedError: 'CLOSED',
  MongoClientClosedError: 'CLOSED',
};

const NEVER_RUN = ['ECONNREFUSED', 'Unauthorized', 'AuthenticationFailed'];

/**
 * With a code that is text, and without the server's reply, which can quote a key.
 * @param {any} error
 */
function coded(error) {
  if (error?.code === WRITE_CONFLICT) return rowLocked();
  if (error?.code === TIME_LIMIT_EXCEEDED) return Object.assign(timedOut(), { isServers: true });
  if (typeof error?.code === 'string') return error;
  const code = CODE_OF_NAME[error?.name] ?? error?.codeName ?? `MONGODB_${error?.code ?? 'ERROR'}`;
  const made = code === 'TIMEOUT' ? timedOut() : failure(error?.message, code);
  return NEVER_RUN.includes(code) ? noEffect(made) : made;
}

/**
 * @param {any} db
 * @param {object} command
 * @param {object} options
 */
async function sendTo(db, command, options) {
  const reply = await db.command(command, { ...PLAIN_REPLIES, ...options });
  const refusal = reply.writeErrors?.[0] ?? reply.writeConcernError;
  if (refusal) throw Object.assign(new Error(refusal.errmsg), { code: refusal.code });
  return reply;
}

class Server {
  /** False for a standalone server, where nothing locks a document for longer than one write. */
  hasTransactions = true;
  /** @type {Promise<void> | undefined} */
  #settingUp;
  #isSetUp = false;
  #given;
  #setUp;

  /**
   * @param {any} given A `Db`, or a Mongoose connection.
   * @param {object} setUp A command to try before any other.
   */
  constructor(given, setUp) {
    this.#given = given;
    this.#setUp = setUp;
  }

  /** Undefined until a Mongoose connection has connected. */
  get db() {
    return this.#given.getClient ? this.#given.db : this.#given;
  }

  /** @param {number} timeoutMs */
  async #prepare(timeoutMs) {
    const { setName, msg } = await this.#send({ hello: 1 }, timeoutMs);
    this.hasTransactions = setName !== undefined || msg === 'isdbgrid';
    // A role may lack the right, which `check` then reports.
    await this.#send(this.#setUp, timeoutMs).catch(ignore);
    this.#isSetUp = true;
  }

  /**
   * Not every version of the driver heeds its own `timeoutMS`, so this keeps the time itself.
   * @param {object} command
   * @param {number} timeoutMs
   * @param {any} [session]
   */
  async #send(command, timeoutMs, session, maxTimeMs = timeoutMs) {
    const [{ db }, controller] = [this, new AbortController()];
    const deadline = systemClock.setDeadline(
      () => controller.abort(timedOut()),
      timeoutMs + SILENCE_MS,
      true,
    );
    const isWrite = !session && ('update' in command || 'delete' in command);
    const limits = {
      maxTimeMS: Math.ceil(Math.min(maxTimeMs, LONGEST_TIMER_MS)),
      ...(isWrite && { writeConcern: MAJORITY }),
    };
    const options = { session, signal: controller.signal, timeoutMS: db.timeoutMS && 0 };
    try {
      return await sendTo(db, { ...command, ...limits }, options);
    } catch (error) {
      throw coded(error);
    } finally {
      deadline.cancel();
    }
  }

  /** @param {number} timeoutMs */
  async #ready(timeoutMs) {
    // Just before its caller's deadline, so that this is the error that it sees.
    const giveUpAt = performance.now() + timeoutMs - 2 * CONNECT_POLL_MS;
    for (; !this.db; await sleep(CONNECT_POLL_MS)) {
      if (performance.now() < giveUpAt) continue;
      throw noEffect(failure('its Mongoose connection has not been opened', 'TIMEOUT'));
    }
    this.#settingUp ??= this.#prepare(timeoutMs).finally(() => (this.#settingUp = undefined));
    await this.#settingUp.catch((error) => Promise.reject(noEffect(error)));
  }

  /** @type {(command: object, timeoutMs: number, maxTimeMs?: number) => Promise<any>} */
  async send(command, timeoutMs, maxTimeMs) {
    if (!this.#isSetUp) await this.#ready(timeoutMs);
    return this.#send(command, timeoutMs, undefined, maxTimeMs);
  }

  /**
   * Sends writes in a transaction, where one that meets a lock fails at once, with `rowLocked`. The
   * last of them ends the transaction, which a lost connection would otherwise leave holding its locks.
   * @param {number} timeoutMs
   * @param {object} command
   */
  async tryOut(timeoutMs, command) {
    if (!this.#isSetUp) await this.#ready(timeoutMs);
    if (!this.hasTransactions) return;
    const session = this.db.client.startSession({ causalConsistency: false });
    session.startTransaction({
      readPreference: 'primary',
      readConcern: { level: 'local' },
      // Nothing commits, so its end need not hold a connection until other members have heard of it.
      writeConcern: { w: 1 },
    });
    try {
      await this.#send(command, timeoutMs, session);
    } catch (/** @type {any} */ error) {
      if (error.code !== IMMUTABLE_FIELD) throw error;
    } finally {
      session.endSession().catch(ignore);
    }
  }
}

module.exports = { Server, sendTo };
