'use strict';

// One guarded call of a mutation or a message handler, from its start until its key is settled.
// What is stored is what leaves the interceptors, and whether it may be is up to the handler.

const { takeWhile } = require('rxjs/operators');
const { Answer: Grade, Answerer, Handler } = require('../../base/native');
const { resultUnavailable } = require('../../base/errors');
const { shortLived } = require('../../base/short-lived');
const { clearImmediate, setImmediate } = require('../../base/timers');
const { metadataJsonOf } = require('../../engine/answers');
const { errorAfter } = require('../../engine/commit');
const { RequestContext } = require('../../engine/context');
const { UNAVAILABLE } = require('../../engine/records');
const { jsonOfReplies } = require('./replies');

/** @import { CallHandler } from '@nestjs/common' */
/** @import { Subscriber } from 'rxjs' */
/** @import { Answer } from '../../engine/records' */
/** @import { Run } from '../../engine/run' */
/** @import { Passage } from './outermost' */
/** @import { Field } from './replies' */

/** An endless stream must not fill the memory. */
const MOST_REPLIES = 10_000;

class Call {
  /** @type {unknown[]} */
  #replies = [];
  #sent = 0;
  /** @type {NodeJS.Immediate | undefined} */
  #sending;
  #isLost = false;
  /** An interceptor that retries calls the handler again. */
  #running = 0;
  #hasSucceeded = false;
  #isOvertaken = false;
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

  /** @type {(replies: unknown[]) => Answer} */
  #answerOf(replies) {
    const body = jsonOfReplies(replies, this.#field);
    if (body === undefined) return { ...UNAVAILABLE };
    return { body, head: metadataJsonOf(this.#run.request.metadata), status: 0 };
  }

  /** @param {unknown} value The record must never show more than the first answer will. */
  #answerToSaveIn(value) {
    if (this.#isFiltered) return { ...UNAVAILABLE, awaitsAnswer: true };
    const answer = this.#answerOf([value]);
    return answer.body === undefined ? { ...answer, error: resultUnavailable(undefined) } : answer;
  }

  /**
   * Runs the handler on a subscription of its own, which sees it end even if an interceptor, such as
   * a timeout, has stopped listening.
   * @param {CallHandler} next
   * @param {Subscriber<unknown>} results
   */
  handle(next, results) {
    const onEnd = () => {
      if (--this.#running > 0) return;
      this.#run.note(this.#hasSucceeded ? Handler.Succeeded : Handler.Threw);
      if (this.#isOvertaken) this.#run.settle(Answerer.Other);
    };
    this.#running++;
    this.#run.note(Handler.Running);
    const values = next.handle().pipe(takeWhile(() => !results.closed, true));
    values.subscribe({
      // One that fails after a reply has done some of its work.
      next: (value) => ((this.#hasSucceeded = true), results.next(value)),
      error: (error) => (onEnd(), results.error(error)),
      complete: () => ((this.#hasSucceeded = true), onEnd(), results.complete()),
    });
  }

  /** @param {unknown} reply It waits a turn, so that the last is stored before it is seen. */
  #onReply(reply) {
    this.#replies.push(reply);
    this.#sending ??= setImmediate(() => this.#send());
    if (this.#replies.length > MOST_REPLIES) this.#isLost = true;
    if (!this.#isLost || !this.#passage.client.closed) return;
    this.#passage.interceptors.unsubscribe();
    void this.#end(undefined);
  }

  #send() {
    this.#sending = undefined;
    while (this.#sent < this.#replies.length)
      this.#passage.client.next(this.#replies[this.#sent++]);
    if (this.#isLost) this.#replies.length = this.#sent = 0;
  }

  /** @param {{ error: unknown } | undefined} failure */
  async #end(failure) {
    clearImmediate(this.#sending);
    // An interceptor that takes the first value ends just before the handler does.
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
    this.#isOvertaken = this.#running > 0;
    if (this.#isOvertaken) return run.settle(Answerer.Other);
    const isWhole = !hasFailed && !this.#isLost && this.#hasSucceeded;
    const answer = isWhole ? this.#answerOf(this.#replies) : UNAVAILABLE;
    const grade = hasFailed || !this.#hasSucceeded ? Grade.Failure : Grade.Success;
    const conclusion = await run.settle(Answerer.Handler, grade, answer);
    if (conclusion?.save?.answer.awaitsAnswer) await run.replace(conclusion.save.record, answer);
    return this.#hasSucceeded || hasFailed ? conclusion : undefined;
  }
}

module.exports = { Call };
