'use strict';
// Calls the function of each step. The core says whether it runs, and `Journal` stores what happens.

const { Transaction } = require('../base/native');
const { inFlight, misuse, translate } = require('../base/errors');
const { ignore } = require('../base/events');
const { checkArgument, checkOptions, is, rule } = require('../base/options');
const { answerOf } = require('./answers');
const { Commit } = require('./commit');
const { errorAfter } = require('./commit-errors');
const { StepContext } = require('./context');
const { Journal } = require('./journal');

/** @import { StepOptions } from '../../index' */
/** @import { StepStart } from '../../native/binding' */
/** @import { StepTrace } from '../base/tracing' */
/** @import { Saver } from './commit' */
/** @import { Engine } from './engine' */
/** @import { Answer } from './records' */
/** @import { Run } from './run' */
/** @typedef {(context: StepContext) => unknown} Work */

/** Providers forget a key after 24 hours. */
const DEFAULT_RETRY_WITHIN_MS = 23 * 60 * 60_000;
const NAME = rule('a string', (name) => typeof name === 'string' && name.isWellFormed());
const RULES = { atMostOnce: is.boolean, retryWithinMs: is.duration };

const afterTheEnd = () =>
  misuse('step() was called after its run had ended. Await each step before you return or answer');

const jsonOf = (/** @type {Answer} */ { body }) => /** @type {string | undefined} */ (body);

/**
 * One call of a step's function, as `saveIn` sees it.
 * @implements {Saver}
 */
class StepCall {
  isInHandler = true;
  hasSaved = false;
  /** @type {Commit | undefined} */
  commit = undefined;
  #engine;
  #name;

  /**
   * @param {Engine} engine
   * @param {Run} run
   * @param {string} name
   */
  constructor(engine, { reservation, lease }, name) {
    this.#engine = engine;
    this.#name = name;
    this.reservation = reservation;
    this.lease = lease;
  }

  useCommit() {
    return (this.commit ??= new Commit(this.#engine, this));
  }

  /** @param {unknown} value */
  answerOf(value) {
    return answerOf(value, undefined);
  }

  /** @type {Saver['saveOf']} */
  saveOf(answer, token) {
    const journal = /** @type {Journal} */ (this.reservation.journal);
    return journal.finishing(this.#name, jsonOf(answer), token);
  }
}

/** The steps of one attempt. */
class Steps {
  running = 0;
  /** @type {(() => void) | undefined} Called when the last running step has ended. */
  onIdle = undefined;
  #engine;
  #run;

  /**
   * @param {Engine} engine
   * @param {Run} run
   */
  constructor(engine, run) {
    this.#engine = engine;
    this.#run = run;
    const { reservation } = run;
    if (reservation.inherited)
      reservation.journal = new Journal(engine, reservation, reservation.inherited);
  }

  /** Whether the key must not be freed, since a step may have begun in this attempt or another. */
  get holdKey() {
    const { inherited, journal } = this.#run.reservation;
    return inherited !== undefined || journal?.hasChanged === true;
  }

  get #journal() {
    const [engine, { reservation }] = [this.#engine, this.#run];
    if (reservation.journal) return reservation.journal;
    const [{ records }, { request, startedAt, metadata, takeover }] = [engine, reservation];
    const { key } = records.ownerOf(reservation);
    const core = records.journalIn(
      request,
      key,
      takeover ?? records.reservation(request, key, startedAt, metadata),
    );
    return (reservation.journal = new Journal(engine, reservation, core));
  }

  /** @type {(name: string, work: Work, options?: StepOptions) => Promise<any>} */
  async step(name, work, options) {
    const { driver } = this.#engine.backend;
    if (!driver.saveSteps) throw misuse(`step() needs ${driver.needs?.saveSteps}`);
    checkArgument("step: the step's name", name, NAME);
    checkArgument('step: the second argument', work, is.function);
    if (options !== undefined) checkOptions('step', options, RULES);
    if (!this.#run.takesSteps) throw afterTheEnd();
    const trace = this.#run.request.trace?.startStep(name);
    this.running++;
    try {
      return JSON.parse(await this.#resultOf(name, work, options ?? {}, trace));
    } catch (error) {
      trace?.fail(error);
      throw error;
    } finally {
      if (--this.running === 0) this.onIdle?.();
    }
  }

  /** @type {(name: string, work: Work, options: StepOptions, trace?: StepTrace) => Promise<string>} */
  async #resultOf(name, work, options, trace) {
    const { atMostOnce = false, retryWithinMs = DEFAULT_RETRY_WITHIN_MS } = options;
    const [{ core }, now] = [this.#journal, this.#engine.clock.date()];
    const start = this.#ask(() => core.begin(name, atMostOnce, retryWithinMs, now));
    try {
      if (start) await this.#start(name, start, work, trace);
      if (this.#journal.isUnstored(name)) await this.#storeResult();
      const json = /** @type {string} */ (this.#ask(() => core.result(name)));
      trace?.end(start ? 'run' : 'replay');
      return json;
    } catch (error) {
      core.giveUp(name);
      throw error;
    }
  }

  /** @type {<T>(question: () => T) => T} */
  #ask(question) {
    try {
      return question();
    } catch (refusal) {
      throw this.#engine.report(this.#run.request, refusal);
    }
  }

  /** @type {(name: string, start: StepStart, work: Work, trace?: StepTrace) => Promise<void>} */
  async #start(name, start, work, trace) {
    const [journal, { lease }] = [this.#journal, this.#run];
    try {
      journal.noteChange();
      let isOwner = await this.#store();
      // With no `await` between this and the call: after a pause, the key may be another's.
      while (isOwner && !lease.isFresh) isOwner = await lease.refresh();
      if (!isOwner) throw (await this.#run.hasAnswer()) ? afterTheEnd() : this.#replaced();
    } catch (error) {
      // Otherwise a start that lands late would put work in doubt that never began.
      if (!start.recovered) journal.core.retract(name);
      journal.noteChange();
      throw translate(error);
    }
    // An earlier try's transaction, which was in doubt, may have committed after all.
    if (this.#ask(() => journal.core.result(name)) !== null) return undefined;
    return this.#call(name, start, work, trace);
  }

  /** @type {(name: string, start: StepStart, work: Work, trace?: StepTrace) => Promise<void>} */
  async #call(name, start, work, trace) {
    const call = new StepCall(this.#engine, this.#run, name);
    const context = new StepContext(call, start);
    /** @type {{ value: unknown } | { thrown: unknown }} */
    let ending;
    try {
      ending = { value: await (trace ? trace.within(() => work(context)) : work(context)) };
    } catch (thrown) {
      ending = { thrown };
    }
    call.isInHandler = false;
    const conclusion = call.commit && (await call.commit.conclude());
    const transaction = conclusion?.transaction ?? Transaction.None;
    if (transaction === Transaction.Fenced) this.#replaced();
    if (transaction === Transaction.Autocommitted) {
      this.#finish(call, name, undefined);
      await this.#storeResult();
    }
    if ('thrown' in ending) throw errorAfter(ending.thrown, conclusion);
    if (conclusion?.error) throw conclusion.error;
    if (transaction === Transaction.None) {
      this.#finish(call, name, jsonOf(answerOf(ending.value, undefined)));
    }
  }

  /** @type {(call: StepCall, name: string, result: string | undefined) => void} */
  #finish(call, name, result) {
    call.hasSaved = true;
    this.#journal.core.finish(name, result);
    this.#journal.noteChange(name);
  }

  /** A step that outlasts its run's answer has nowhere to be stored, and will never run again. */
  async #storeResult() {
    if (!(await this.#store()) && !(await this.#run.hasAnswer())) throw this.#replaced();
  }

  /** Gives whether the key is still this run's. */
  async #store() {
    const written = await this.#journal.store(ignore);
    if (typeof written !== 'boolean') throw translate(written);
    return written;
  }

  #replaced() {
    this.#run.lease.lose('FENCED');
    return inFlight(this.#engine.backend.leaseMs);
  }
}

module.exports = { Steps };
