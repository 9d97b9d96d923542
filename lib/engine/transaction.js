'use strict';

const { setTimeout: sleep } = require('node:timers/promises');
const { PostgresDriver } = require('../drivers/postgres/driver');
const { borrow } = require('../drivers/postgres/session');
const { IdempotencyInFlightError, misuse } = require('../base/errors');
const { ignore } = require('../base/events');
const { UNAVAILABLE } = require('./backend');
const { Context } = require('./claim');
const { widened, withDeadline } = require('../base/deadline');
const { acquireRef } = require('./refs');
const { answerOf, checkHandler, firstResult, replayOf } = require('./values');

/** @import { IdempotencyStore, Ref, ResultMetadata } from '../../index' */
/** @import { Complete } from '../drivers/contract' */
/** @import { Session } from '../drivers/postgres/session' */
/** @import { Claim } from './claim' */
/** @import { Engine } from './engine' */
/** @typedef {Parameters<IdempotencyStore['transaction']>[1]} Handler */

const LONGEST_LOOK_PAUSE_MS = 1000;

/** Postgres refused a statement, as opposed to being out of reach. */
const isRefusal = (/** @type {any} */ error) =>
  /^(?!08|25P03|53|57|58|XX)[\dA-Z]{5}$/.test(error?.code) && 'severity' in error;

/**
 * Reserves the key outside the transaction, so a duplicate is refused at once and holds no
 * connection. The answer is saved inside it, and only if the token still owns the key.
 * @param {Engine} engine
 * @param {Claim} claim
 * @param {Ref} ref
 * @param {Handler} handler
 * @param {ResultMetadata | undefined} metadata
 */
async function transaction(engine, claim, ref, handler, metadata) {
  const { driver } = engine.backend;
  if (!(driver instanceof PostgresDriver && 'totalCount' in driver.pool)) {
    throw misuse('transaction() needs a PostgresAdapter on a pg Pool');
  }
  checkHandler(handler);
  const found = await acquireRef(engine, claim, ref);
  if (typeof found !== 'boolean') return replayOf(found);

  engine.start(claim);
  const session = await borrow(driver, engine.timeoutMs, engine.backend.leaseMs).catch(
    async (error) => {
      await engine.release(claim);
      throw engine.refusal(claim, error);
    },
  );
  if (
    claim.hasLapsed &&
    !(await engine.backend.renew(claim, engine.backend.leaseMs).catch(ignore))
  ) {
    // It waited so long for its connection that another may have run.
    await session.rollBack();
    await engine.release(claim);
    throw new IdempotencyInFlightError();
  }
  claim.onLapse = () => void cutOffOnceReplaced(engine, driver, claim, session);
  if (claim.hasLapsed) claim.onLapse();
  let value;
  try {
    value = await handler(session.tx, new Context(claim));
  } catch (error) {
    if (session.wasCutOff) throw new IdempotencyInFlightError();
    // Then its writes may stand, so the key must not be freed.
    if (await session.wasEndedByHandler()) claim.choice = 'keep';
    await session.rollBack();
    await engine.fail(claim);
    throw error;
  }
  if (session.wasCutOff) throw new IdempotencyInFlightError();
  const answer = answerOf(value, metadata);
  // The row is about to be locked, and a renewal that waits for it would hold up its batch.
  engine.stopRenewing(claim);
  await commit(engine, claim, session, engine.backend.prepareSave(claim, answer));
  if (answer.error) throw engine.refusal(claim, answer.error);
  return firstResult(claim, value);
}

/**
 * A late owner may commit until it is replaced. From then on its locks would only block the retry,
 * and its handler may never end.
 * @param {Engine} engine
 * @param {PostgresDriver} driver
 * @param {Claim} claim
 * @param {Session} session
 */
async function cutOffOnceReplaced(engine, driver, claim, session) {
  const pauseMs = Math.min(engine.backend.leaseMs / 3, LONGEST_LOOK_PAUSE_MS);
  for (let unanswered = 0; session.isInHandler; await sleep(pauseMs, null, { ref: false })) {
    const look = driver.isOwner(claim.rowKey, String(claim.token));
    const timeoutMs = widened(engine.timeoutMs, unanswered++);
    look.catch(ignore).then(() => unanswered--);
    const isOwner = await withDeadline(look, timeoutMs, true).catch(() => true);
    if (isOwner || !session.isInHandler) continue;
    session.cutOff();
    engine.end(claim, true);
  }
}

/**
 * @param {Engine} engine
 * @param {Claim} claim
 * @param {Session} session
 * @param {Complete} save
 */
async function commit(engine, claim, session, save) {
  let outcome;
  try {
    outcome = await session.commit(save);
  } catch (error) {
    if (await hasCommitted(engine, claim, save, isRefusal(error))) return;
    throw isRefusal(error) ? error : engine.refusal(claim, error);
  }
  if (outcome === 'ended_by_handler') {
    await engine.save(claim, UNAVAILABLE);
    throw misuse(
      'The handler ended the transaction itself. transaction() owns COMMIT and ROLLBACK',
    );
  }
  engine.end(claim, outcome === 'fenced');
  if (outcome === 'fenced') throw new IdempotencyInFlightError();
}

/**
 * Settles the key after a commit that failed or went unanswered. The write waits for the row's
 * lock, so it sees how the transaction ended, and it changes nothing if that committed.
 * @param {Engine} engine
 * @param {Claim} claim
 * @param {Complete} save
 * @param {boolean} wasRefused
 */
async function hasCommitted(engine, claim, save, wasRefused) {
  // Finding the key no longer reserved is not a lost lease here.
  claim.hasHandler = false;
  // A refusal is the handler's failure. An outage is like a crash, so the next run is told of it.
  if (wasRefused || claim.choice === 'keep') await engine.fail(claim);
  else await engine.backend.renew(claim, 0).catch(ignore);
  const held = await engine.backend.read(claim).catch(() => null);
  return held?.state === 'completed' && held.receipt === save.receipt;
}

module.exports = { transaction };
