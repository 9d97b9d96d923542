'use strict';

const { Answer: Grade, Answerer, Handler } = require('../base/native');
const { systemClock } = require('../base/clock');
const { IdempotencyInFlightError, misuse } = require('../base/errors');
const { checkArgument, checkOptions, is, oneOf } = require('../base/options');
const { shortLived } = require('../base/short-lived');
const { MemoryDriver } = require('../drivers/memory/driver');
const { answerOf } = require('../engine/answers');
const { Context } = require('../engine/context');
const { Engine } = require('../engine/engine');
const { reseal } = require('../engine/reseal');
const { sweep } = require('../engine/sweeper');
const { TransactionalRun } = require('../engine/transaction');
const { driverFor } = require('./built-in-adapter');
const { operationsOf } = require('./operations');
const { Refs, publicToken } = require('./refs');
const { firstResult, replayOf } = require('./values');
const { wrap } = require('./wrap');

/** @import { HandlerContext, IdempotencyStore } from '../../index' */
/** @import { Ref, ResultMetadata } from '../../index' */
/** @import { Request } from '../engine/engine' */
/** @import { Written } from '../engine/retry' */

const ENGINE = Symbol('oncekey.engine');

/** For the command's progress line. It may run from another copy of the package. */
const SCANNED = Symbol.for('oncekey.scanned');

const RULES = {
  adapter: is.adapter,
  ttlMs: is.duration,
  inFlightTtlMs: is.duration,
  maxRunMs: is.duration,
  waitMs: is.wait,
  onAbandoned: oneOf('retry', 'reject'),
  storeTimeoutMs: is.timeout,
  secret: is.secret,
  requireSealed: is.boolean,
  onEvent: is.function,
};

/**
 * @param {any} store
 * @returns {Engine | undefined}
 */
const engineOf = (store) => store?.[ENGINE];

/** @param {unknown} handler */
function checkHandler(handler) {
  if (typeof handler !== 'function') throw misuse('The handler must be a function');
}

/** Where each of several processes would keep its own keys, memory must be asked for by name. */
function defaultDriver() {
  // Only a child process can be a worker, and the module takes some milliseconds to load.
  const isWorker = process.send && Reflect.get(require('node:cluster'), 'isWorker');
  const place = isWorker
    ? 'in a cluster worker'
    : process.env.AWS_LAMBDA_FUNCTION_NAME && 'on AWS Lambda';
  if (!place) return new MemoryDriver({ isShared: false });
  throw misuse(
    `createIdempotencyStore: ${place}, a retry can reach another process and run again. Pass an ` +
      '"adapter" that they all share, or "adapter: new MemoryAdapter()" if that is meant',
  );
}

/** @type {typeof import('../../index').createIdempotencyStore} */
function createIdempotencyStore(options = {}) {
  checkOptions('createIdempotencyStore', options, RULES);
  const driver = options.adapter ? driverFor(options.adapter, options) : defaultDriver();
  return storeOn(new Engine(driver, options, systemClock));
}

/**
 * @param {Engine} engine
 * @returns {IdempotencyStore}
 */
function storeOn(engine) {
  const { backend } = engine;
  const refs = new Refs(engine);
  const { transactions } = backend.driver;

  /**
   * @template T
   * @param {Request | undefined} request
   * @param {() => T | Promise<T>} call
   */
  async function ask(request, call) {
    try {
      return await call();
    } catch (error) {
      throw engine.report(request, error);
    }
  }

  /**
   * @param {Request} request
   * @param {() => Written | Promise<Written>} write
   */
  const askToWrite = (request, write) =>
    ask(request, async () => {
      const written = await write();
      if (typeof written !== 'boolean') throw written;
      return written;
    });

  /**
   * Each `await` is skipped where it can be: on the memory store they would cost the most.
   * @param {Ref} ref
   * @param {(context: HandlerContext) => any} handler
   * @param {ResultMetadata | undefined} metadata
   * @param {boolean} givesCopy Whether the first caller gets what a replay would.
   */
  async function execute(ref, handler, metadata, givesCopy) {
    checkHandler(handler);
    let run = refs.begin(ref, metadata);
    if (run instanceof Promise) run = await run;
    if (run.verdict !== 'run') return replayOf(run);

    for (let confirming; (confirming = run.start());) await confirming;
    if (transactions) run.answerOf = shortLived((value) => answerOf(value, metadata));
    let value;
    try {
      value = handler(new Context(run));
      if (typeof value?.then === 'function') value = await value;
    } catch (error) {
      throw await run.fail(error);
    }
    const answer = answerOf(value, metadata);
    run.note(Handler.Succeeded);
    const settling = run.settle(Answerer.Handler, Grade.Success, answer);
    const conclusion = settling && (await settling);
    if (conclusion?.save) return firstResult(run, conclusion.save.value);
    if (conclusion?.error) throw conclusion.error;
    if (answer.error) throw engine.report(run.request, answer.error);
    return firstResult(run, givesCopy && answer.body ? JSON.parse(String(answer.body)) : value);
  }

  /** @type {IdempotencyStore} */
  const store = {
    execute: (ref, handler, metadata) => execute(ref, handler, metadata, false),
    wrap: (fn, wrapping) => wrap(fn, wrapping, refs, (...call) => execute(...call, true)),

    async transaction(ref, handler, metadata) {
      const sessions = transactions?.sessions;
      if (!sessions)
        throw misuse('transaction() needs a PostgresAdapter on a pg Pool. Elsewhere, use saveIn');
      checkHandler(handler);
      const run = await refs.begin(ref, metadata);
      if (run.verdict !== 'run') return replayOf(run);
      const toAnswer = (/** @type {unknown} */ value) => answerOf(value, metadata);
      const value = await new TransactionalRun(engine, sessions, run).execute(handler, toAnswer);
      return firstResult(run, /** @type {any} */ (value));
    },

    async reserve(ref) {
      const run = await refs.beginByHand(ref);
      if (run.verdict === 'in_flight') return { outcome: 'in_flight' };
      if (run.verdict !== 'run') {
        const { value, metadata } = replayOf(run);
        return { outcome: 'completed', value, metadata };
      }
      try {
        await run.handOver();
        const token = publicToken(run.reservation);
        return { outcome: 'reserved', token, ...(run.recovered && { recovered: true }) };
      } catch (error) {
        if (error instanceof IdempotencyInFlightError) return { outcome: 'in_flight' };
        throw error;
      }
    },

    async complete(ref, token, value, metadata) {
      const run = refs.runOf(ref, token);
      const answer = answerOf(value, metadata);
      const done = await askToWrite(run.request, () => run.save(answer));
      if (done && answer.error) throw engine.report(run.request, answer.error);
      return done;
    },

    async release(ref, token) {
      const run = refs.runOf(ref, token);
      return askToWrite(run.request, () => run.release());
    },

    async renew(ref, token) {
      if (backend.driver.lacks?.renew) throw misuse('renew() needs an adapter with renew()');
      const { request, lease } = refs.runOf(ref, token);
      return ask(request, () => lease.renew(backend.leaseMs));
    },

    ...operationsOf(engine, refs),
    cleanup: () => ask(undefined, () => sweep(backend)),
    reseal: () => ask(undefined, () => reseal(engine)),

    flush: () => engine.flush(),

    // It is often passed as a callback, so whatever else its argument holds is ignored.
    async close(/** @type {{ drainMs?: number } | undefined} */ closing = undefined) {
      const drainMs = closing?.drainMs ?? backend.timeoutMs;
      checkArgument('close: option "drainMs"', drainMs, is.wait);
      return engine.close(drainMs);
    },
  };
  // Enumerable, so that a copy made by spreading still works with the middleware.
  return Object.assign(store, { [ENGINE]: engine, [SCANNED]: () => backend.scanned });
}

module.exports = { createIdempotencyStore, engineOf, storeOn };
