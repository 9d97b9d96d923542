'use strict';

const native = require('../../base/native');
const { IN_FLIGHT_MESSAGE, IdempotencyError, misuse, translated } = require('../../base/errors');
const { warn } = require('../../base/events');
const { scopeText } = require('../../base/options');
const { RequestContext } = require('../../engine/context');
const { isProblem, sendProblem } = require('../../http/problems');
const { sendReplay } = require('./replay');
const { hasBody, ofGiven, ofHookResult, ofRequest } = require('./request');
const { watchResponse } = require('./watch');

/** @import { ServerResponse } from 'node:http' */
/** @import { Events } from '../../base/events' */
/** @import { Digest } from '../../base/fingerprint' */
/** @import { Engine, Request as Claim } from '../../engine/engine' */
/** @import { Request } from './request' */

/**
 * A preset's options, with every default filled in.
 * @typedef {object} Settings
 * @property {string} header In lower case.
 * @property {boolean} required
 * @property {(method: string) => boolean} covers
 * @property {((req: any) => unknown) | false | undefined} scope
 * @property {boolean} fingerprint
 * @property {((req: any) => unknown) | undefined} bodyFingerprint
 * @property {number | undefined} maxRequestBytes Undefined if an unread body is left alone.
 * @property {(method: string) => boolean} expectsBody
 * @property {boolean} toleratesUnseenBody
 * @property {(status: number) => boolean} storeResponse
 * @property {number} maxBodyBytes
 * @property {number} ttlMs
 * @property {number} waitMs
 * @property {string | false} replayHeader
 * @property {string} problemBaseUrl
 * @property {Events} events
 */

const IN_FLIGHT = { code: 'IDEMPOTENCY_IN_FLIGHT', message: IN_FLIGHT_MESSAGE };
const UNSEEN_BODY =
  'The request has no body that can be compared. Send one, and mount a body parser before ' +
  'the idempotency middleware';

/** @param {any} value */
const isThenable = (value) => typeof value?.then === 'function';

/**
 * @param {Request} req
 * @param {ServerResponse} res
 */
const isOver = (req, res) => res.writableEnded || res.destroyed || req.socket.writable === false;

/**
 * Someone else may have begun to answer. If they have not finished, the client must not hang.
 * @param {ServerResponse} res
 */
function canAnswer(res) {
  if (res.headersSent && !res.writableEnded) res.destroy();
  return !res.headersSent;
}

/**
 * Calls the rest of the chain. Express catches what that throws. On a bare server it would become
 * an unhandled rejection of ours, and leave the key reserved.
 * @param {ServerResponse} res
 * @param {(error?: unknown) => unknown} next
 * @param {[error?: unknown]} args
 */
function proceed(res, next, ...args) {
  const onError = (/** @type {any} */ error) => {
    warn('IDEMPOTENCY_HANDLER_THREW', 'A request handler threw', error?.stack);
    if (res.writableEnded) return;
    if (res.headersSent) res.destroy();
    else res.writeHead(500, { 'Content-Length': 0 }).end();
  };
  try {
    const result = /** @type {any} */ (next(...args));
    if (isThenable(result)) result.then(undefined, onError);
  } catch (error) {
    onError(error);
  }
}

class Middleware {
  #hasWarned = false;
  #engine;
  #settings;

  /**
   * @param {Engine} engine
   * @param {Settings} settings
   */
  constructor(engine, settings) {
    this.#engine = engine;
    this.#settings = settings;
  }

  /**
   * It awaits only what is not ready, so a request to the memory store never leaves its tick.
   * @param {Request} req
   * @param {ServerResponse} res
   * @param {(error?: unknown) => unknown} next
   */
  handle = async (req, res, next) => {
    const settings = this.#settings;
    const header = req.headers[settings.header];
    const isExempt =
      !settings.covers(req.method ?? '') || req.idempotency instanceof RequestContext;
    if (isExempt || (header === undefined && !settings.required)) return proceed(res, next);

    let claim, found;
    try {
      const sent = Array.isArray(header) ? header.join(', ') : header;
      const key = this.#keyOf(sent);
      let scope = settings.scope ? settings.scope(req) : this.#noScope(req);
      if (isThenable(scope)) scope = await scope;
      claim = this.#claim(scope, key);
      if (settings.fingerprint) {
        const digest = this.#fingerprint(req, res, claim);
        claim.fingerprint = typeof digest === 'string' ? digest : await digest;
      }
      // tenant-idempotency filed a key under the header as it was sent, quotes and all.
      if (sent !== key && String(sent).length <= 255) claim.legacyKey = sent;
      if (isOver(req, res)) return;
      if (settings.waitMs > 0) claim.signal = closeSignal(res);
      found = this.#engine.begin(claim);
      if (found instanceof Promise) found = await found;
      const starting = found.verdict === 'run' && !isOver(req, res) && found.start();
      if (starting) await starting;
    } catch (error) {
      // `next()` with nothing, or with 'route', would run a handler.
      const thrown = Object(error) === error ? error : new Error(String(error));
      if (!(error instanceof IdempotencyError && isProblem(error)))
        return proceed(res, next, thrown);
      return this.#refuse(res, error);
    }

    if (found.verdict === 'run') {
      if (isOver(req, res)) return void found.release();
      req.idempotency = found.context;
      watchResponse(req, res, found, { maxBodyBytes: settings.maxBodyBytes, keeps: this.#keeps });
      return proceed(res, next);
    }
    if (found.verdict === 'in_flight') return this.#refuse(res, IN_FLIGHT);
    if (!canAnswer(res)) return;
    return sendReplay(req, res, found, settings.replayHeader).catch(() => void res.destroy());
  };

  /**
   * @param {ServerResponse} res
   * @param {{ code: string, message: string }} error
   */
  #refuse(res, error) {
    if (canAnswer(res)) sendProblem(res, error, this.#settings.problemBaseUrl);
  }

  /** @param {string | undefined} sent */
  #keyOf(sent) {
    if (sent !== undefined) return translated(() => native.keyFromHeader(String(sent)));
    const message = `The ${this.#settings.header} header is required`;
    throw new IdempotencyError(message, 'IDEMPOTENCY_KEY_MISSING');
  }

  /** @param {Request} req */
  #noScope(req) {
    const isOwed = this.#settings.scope === undefined && !this.#hasWarned;
    if (isOwed && (req.headers.authorization || req.user || req.auth)) {
      this.#hasWarned = true;
      const message =
        "Authenticated users share idempotency keys, so one could be sent another's response. " +
        'Pass a "scope" function, or "scope: false" if that is meant.';
      warn('IDEMPOTENCY_SCOPE_MISSING', message);
    }
    return '';
  }

  /**
   * @param {unknown} given
   * @param {string} key
   * @returns {Claim}
   */
  #claim(given, key) {
    const scope = scopeText(given);
    try {
      if (scope !== '') native.checkScope(scope);
    } catch (error) {
      throw misuse(`The "scope" function gave a bad value. ${Object(error).message}`);
    }
    const { ttlMs, waitMs, events } = this.#settings;
    return { scope, key, fingerprint: undefined, wantsResponse: true, ttlMs, waitMs, events };
  }

  /**
   * @param {Request} req
   * @param {ServerResponse} res
   * @param {Claim} claim
   * @returns {Digest}
   */
  #fingerprint(req, res, claim) {
    const { bodyFingerprint, maxRequestBytes } = this.#settings;
    if (!bodyFingerprint) {
      return ofRequest(req, res, maxRequestBytes) ?? this.#withoutBody(req, claim);
    }
    const digestOf = (/** @type {unknown} */ content) =>
      ofHookResult(req, content) ?? this.#withoutBody(req, claim);
    const content = bodyFingerprint(req);
    return isThenable(content) ? Promise.resolve(content).then(digestOf) : digestOf(content);
  }

  /**
   * @param {Request} req
   * @param {Claim} claim
   */
  #withoutBody(req, claim) {
    const { expectsBody, toleratesUnseenBody } = this.#settings;
    if (hasBody(req) || expectsBody(req.method ?? '')) {
      claim.events.emit('idempotency.empty_body_fingerprint', claim);
      if (!toleratesUnseenBody) {
        throw new IdempotencyError(UNSEEN_BODY, 'IDEMPOTENCY_BODY_UNAVAILABLE');
      }
    }
    return ofGiven(req, '');
  }

  /** @param {number} status */
  #keeps = (status) => {
    try {
      return this.#settings.storeResponse(status);
    } catch (error) {
      const message = '"storeResponse" threw, so the response is stored';
      warn('IDEMPOTENCY_STORE_RESPONSE_THREW', message, Object(error).stack);
      return true;
    }
  };
}

/** @param {ServerResponse} res */
function closeSignal(res) {
  const controller = new AbortController();
  res.once('close', () => controller.abort());
  return controller.signal;
}

module.exports = { Middleware };
