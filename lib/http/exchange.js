'use strict';

// Turns what a host sees of one request into the inputs of the table in `src/run`: how the handler
// ended, who answered, and with what. The host holds the last bytes back until the key is settled.

const { Answer: Grade, Answerer, Handler } = require('../base/native');
const { IdempotencyInFlightError } = require('../base/errors');
const { warnOnce } = require('../base/events');
const { shortLived } = require('../base/short-lived');
const { cameOfAnswering, isAbort, redirectOf } = require('../base/thrown');
const { errorAfter } = require('../engine/commit-errors');
const { RequestContext } = require('../engine/context');
const { UNAVAILABLE } = require('../engine/records');
const { withoutTimeoutHeaders } = require('./header-changes');
const { isStored } = require('./hooks');
const { answerToSaveIn, reconcile } = require('./saved-answer');
const { isOk, isSuccess, isTimeout } = require('./statuses');

/** @import * as Core from '../../native/binding' */
/** @import { Conclusion } from '../engine/commit' */
/** @import { Answer } from '../engine/records' */
/** @import { Run } from '../engine/run' */
/** @import { Guard, HttpRequest } from './decision' */
/** @import { Headers, Route } from './saved-answer' */

/**
 * Who began a response while the handler ran. An `unclear` one is the handler's if that returns
 * straight after.
 * @typedef {'handler' | 'other' | 'unclear'} Sender
 */

/** nginx's status for a client that has left, which some frameworks answer an abort with. */
const CLIENT_LEFT = 499;

/** @type {Answer} Stands for a response that says "try again". */
const BUSY = { ...UNAVAILABLE, status: 409 };

/** @type {Answer} Stands for what a framework makes of a result that would not serialise. */
const SERVER_ERROR = { ...UNAVAILABLE, status: 500 };

/** Resolves once all that follows at once from the present call has run, and before any I/O. */
const afterMicrotasks = () =>
  new Promise((resolve) => queueMicrotask(() => process.nextTick(resolve)));

/** A response that something else began in the handler's place. */
class Overtaking {
  /** @type {Answer | undefined} Kept in case it proves to be the handler's. */
  answer = undefined;
  /** @type {Promise<unknown> | undefined} Set until it is too late to return straight after. */
  grace = undefined;

  /**
   * @param {number} status
   * @param {Headers} headers Those that the handler had set by then.
   */
  constructor(status, headers) {
    this.status = status;
    this.headers = headers;
  }
}

/** One guarded request, from the start of its handler until its key is settled. */
class Exchange {
  /** Whether the handler has ended or given its answer, so that what is sent next is its own. */
  #hasEnded = false;
  #isSettled = false;
  #awaitsDelivery = false;
  #hasFailedOutside = false;
  /** @type {Answer | undefined} The handler's, while it awaits delivery. */
  #undelivered;
  /** @type {Overtaking | undefined} */
  #overtaking;
  /** @type {unknown} */
  #thrown;
  /** @type {unknown} */
  #settling;
  /** @type {(() => Route) | undefined} */
  #route;
  /** @type {(() => boolean) | undefined} */
  #hasHeededAbort;
  #guard;
  #request;
  #run;

  /**
   * @param {Guard} guard
   * @param {HttpRequest} request
   * @param {Run} run
   */
  constructor(guard, request, run) {
    this.#guard = guard;
    this.#request = request;
    this.#run = run;
    /** What the handler is given. */
    this.context = new RequestContext(run);
  }

  get maxBodyBytes() {
    return this.#guard.settings.maxBodyBytes;
  }

  get hasEnded() {
    return this.#hasEnded;
  }

  get hasThrown() {
    return this.#thrown !== undefined;
  }

  get isSettled() {
    return this.#isSettled;
  }

  /** Set once something else has answered while the handler ran. */
  get overtaking() {
    return this.#overtaking;
  }

  /**
   * Call it before the handler.
   * @param {() => Route} route How the host makes a response of a value.
   * @param {() => boolean} [hasHeededAbort] Whether the handler took its request's signal, and that
   *   has aborted.
   */
  attach(route, hasHeededAbort) {
    this.#route = route;
    this.#hasHeededAbort = hasHeededAbort;
    this.#run.answerOf = shortLived((value, options) =>
      answerToSaveIn(value, options, route(), this.maxBodyBytes),
    );
  }

  /** A function of the route starts whose end the host will see. */
  onStart() {
    this.#note(Handler.Running);
  }

  /** What runs now is out of the host's sight, as a callback is. */
  onOutOfSight() {
    this.#note(Handler.Unseen);
  }

  /** The handler is called again for the same request, as by an interceptor that retries. */
  onRetry() {
    if (this.#isSettled || this.#run.handler === Handler.Succeeded) return;
    this.#hasEnded = false;
    this.#thrown = undefined;
    this.onStart();
  }

  /**
   * The handler's promise has resolved, and it has given no answer. A callback still may.
   * @param {boolean} [ownsAnswer] Whether the host knows that an `unclear` response was its own.
   */
  onSilentReturn(ownsAnswer = false) {
    const overtaking = this.#overtaking;
    if (this.#hasEnded) return;
    if (overtaking && (overtaking.grace || ownsAnswer)) {
      this.#overtaking = undefined;
      this.onReturn(overtaking.status);
      if (overtaking.answer) quietly(this.answer(overtaking.answer));
    } else {
      const isAwaited = !overtaking && !this.#request.isOver();
      this.#note(isAwaited ? Handler.Unseen : Handler.Returned);
    }
  }

  /** @param {Core.Handler} handler One that may yet answer. */
  #note(handler) {
    if (this.#hasEnded) return;
    this.#run.note(handler);
    if (this.#overtaking) this.#run.settle(Answerer.Other);
  }

  /**
   * The handler has given its result. If it has been overtaken, `answerLate` must follow.
   * @param {number} [status] The one that it means to send, if that is known.
   */
  onReturn(status = 0) {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    const isAborted = status >= CLIENT_LEFT && this.#hasHeededAbort?.();
    if (isAborted) this.#run.note(Handler.Aborted);
    else this.#run.note(isSuccess(status) ? Handler.Succeeded : Handler.Returned);
  }

  /**
   * The handler has thrown. Unless it has been overtaken, the error's response is still to come.
   * @param {unknown} thrown
   */
  onThrow(thrown) {
    if (this.#hasEnded) return;
    this.#hasEnded = true;
    this.#thrown = thrown;
    const isAborted = () =>
      this.#hasHeededAbort?.() || (isAbort(thrown) && this.#request.signal().aborted);
    if (redirectOf(thrown) || cameOfAnswering(thrown)) this.#run.note(Handler.Succeeded);
    else this.#run.note(isAborted() ? Handler.Aborted : Handler.Threw);
    if (this.#overtaking) this.answerLate(UNAVAILABLE);
  }

  /** The code around the handler has thrown, so the response says nothing of the handler's work. */
  onFailureOutside() {
    this.#hasFailedOutside = true;
  }

  /**
   * A response has begun.
   * @param {number} status
   * @param {Sender} sender It matters only while the handler runs.
   */
  begin(status, sender) {
    if (this.#overtaking || this.#isSettled) return;
    this.#run.sentStatus = status;
    if (sender === 'handler' || this.#hasEnded) {
      this.onReturn(status);
      return this.#run.holdLeaseForResponse();
    }
    const headers = withoutTimeoutHeaders(this.#route?.().headersWith({}) ?? {});
    const overtaking = (this.#overtaking = new Overtaking(status, headers));
    if (sender === 'unclear') {
      overtaking.grace = afterMicrotasks().then(() => {
        overtaking.grace = undefined;
        return this.#settling;
      });
    }
    this.#run.settle(Answerer.Other);
  }

  /** Code outside the guard may yet fail the response, as at a COMMIT. `deliver` must follow. */
  awaitDelivery() {
    this.#awaitsDelivery = true;
  }

  /**
   * The response is known. Gives a promise if the key is not settled yet. If that rejects, the
   * client must not get the response.
   * @param {Answer} answer
   * @returns {unknown}
   */
  answer(answer) {
    if (this.#overtaking) {
      this.#overtaking.answer ??= answer;
      return this.#overtaking.grace;
    }
    if (!this.#awaitsDelivery) return this.#settle(answer);
    this.#undelivered = answer;
    return undefined;
  }

  /**
   * The same for a body that is all there, or is lost.
   * @param {number} status
   * @param {string} head
   * @param {Uint8Array | string | undefined} content
   */
  answerWith(status, head, content) {
    return this.answer(this.answerOf(status, head, content));
  }

  /** @type {(status: number, head: string, content: Uint8Array | string | undefined) => Answer} */
  answerOf(status, head, content) {
    const bytes = typeof content === 'string' ? Buffer.from(content) : content;
    return { status, head, body: bytes && bytes.length <= this.maxBodyBytes ? bytes : undefined };
  }

  /**
   * A head is about to reach the client. It gives what `answer` does.
   * @param {number} status
   */
  deliver(status) {
    const answer = this.#undelivered;
    this.#awaitsDelivery = false;
    if (!this.#hasEnded) this.begin(status, 'other');
    if (this.#overtaking) return this.#overtaking.grace;
    this.#run.sentStatus = status;
    const isUndone = status >= 400 && this.#run.handler === Handler.Succeeded;
    if (isUndone && answer?.status !== status) return this.#settle({ ...UNAVAILABLE, status });
    return answer && this.#settle(answer);
  }

  /**
   * What the handler gave after it was overtaken. Nobody waits for it.
   * @param {Answer} answer Lost, if the host cannot tell what would have been sent.
   */
  answerLate(answer) {
    // A failure with the timeout's status may only have inherited it.
    const isUnsure = answer.status >= 400 && answer.status === this.#overtaking?.status;
    const late = isUnsure ? UNAVAILABLE : answer;
    this.onReturn(late.status);
    quietly(this.#settle(late));
  }

  /**
   * Settles the key of a handler that threw, where the error's response is made out of sight.
   * @param {unknown} thrown
   * @returns {Promise<unknown>} The error to pass on.
   */
  async fail(thrown) {
    this.onThrow(thrown);
    if (!this.#request.isOver()) this.#run.sentStatus ||= 500;
    const sent = this.#run.handler === Handler.Succeeded ? SERVER_ERROR : UNAVAILABLE;
    return errorAfter(thrown, await this.#conclude(this.#toStore(sent)));
  }

  /** The handler has returned, and no response will be made of its result. */
  async loseResult() {
    this.onReturn();
    await this.#settle(UNAVAILABLE);
  }

  /** @param {Answer} sent */
  #settle(sent) {
    if (this.#isSettled) return undefined;
    const answer = this.#toStore(sent);
    const concluding = this.#conclude(answer);
    return (this.#settling = concluding?.then((it) => it && this.#afterTransaction(it, answer)));
  }

  /** @param {Answer} sent */
  #toStore(sent) {
    const { status, head } = sent;
    const redirect = this.#thrown === undefined ? undefined : redirectOf(this.#thrown);
    if (redirect && !(status >= 300 && status < 400 && sent.body)) {
      const { location } = redirect;
      return this.answerOf(redirect.status, JSON.stringify({ location }), '');
    }
    // After a success, this may be a timeout's answer, or would tell of a refusal that was none.
    const isMisleading = status >= 400 && (status < 500 || isTimeout(status));
    if (isMisleading && this.#run.handler === Handler.Succeeded) return { ...UNAVAILABLE, status };
    // "Try again" would be replayed for good, though the other run ends in a moment.
    const isBusy =
      this.#thrown instanceof IdempotencyInFlightError ||
      (status === 409 && head?.includes('"retry-after":"'));
    return isBusy && status >= 400 ? BUSY : sent;
  }

  /** @param {Answer} answer */
  #conclude(answer) {
    if (this.#isSettled) return undefined;
    this.#isSettled = true;
    const run = this.#run;
    run.sentStatus ||= answer.status;
    const wasTimedOut = run.handler === Handler.Succeeded && isTimeout(answer.status);
    const answerer = this.#overtaking || wasTimedOut ? Answerer.Other : Answerer.Handler;
    return run.settle(answerer, this.#gradeOf(answer), answer);
  }

  /** @param {Answer} answer */
  #gradeOf(answer) {
    const { status } = answer;
    if (status === 0) return Grade.None;
    if (answer === BUSY) return Grade.Failure;
    if (status < 400 && this.#thrown !== undefined && redirectOf(this.#thrown)) {
      return Grade.Redirect;
    }
    const isKept = isStored(this.#guard.settings, answer);
    if (!isSuccess(status)) return isKept ? Grade.StoredFailure : Grade.Failure;
    if (!isKept) return this.#hasFailedOutside ? Grade.Failure : Grade.Declined;
    return isOk(status) ? Grade.Success : Grade.Redirect;
  }

  /**
   * @param {Conclusion} conclusion
   * @param {Answer} answer
   */
  async #afterTransaction({ save, error, isMisuse }, answer) {
    const [guard, run] = [this.#guard, this.#run];
    if (save) {
      const { isReplaced, warning } = await reconcile(answer, save.answer);
      if (warning) warnOnce(guard, 'IDEMPOTENCY_ANSWER_DIFFERS', warning, { topic: 'saveIn' });
      if (isReplaced) await run.replace(save.record, answer);
      return;
    }
    // Any other response tells of the failure by itself.
    const claimsSuccess = answer.status >= 200 && answer.status < 400;
    if (!error || !claimsSuccess || run.handler === Handler.Threw) return;
    warnOnce(guard, error.code, `${error.message}.`);
    if (!isMisuse) throw error;
  }
}

/** @param {unknown} settling Of a response that has left, so there is nothing to hold back. */
const quietly = (settling) => void Promise.resolve(settling).catch(() => {});

module.exports = { Exchange };
