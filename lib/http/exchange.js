'use strict';

// What a route's response does to its key. A host says when the handler ends and when the response
// is known, and holds the last bytes back until the key is settled.

const { shortLived } = require('../base/short-lived');
const { differenceOf, savedAnswerOf } = require('./saved-answer');

/** @import { SavedResponse } from '../../index' */
/** @import { Commit } from '../engine/commit' */
/** @import { Answer } from '../engine/records' */
/** @import { Run } from '../engine/run' */
/** @import { Guard } from './decision' */
/** @import { Route } from './saved-answer' */

const isSuccess = (/** @type {number} */ status) => status >= 200 && status < 300;

/** Resolves once all that follows at once from the present call has run, and before any I/O. */
const afterMicrotasks = () =>
  new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));

/** One guarded request, from the start of its handler until its key is settled. */
class Exchange {
  /** @type {'running' | 'returned' | 'threw'} */
  #handler = 'running';
  #hasSucceeded = false;
  #isAnswered = false;
  /** Whether something else has answered, so that the handler's end settles the key. */
  #isOverruled = false;
  #guard;
  #run;

  /**
   * @param {Guard} guard
   * @param {Run} run
   */
  constructor(guard, run) {
    this.#guard = guard;
    this.#run = run;
    /** What the handler is given. */
    this.context = run.context;
  }

  get maxBodyBytes() {
    return this.#guard.settings.maxBodyBytes;
  }

  get isAnswered() {
    return this.#isAnswered;
  }

  /**
   * Lets the handler call `saveIn`.
   * @param {() => Route} route
   */
  allowSaveIn(route) {
    this.#run.answerOf = shortLived((value, options) =>
      savedAnswerOf(
        'saveIn',
        value,
        /** @type {SavedResponse} */ (options),
        route(),
        this.maxBodyBytes,
      ),
    );
  }

  /**
   * The handler has returned. A host that cannot see that calls this at the start.
   * @param {number} [status] The one that the handler means to send, if that is known.
   */
  onReturn(status = 0) {
    this.#endHandler('returned', isSuccess(status));
  }

  /** The handler has thrown, and the error's response is still to come. */
  onThrow() {
    this.#endHandler('threw', false);
  }

  /** The handler is called again for the same request, as by an interceptor that retries. */
  onRestart() {
    if (this.#isAnswered) return;
    // Unless the earlier call threw, it may have done the work, whatever this one comes to.
    if (this.#handler !== 'threw') this.doubt();
    this.#handler = 'running';
    this.#hasSucceeded = false;
  }

  /**
   * @param {'returned' | 'threw'} how
   * @param {boolean} hasSucceeded
   */
  #endHandler(how, hasSucceeded) {
    if (this.#handler !== 'running') return;
    this.#handler = how;
    this.#hasSucceeded = hasSucceeded;
    if (this.#isOverruled) this.#run.failWith(undefined);
  }

  /**
   * Settles the key of a handler that threw, where the error's response is made out of sight.
   * @param {unknown} thrown
   * @returns {Promise<unknown>} The error to pass on.
   */
  async fail(thrown) {
    this.onThrow();
    if (this.#isAnswered) return thrown;
    this.#isAnswered = true;
    return this.#run.failWith(thrown);
  }

  /** Something has given up on the handler, which may still do its work. */
  doubt() {
    this.#run.choice ??= 'abandon';
  }

  /** Something else has answered in the handler's place. The lease is renewed until it ends. */
  #overrule() {
    this.#isOverruled = true;
    this.doubt();
    if (this.#handler !== 'running') return this.#run.failWith(undefined);
  }

  /**
   * The client has left a begun response, so the work is done. If the lease ended while the rest is
   * awaited, a retry would do that work again. Gives the longest wait that is safe, in milliseconds.
   */
  awaitRest() {
    const run = this.#run;
    run.holdLease();
    return run.canRenew ? Infinity : run.leaseLeftMs / 2;
  }

  /**
   * Settles the key by the first response. Gives a promise if that is not done yet. If it rejects,
   * the client must not get the response.
   * @param {Answer} answer
   * @param {boolean} [mayBeOwn] Whether a handler that is still running may have sent it. It then
   *   counts as the handler's if that returns straight after.
   * @returns {unknown}
   */
  answer(answer, mayBeOwn = false) {
    if (this.#isAnswered) return undefined;
    this.#isAnswered = true;
    if (this.#handler !== 'running' || isSuccess(answer.status)) return this.#settle(answer);
    if (!mayBeOwn) return this.#overrule();
    return afterMicrotasks().then(() =>
      this.#handler === 'returned' ? this.#settle(answer) : this.#overrule(),
    );
  }

  /**
   * The same for a body that is all there, or is lost.
   * @param {number} status
   * @param {string} head
   * @param {Uint8Array | string | undefined} content
   * @param {boolean} [mayBeOwn]
   */
  answerWith(status, head, content, mayBeOwn) {
    const bytes = typeof content === 'string' ? Buffer.from(content) : content;
    const body = bytes && bytes.length <= this.maxBodyBytes ? bytes : undefined;
    return this.answer({ status, head, body }, mayBeOwn);
  }

  /** The handler has returned, and no response will be made of its result. */
  async loseResult() {
    this.onReturn();
    await this.answerWith(200, '{}', undefined);
  }

  /** @param {Answer} answer */
  #settle(answer) {
    const run = this.#run;
    // The work is done, and what failed was the sending of its result.
    if (this.#hasSucceeded && answer.status >= 400) run.choice ??= 'keep';
    return run.commit ? this.#settleAfter(run.commit, answer) : this.#store(answer);
  }

  /** @param {Answer} answer */
  #store(answer) {
    const run = this.#run;
    const isDecided = run.choice === 'keep' || run.choice === 'release';
    const { status } = answer;
    return run.settle(answer, isSuccess(status), isDecided || this.#guard.keeps(status));
  }

  /**
   * @param {Commit} commit
   * @param {Answer} answer
   */
  async #settleAfter(commit, answer) {
    const { status } = answer;
    // The redirect after a form says that the work is done, as a 201 does.
    const claimsSuccess = isSuccess(status) || (status < 400 && commit.hasTried(status));
    const conclusion = await commit.conclude(claimsSuccess);
    if (!conclusion) return this.#store(answer);
    if (conclusion.kind === 'committed') {
      const difference = await differenceOf(answer, conclusion.answer);
      if (!difference) return;
      const message =
        `A route answered with another ${difference} than it gave to saveIn, and retries get ` +
        'what was saved. Pass saveIn the same value, status and Location that the route sends.';
      return this.#guard.warnOnce('IDEMPOTENCY_ANSWER_DIFFERS', message, 'saveIn');
    }
    // Any other response tells of the failure by itself.
    if (!claimsSuccess) return;
    const { kind, error } = conclusion;
    this.#guard.warnOnce(error.code, `${error.message}.`);
    if (kind === 'failed') throw error;
  }
}

module.exports = { Exchange };
