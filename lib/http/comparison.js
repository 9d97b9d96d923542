'use strict';

// Chooses what a retry must have in common with the first request.

const { IdempotencyError } = require('../base/errors');
const { BY_GUARD, ofCaller, ofRequest } = require('../base/fingerprint');
const { andThen } = require('./and-then');
const { contentOf } = require('./body');

/** @import { Body, FoundBody } from './body' */
/** @import { Caller } from './caller' */
/** @import { HttpRequest } from './decision' */
/** @import { Settings } from './settings' */
/** @typedef {{ scope: string, key: string, caller: Caller | undefined }} Sender */

const NO_BODY = 'The request has no body to compare with its retries. Send one';
const UNSEEN_BODY =
  "The request's body cannot be compared, since nothing has left it where the idempotency " +
  'middleware looks. It needs a parser that keeps the body on the request, or "bodyFingerprint"';

/**
 * @param {HttpRequest} request
 * @param {Settings} settings
 * @returns {FoundBody | Promise<FoundBody>}
 */
function findBody(request, { bodyFingerprint, readsBody, maxRequestBytes }) {
  if (!bodyFingerprint) return request.body(readsBody ? maxRequestBytes : undefined);
  return andThen(bodyFingerprint(request.subject), (given) => {
    if (given === undefined || given === null) return undefined;
    return request.bodyGiven ? request.bodyGiven(given) : { given };
  });
}

/**
 * A body that cannot be seen is refused, and is taken for empty only if the app asked for that.
 * @param {FoundBody} found
 * @param {HttpRequest} request
 * @param {Settings} settings
 * @param {Sender} sender
 * @returns {Body}
 */
function bodyToCompare(found, request, settings, sender) {
  const { expectsBody, toleratesUnseenBody, events } = settings;
  if (found !== undefined) {
    if (!('onlyRaw' in found)) return found;
    // Release 0.1.0 took this body for empty, and the first digest must still agree with it.
    if (toleratesUnseenBody) return { parsed: '', raw: found.onlyRaw };
    return { sent: [found.onlyRaw], isKept: true };
  }
  const hasBody = request.hasBody();
  if (hasBody || expectsBody(request.method)) {
    events.emit('idempotency.empty_body_fingerprint', sender);
    if (!toleratesUnseenBody) {
      throw new IdempotencyError(hasBody ? UNSEEN_BODY : NO_BODY, 'IDEMPOTENCY_BODY_UNAVAILABLE');
    }
  }
  return { given: '' };
}

/**
 * @param {HttpRequest} request
 * @param {Settings} settings
 * @param {Sender} sender
 * @returns {string | Promise<string>}
 */
function fingerprintOf(request, settings, sender) {
  const from = sender.caller ? ofCaller(sender.key, sender.caller) : BY_GUARD;
  if (!settings.fingerprint) return from;
  const { method, url, header } = request;
  return andThen(findBody(request, settings), (found) => {
    const body = bodyToCompare(found, request, settings, sender);
    return andThen(contentOf(body, header, settings.maxRequestBytes), (content) =>
      ofRequest({ method, url, sender: from }, content),
    );
  });
}

module.exports = { fingerprintOf };
