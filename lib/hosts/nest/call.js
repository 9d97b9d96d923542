'use strict';

// One guarded call of a mutation or a message handler, from its start until its key is settled.
// What is stored is what leaves the interceptors, and whether it may be is up to the handler.

const { Subject } = require('rxjs');
const { takeUntil, takeWhile } = require('rxjs/operators');
const { Answer: Grade, Answerer, Handler } = require('../../base/native');
const { resultUnavailable } = require('../../base/errors');
const { shortLived } = require('../../base/short-lived');
const { clearImmediate, setImmediate } = require('../../base/timers');
const { metadataJsonOf } = require('../../engine/answers');
const { errorAfter } = require('../../engine/commit-errors');
const { RequestContext } = require('../../engine/context');
const { UNAVAILABLE } = require('../../engine/records');
const { jsonOfReplies, packReply } = require('./replies');

/** @import { CallHandler } from '@nestjs/common' */
/** @import { Subscriber } from 'rxjs' */
/** @import { Answer } from '../../engine/records' */
/** @import { Run } from '../../engine/run' */
/** @import { Passage } from './outermost' */
/** @import { Field } from './replies' */

/** An endless stream must not fill the memory. */
const MOST_REPLIES = 10_000;

class Call {
  /** @type {unknown[]} Each as it was when it was given, since a handler may reuse one object. */
  #packed = [];
  /** @type {unknown[]} */
  #unsent = [];
  /** @type {NodeJS.Immediate | undefined} */
  #sending;
  #isLost = false;
  /** An interceptor that retries calls the handler again. */
  #running = 0;
  #hasSucceeded = false;
  /** Whether an interceptor gave up on the latest call of the handler before that had replied. */
  #isCutOff = false;
  /** Whether the interceptors have answered in the handler's place. */
  #isOvertaken;
  #run;
  #passage;
  #field;
  #isFiltered;

  /**
   * @param {Run} run
   * @param {Passage} passage
   * @param {Field | undefined} field
   * @param {boolean} isFiltered Whether an interceptor may change a reply.
   */
  constructor(run, passage, field, isFiltered) {
    this.#run = run;
    this.#passage = passage;
    this.#field = field;
    this.#isFiltered = isFiltered;
    this.#isOvertaken = passage.isOver;
    this.context = new RequestContext(run);
    run.note(Handler.NeverStarted);
    run.answerOf = shortLived((value) => this.#answerToSaveIn(value));
    passage.outlastsClient = true;
    passage.outlet = {
      next: (reply) => this.#onReply(reply),
      error: (error) => void this.#end({ error }),
      complete: () => void this.#end(undefined),
    };
  }

  /** @type {(packed: unknown[]) => Answer} */
  #answerOf(packed) {
    const body = jsonOfReplies(packed, this.#field);
    if (body === undefined) return { ...UNAVAILABLE };
    return { body, head: metadataJsonOf(this.#run.request.metadata), status: 0 };
  }

  /** @param {unknown} value The record must never show more than the first answer will. */
  #answerToSaveIn(value) {
    if (this.#isFiltered) return { ...UNAVAILABLE, awaitsAnswer: true };
    const answer = this.#answerOf([packReply(value, this.#field)]);
    return answer.body === undefined ? { ...answer, error: resultUnavailable(undefined) } : answer;
  }

  /**
   * Runs the handler on a subscription of its own, which sees it end even if an interceptor, such as
   * a timeout, has stopped listening.
   * @param {CallHandler} next
   * @param {Subscriber<unknown>} results
   */
  handle(next, results) {
    let [hasReplied, hasEnded] = [false, false];
    const onEnd = () => {
      hasEnded = true;
      if (--this.#running > 0) return;
      this.#run.note(this.#hasSucceeded ? Handler.Succeeded : Handler.Threw);
      if (this.#isOvertaken) this.#run.settle(Answerer.Other);
    };
    this.#running++;
    this.#isCutOff = false;
    this.#run.note(Handler.Running);
    // An Observable that has replied need never end by itself.
    const unheard = new Subject();
    results.add(() => (hasReplied ? unheard.next(0) : (this.#isCutOff = !hasEnded)));
    const values = next.handle().pipe(
      takeWhile(() => !results.closed, true),
      takeUntil(unheard),
    );
    values.subscribe({
      // One that fails after a reply has done some of its work.
      next: (value) => ((this.#hasSucceeded = hasReplied = true), results.next(value)),
      error: (error) => (onEnd(), results.error(error)),
      complete: () => ((this.#hasSucceeded = true), onEnd(), results.complete()),
    });
  }

  /** @param {unknown} reply It waits a turn, so that the last is stored before it is seen. */
  #onReply(reply) {
    this.#unsent.push(reply);
    this.#sending ??= setImmediate(() => this.#send());
    this.#isLost ||= this.#packed.push(packReply(reply, this.#field)) > MOST_REPLIES;
    if (!this.#isLost || !this.#passage.client.closed) return;
    this.#passage.interceptors.unsubscribe();
    void this.#end(undefined);
  }

  #send() {
    this.#sending = undefined;
    for (const reply of this.#unsent.splice(0)) this.#passage.client.next(reply);
  }

  /** @param {{ error: unknown } | undefined} failure */
  async #end(failure) {
    clearImmediate(this.#sending);
    // An interceptor that takes the first value ends just before it lets go of the handler.
    await undefined;
    const conclusion = await this.#settle(failure !== undefined);
    const { client } = this.#passage;
    if (!failure && conclusion?.error) return client.error(conclusion.error);
    this.#send();
    if (failure) client.error(errorAfter(failure.error, conclusion));
    else client.complete();
  }

  /** @param {boolean} hasFailed */
  async #settle(hasFailed) {
    const run = this.#run;
    this.#isOvertaken = this.#running > 0 || this.#isCutOff;
    if (this.#isOvertaken) return run.settle(Answerer.Other);
    const isWhole = !hasFailed && !this.#isLost && this.#hasSucceeded;
    const answer = isWhole ? this.#answerOf(this.#packed) : UNAVAILABLE;
    const grade = hasFailed || !this.#hasSucceeded ? Grade.Failure : Grade.Success;
    const conclusion = await run.settle(Answerer.Handler, grade, answer);
    if (conclusion?.save?.answer.awaitsAnswer) await run.replace(conclusion.save.record, answer);
    return this.#hasSucceeded || hasFailed ? conclusion : undefined;
  }
}

module.exports = { Call };
