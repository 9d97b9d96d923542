'use strict';

const { CustomDriver } = require('../drivers/custom/adapter');
const { attachedDriver, unalteredDriver } = require('../drivers/contract');
const { MemoryAdapter } = require('../drivers/memory/driver');
const { misuse } = require('../base/errors');
const { checkOptions, is, oneOf } = require('../base/options');
const { Context } = require('../engine/claim');
const { Engine } = require('../engine/engine');
const { Refs, acquireRef, publicToken } = require('../engine/refs');
const { transaction } = require('../engine/transaction');
const { answerOf, checkHandler, firstResult, replayOf } = require('../engine/values');
const { isInFlight } = require('../engine/waiting');

/** @import { IdempotencyStore, IdempotencyStoreOptions, StorageAdapter } from '../../index' */
/** @import { Written } from '../engine/backend' */
/** @import { Claim } from '../engine/claim' */

const ENGINE = Symbol('oncekey.engine');
const ADAPTER_METHODS = ['reserve', 'complete', 'release', 'renew', 'inspect', 'forget', 'cleanup'];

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
 * @param {StorageAdapter} adapter
 * @param {IdempotencyStoreOptions} options
 */
function driverFor(adapter, { secret }) {
  const driver = unalteredDriver(adapter, ADAPTER_METHODS);
  if (driver) return driver;
  if (secret !== undefined && attachedDriver(adapter)?.layout.secret !== undefined) {
    throw misuse('Option "secret" goes on the store or on an extended adapter, not on both');
  }
  return new CustomDriver(adapter);
}

/**
 * @param {any} store
 * @returns {Engine | undefined}
 */
const engineOf = (store) => store?.[ENGINE];

/**
 * @param {IdempotencyStoreOptions} [options]
 * @returns {IdempotencyStore}
 */
function createIdempotencyStore(options = {}) {
  checkOptions('createIdempotencyStore', options, RULES);
  const engine = new Engine(driverFor(options.adapter ?? new MemoryAdapter(), options), options);
  const { backend } = engine;
  const refs = new Refs(engine);

  /**
   * @template T
   * @param {Claim | undefined} claim
   * @param {() => T | Promise<T>} call
   */
  async function ask(claim, call) {
    try {
      return await call();
    } catch (error) {
      throw engine.refusal(claim, error);
    }
  }

  /**
   * @param {Claim} claim
   * @param {() => Written | Promise<Written>} write
   */
  const askToWrite = (claim, write) =>
    ask(claim, async () => {
      const written = await write();
      if (typeof written !== 'boolean') throw written;
      return written;
    });

  /**
   * @param {string} method
   * @param {'renew' | 'recovery'} feature
   */
  function requireFeature(method, feature) {
    if (!backend.driver.lacks?.[feature]) return;
    const needed = feature === 'renew' ? 'renew()' : 'inspect() and forget()';
    throw misuse(`${method}() needs an adapter with ${needed}`);
  }

  /** @type {IdempotencyStore} */
  const store = {
    // Each `await` is skipped where it can be: on the memory store they would cost the most.
    async execute(ref, handler, metadata) {
      checkHandler(handler);
      const claim = refs.claim(ref);
      let found = acquireRef(engine, claim, ref);
      if (found instanceof Promise) found = await found;
      if (typeof found !== 'boolean') return replayOf(found);

      engine.start(claim);
      let value;
      try {
        value = /** @type {any} */ (handler(new Context(claim)));
        if (typeof value?.then === 'function') value = await value;
      } catch (error) {
        await engine.fail(claim);
        throw error;
      }
      const answer = answerOf(value, metadata);
      const saving = engine.save(claim, answer);
      if (saving instanceof Promise) await saving;
      if (answer.error) throw engine.refusal(claim, answer.error);
      return firstResult(claim, value);
    },

    async transaction(ref, handler, metadata) {
      return transaction(engine, refs.claim(ref), ref, handler, metadata);
    },

    async reserve(ref) {
      const claim = refs.claim(ref);
      const found = await acquireRef(engine, claim, ref);
      if (typeof found === 'boolean') {
        return {
          outcome: 'reserved',
          token: publicToken(claim),
          ...(found && { recovered: true }),
        };
      }
      if (isInFlight(found)) return { outcome: 'in_flight' };
      const { value, metadata } = replayOf(found);
      return { outcome: 'completed', value, metadata };
    },

    async complete(ref, token, value, metadata) {
      const claim = refs.ownedClaim(ref, token);
      const answer = answerOf(value, metadata);
      const done = await askToWrite(claim, () => engine.save(claim, answer));
      if (done && answer.error) throw engine.refusal(claim, answer.error);
      return done;
    },

    async release(ref, token) {
      const claim = refs.ownedClaim(ref, token);
      return askToWrite(claim, () => engine.release(claim));
    },

    async renew(ref, token) {
      requireFeature('renew', 'renew');
      const claim = refs.ownedClaim(ref, token);
      return ask(claim, () => backend.renew(claim, backend.leaseMs));
    },

    async inspect(ref) {
      requireFeature('inspect', 'recovery');
      const claim = refs.claim(ref);
      return ask(claim, () => backend.inspect(claim));
    },

    async forget(ref) {
      requireFeature('forget', 'recovery');
      const claim = refs.claim(ref);
      return ask(claim, () => backend.forget(claim));
    },

    cleanup: () => ask(undefined, () => backend.cleanup()),
    reseal: () => ask(undefined, () => backend.reseal()),
    close: () => engine.close(),
  };
  // Enumerable, so that a copy made by spreading still works with the middleware.
  return Object.assign(store, { [ENGINE]: engine });
}

module.exports = { createIdempotencyStore, driverFor, engineOf };
