'use strict';

// What to do with one HTTP request: let it pass, answer it, or run its handler. It knows no
// framework. A host describes the request, and carries the decision out.

const native = require('../base/native');
const { IN_FLIGHT_MESSAGE, IdempotencyError, misuse, translated } = require('../base/errors');
const { warnOnce } = require('../base/events');
const { keyText, scopeText } = require('../base/options');
const { RequestContext } = require('../engine/context');
const { andThen } = require('./and-then');
const { callerOf, hasCredentials } = require('./caller');
const { fingerprintOf } = require('./comparison');
const { Exchange } = require('./exchange');
const { isSkipped, problemIn, reshaped } = require('./hooks');
const { isProblem, problemOf } = require('./problems');
const { replayOf } = require('./replay');
const { conflictBetween, covers, overruledOptions } = require('./settings');

/** @import { Problem } from '../../index' */
/** @import { Trace } from '../base/tracing' */
/** @import { Engine, Outcome, Request as Attempt } from '../engine/engine' */
/** @import { FoundBody } from './body' */
/** @import { Form } from './header-changes' */
/** @import { Settings } from './settings' */

/**
 * A request, as a host describes it. What costs something to find out is a function.
 * @typedef {object} HttpRequest
 * @property {string} method
 * @property {string} url The path and query as the client sent them.
 * @property {(name: string) => string | undefined} header Repeated headers are joined by ", ".
 * @property {() => Iterable<string>} headerNames In lower case.
 * @property {() => boolean} hasBody Whether the client announced one.
 * @property {(maxBytes: number | undefined) => FoundBody | Promise<FoundBody>} body It may read up
 *   to `maxBytes` that no parser has, and reads nothing if that is undefined.
 * @property {(given: unknown) => FoundBody} [bodyGiven] The body that a result of
 *   `bodyFingerprint` stands for, if that can be more than the result itself.
 * @property {() => object[]} holders The objects on which authentication may have left the caller.
 * @property {() => string} host As the client named it, perhaps with a port.
 * @property {() => readonly string[] | undefined} [routeMethods] Those of the route, if the guard
 *   was put on one route alone.
 * @property {unknown} subject What the functions among the options are called with.
 * @property {unknown} context The `context` of an earlier guard's decision, if there was one.
 * @property {() => boolean} isOver Whether the client has left, or someone else has answered.
 * @property {() => AbortSignal} signal Aborts when the client leaves.
 */

/**
 * Among the headers, `[]` removes one that outer middleware has set, and `['', text]` appends to it.
 * @typedef {object} HttpResponse
 * @property {number} status
 * @property {Record<string, string | number | string[]>} headers
 * @property {Buffer} body
 * @property {Form} [form] The type that the first response's body had, unless it was JSON.
 * @property {Problem} [problem] The members of a refusal's body.
 * @property {string[]} [exposed] The headers that a page of another origin needs to read.
 */

/**
 * `pass` calls the handler unguarded, and `drop` does nothing, since nobody waits for an answer.
 * After `run` the key is reserved, and the host must settle it.
 * @typedef {{ action: 'pass' } | { action: 'drop' } | { action: 'respond', response: HttpResponse }
 *   | { action: 'run', exchange: Exchange }} Decision
 */

/** @type {Decision} */
const PASS = { action: 'pass' };
const IN_FLIGHT = { code: 'IDEMPOTENCY_IN_FLIGHT', message: IN_FLIGHT_MESSAGE };

const SCOPE_MISSING =
  'Authenticated users share idempotency keys, so one who picks a key that another has used is ' +
  'refused. Pass a "scope" function that gives the user, and each has keys of their own.';

/** @type {(trace: Trace | undefined) => Decision} */
const drop = (trace) => (trace?.end('dropped'), { action: 'drop' });

class Guard {
  #engine;

  /**
   * @param {Engine} engine
   * @param {Settings} settings
   */
  constructor(engine, settings) {
    this.#engine = engine;
    this.settings = settings;
  }

  /**
   * It gives a promise only if it has to wait, which the memory store never makes it do. It throws
   * or rejects only for a fault of the app, such as a `scope` function that fails.
   * @param {HttpRequest} request
   * @returns {Decision | Promise<Decision>}
   */
  decide(request) {
    const { settings } = this;
    if (!covers(settings, request)) return PASS;
    const earlier = RequestContext.requestOf(request.context);
    if (earlier?.guardedUnder) return this.#leaveTo(earlier, request);
    const { skip, onRefusal } = settings;
    const decision = skip
      ? andThen(isSkipped(skip, request.subject), (is) => (is ? PASS : this.#findKey(request)))
      : this.#findKey(request);
    return onRefusal ? andThen(decision, (it) => reshape(it, onRefusal, request)) : decision;
  }

  /**
   * @param {HttpRequest} request
   * @returns {Decision | Promise<Decision>}
   */
  #findKey(request) {
    const { settings } = this;
    if (!settings.key) return this.#decideOn(request, request.header(settings.header));
    return andThen(settings.key(request.subject), (key) =>
      this.#decideOn(request, key ?? undefined),
    );
  }

  /**
   * @param {HttpRequest} request
   * @param {any} sent The key's header, or what the `key` function gave.
   */
  #decideOn(request, sent) {
    if (sent === undefined && !this.settings.required) return PASS;
    const trace = this.#engine.startTrace();
    const refuse = (/** @type {unknown} */ error) => this.#refuse(error, trace);
    try {
      const decision = this.#guard(request, sent, trace);
      return decision instanceof Promise ? decision.catch(refuse) : decision;
    } catch (error) {
      return refuse(error);
    }
  }

  /**
   * @param {unknown} error
   * @param {Trace | undefined} trace
   */
  #refuse(error, trace) {
    trace?.fail(error);
    if (!isProblem(error)) throw error;
    return this.#respond(problemOf(error, this.settings.problemBaseUrl));
  }

  /** @type {(response: HttpResponse) => Decision} */
  #respond = (response) => {
    const { replayHeader } = this.settings;
    response.exposed = replayHeader ? [replayHeader, 'Retry-After'] : ['Retry-After'];
    return { action: 'respond', response };
  };

  /**
   * @param {HttpRequest} request
   * @param {any} sent
   * @param {Trace | undefined} trace
   */
  #guard(request, sent, trace) {
    const { settings } = this;
    if (sent === undefined) {
      const message = settings.key
        ? 'The request has no idempotency key'
        : `The ${settings.header} header is required`;
      throw new IdempotencyError(message, 'IDEMPOTENCY_KEY_MISSING');
    }
    const key = translated(() => (settings.key ? checkedKey(sent) : native.keyFromHeader(sent)));
    return andThen(settings.scope ? settings.scope(request.subject) : '', (given) => {
      const scope = checkedScope(given);
      const caller = scope === '' ? this.#unscopedCaller(request) : undefined;
      return andThen(fingerprintOf(request, settings, { scope, key, caller }), (fingerprint) =>
        andThen(settings.metadata?.(request.subject), (metadata) => {
          if (request.isOver()) return drop(trace);
          const { ttlMs, waitMs, events } = settings;
          /** @type {Attempt} */
          const attempt = {
            scope,
            key,
            name: undefined,
            fingerprint,
            wantsResponse: true,
            ttlMs,
            waitMs,
            events,
            route: `${request.method} ${request.url.split('?', 1)[0]}`,
            metadata: checkedMetadata(metadata),
            trace,
            guardedUnder: settings,
          };
          if (waitMs > 0) attempt.signal = request.signal();
          // tenant-idempotency filed a key under the header as it was sent, quotes and all.
          if (!settings.key && sent !== key && sent.length <= 255) attempt.legacyKey = sent;
          const found = this.#engine.begin(attempt);
          return andThen(found, (outcome) => this.#act(request, outcome, found !== outcome));
        }),
      );
    });
  }

  /**
   * @param {HttpRequest} request
   * @param {Outcome} outcome
   * @param {boolean} hasWaited Whether it came in a reply, which may hold other keys too.
   * @returns {Decision | Promise<Decision>}
   */
  #act(request, outcome, hasWaited) {
    const { settings } = this;
    if (outcome.verdict === 'in_flight') {
      return this.#respond(problemOf(IN_FLIGHT, settings.problemBaseUrl, outcome.retryAfter));
    }
    if (outcome.verdict !== 'run') {
      return andThen(replayOf(outcome, request.header, settings.replayHeader), this.#respond);
    }
    const start = () =>
      hasWaited ? outcome.startAlone() : outcome.start()?.then(() => outcome.startAlone());
    return andThen(request.isOver() ? undefined : start(), () => {
      if (request.isOver()) {
        const dropped = drop(outcome.request.trace);
        outcome.withdraw();
        return dropped;
      }
      return { action: 'run', exchange: new Exchange(this, request, outcome) };
    });
  }

  /**
   * @param {HttpRequest} request
   * @returns {import('./caller').Caller | undefined} Undefined if the app means its users to share keys.
   */
  #unscopedCaller(request) {
    if (this.settings.scope === false) return undefined;
    if (hasCredentials(request)) warnOnce(this, 'IDEMPOTENCY_SCOPE_MISSING', SCOPE_MISSING);
    return callerOf(request);
  }

  /**
   * @param {Attempt} attempt That of the guard that already holds this request's key.
   * @param {HttpRequest} request
   * @returns {Decision | Promise<Decision>}
   */
  #leaveTo(attempt, request) {
    const { settings } = this;
    const earlier = /** @type {Settings} */ (attempt.guardedUnder);
    /** @param {'scope' | 'key'} name */
    const ask = (name) => {
      const read = settings[name];
      return read && read !== earlier[name] ? read(request.subject) : undefined;
    };
    return Promise.all([ask('scope'), ask('key')]).then(([scope = '', given]) => {
      const header =
        settings.header === earlier.header ? undefined : request.header(settings.header);
      const key = given ?? header ?? attempt.key;
      const conflict = conflictBetween(earlier, settings, {
        scope: ![attempt.scope, ''].includes(checkedScope(scope)),
        key: String(key) !== attempt.key,
      });
      if (conflict) throw misuse(conflict);
      attempt.ttlMs = Math.max(attempt.ttlMs, settings.ttlMs);
      this.#warnOfOverruled(overruledOptions(earlier, settings));
      return PASS;
    });
  }

  /** @param {string[]} options */
  #warnOfOverruled(options) {
    if (options.length > 0) {
      const message =
        `An earlier guard handles this request, so a later one's "${options.join('", "')}" had ` +
        'no effect. Mount only one of them on this route, or give them the same options.';
      warnOnce(this, 'IDEMPOTENCY_OPTION_IGNORED', message);
    }
  }
}

/**
 * @param {Decision} decision
 * @param {NonNullable<Settings['onRefusal']>} onRefusal
 * @param {HttpRequest} request
 * @returns {Decision | Promise<Decision>}
 */
function reshape(decision, onRefusal, request) {
  if (decision.action !== 'respond') return decision;
  const { response } = decision;
  if (!response.problem) return decision;
  const given = onRefusal(problemIn({ ...response, problem: response.problem }), request.subject);
  return andThen(given, (it) => ({ ...decision, response: reshaped(response, it) }));
}

/**
 * @param {any} given What the `key` function gave. It is the client's data, so a bad one is a 400.
 * @returns {string}
 */
function checkedKey(given) {
  const key = keyText(given);
  native.checkKey(key);
  return key;
}

/** @param {unknown} given What the `scope` function gave. */
function checkedScope(given) {
  const scope = scopeText(given);
  try {
    if (scope !== '') native.checkScope(scope);
  } catch (/** @type {any} */ error) {
    throw misuse(`The "scope" function gave a bad value. ${error.message}`);
  }
  return scope;
}

/** @param {unknown} given What the `metadata` function gave. */
function checkedMetadata(given) {
  if (given === undefined || typeof given === 'object') return given;
  throw misuse('The "metadata" function must give an object');
}

module.exports = { Guard, checkedKey, checkedMetadata, checkedScope };
