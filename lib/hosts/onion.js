'use strict';

// On Koa and Hono a middleware awaits the rest of the chain. One that is a timeout stops waiting, so
// `await next()` can end while the handler runs. To see that, the functions after a guard are wrapped,
// where the framework keeps them, when a guarded request first reaches them.

const { createSlot } = require('../base/short-lived');
const { isSuccess } = require('../http/statuses');

/** @import { Exchange } from '../http/exchange' */
/** @typedef {(context: any, next: () => Promise<unknown>) => unknown} Layer */
/** @typedef {{ isThrow: boolean, value: any }} Outcome */

/** @type {import('../base/short-lived').Slot<object, Onion>} By the framework's context. */
const onions = createSlot();
/** @type {WeakSet<Function>} Wrappers, and the guards themselves. */
const leftAlone = new WeakSet();

/** The functions that one request has entered after its guard. */
class Onion {
  entered = 0;
  pending = 0;
  /** How many returned before a function that they had called. */
  leftEarly = 0;
  /** Whether the innermost may be a chain of its own, such as a mounted app. */
  isOpaque = false;
  /** @type {Outcome | undefined} How the innermost ended. That is the handler. */
  handlerEnd = undefined;
  /** The status that the handler left. */
  handlerStatus = 0;
  /** @type {((last: Outcome) => void) | undefined} Called when none is pending any more. */
  onIdle = undefined;
  /** That of a success which a function had made before it called the next. */
  #earlierSuccess = 0;
  #statusOf;
  #successSoFar;

  /**
   * @param {object} context
   * @param {(value: any) => number} statusOf Gets what the handler returned.
   * @param {() => number} [successSoFar] The status of a success that is on the context, or 0.
   */
  constructor(context, statusOf, successSoFar = () => 0) {
    this.#statusOf = statusOf;
    this.#successSoFar = successSoFar;
    onions.set(context, this);
  }

  /** @type {(layer: Layer, isOpaque: boolean, ...args: Parameters<Layer>) => Promise<unknown>} */
  async call(layer, isOpaque, context, next) {
    const depth = ++this.entered;
    if (depth > 1) this.#earlierSuccess ||= this.#successSoFar();
    this.isOpaque = isOpaque;
    this.pending++;
    /** @type {Outcome} */
    const outcome = { isThrow: false, value: undefined };
    try {
      return (outcome.value = await layer(context, next));
    } catch (error) {
      outcome.isThrow = true;
      throw (outcome.value = error);
    } finally {
      if (depth === this.entered) {
        this.handlerEnd = outcome;
        this.handlerStatus = outcome.isThrow ? 0 : this.#statusOf(outcome.value);
      } else if (!this.handlerEnd) this.leftEarly++;
      if (--this.pending === 0) this.onIdle?.(outcome);
    }
  }

  /**
   * Tells the exchange how the handler ended. Middleware around it cannot make a failure of its
   * success, nor a success of its throw.
   * @param {Exchange} exchange
   * @param {Outcome} outcome Of the whole chain.
   * @param {number} status That of the response, if the chain has made one.
   */
  report(exchange, outcome, status) {
    const { handlerEnd, handlerStatus } = this;
    if (this.#earlierSuccess) exchange.onReturn(this.#earlierSuccess);
    else if (handlerEnd?.isThrow) exchange.onThrow(handlerEnd.value);
    else if (isSuccess(handlerStatus)) exchange.onReturn(handlerStatus);
    else if (outcome.isThrow) exchange.onThrow(outcome.value);
    else exchange.onReturn(status);
  }
}

/**
 * Wraps the function at `holder[at]`, unless that has been done.
 * @param {any[]} holder
 * @param {number} at
 * @param {boolean} isOnRoute Elsewhere, one that takes `next` may be a whole chain.
 */
function follow(holder, at, isOnRoute) {
  /** @type {Layer} */
  const layer = holder[at];
  if (leftAlone.has(layer)) return;
  const isOpaque = !isOnRoute && layer.length > 1;
  /** @type {Layer} */
  const wrapper = (context, next) => {
    const onion = onions.get(context);
    return onion ? onion.call(layer, isOpaque, context, next) : layer(context, next);
  };
  Object.defineProperty(Object.assign(wrapper, layer), 'name', { value: layer.name });
  leftAlone.add((holder[at] = wrapper));
}

/**
 * Keeps a guard unwrapped, so that it can find its own place in a chain.
 * @template {Function} Guard
 * @param {Guard} guard
 */
const asGuard = (guard) => (leftAlone.add(guard), guard);

module.exports = { Onion, asGuard, follow };
