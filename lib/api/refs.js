'use strict';

const { InvalidIdempotencyKeyError, misuse, translated } = require('../base/errors');
const { warn } = require('../base/events');
const { ofRef } = require('../base/fingerprint');
const { scopeText } = require('../base/options');

/** @import { Ref } from '../../index' */
/** @import { Engine, Request } from '../engine/engine' */

const FINGERPRINTED_TOKEN = /^fp\.([0-9a-f]{64})\.(.*)$/s;

/** Turns the refs and tokens that callers hold into the engine's requests and runs. */
class Refs {
  #hasWarned = false;
  #engine;

  /** @param {Engine} engine */
  constructor(engine) {
    this.#engine = engine;
  }

  /**
   * @param {Ref} ref
   * @returns {Request}
   */
  requestOf(ref) {
    if (typeof ref !== 'object' || ref === null) {
      throw new InvalidIdempotencyKeyError('A ref must be an object with a key');
    }
    const scope = ref.scope === undefined ? this.#noScope(ref) : scopeText(ref.scope);
    // The core refuses a key that is not a string.
    const key = /** @type {string} */ (ref.key);
    const { ttlMs, waitMs, events } = this.#engine;
    return {
      scope,
      key,
      fingerprint: undefined,
      wantsResponse: false,
      ttlMs,
      waitMs,
      events,
      route: undefined,
      metadata: undefined,
      trace: undefined,
    };
  }

  /** @param {Ref} ref */
  #noScope(ref) {
    if (!this.#hasWarned && 'scope' in ref) {
      this.#hasWarned = true;
      const message =
        'A ref has "scope: undefined", so its key is shared with every other unscoped caller. ' +
        'Leave "scope" out if that is meant.';
      warn('IDEMPOTENCY_SCOPE_UNDEFINED', message);
    }
    return '';
  }

  /**
   * Fingerprints the ref, if it has something to fingerprint, and reserves its key.
   * @param {Ref} ref
   * @param {unknown} [metadata]
   */
  begin(ref, metadata) {
    const request = this.requestOf(ref);
    request.metadata = metadata;
    const content = ref.fingerprint;
    if (content === undefined) return this.#begin(request);
    const begin = (/** @type {string} */ digest) => {
      request.fingerprint = digest;
      return this.#begin(request);
    };
    const digest = ofRef(content);
    return typeof digest === 'string' ? begin(digest) : digest.then(begin);
  }

  /** @param {Request} request */
  #begin(request) {
    request.trace = this.#engine.startTrace();
    return this.#engine.begin(request);
  }

  /**
   * @param {Ref} ref
   * @param {string} token As `publicToken` gave it.
   */
  resume(ref, token) {
    const request = this.requestOf(ref);
    if (typeof token !== 'string') throw misuse('A token must be a string');
    const [, fingerprint, own = token] = FINGERPRINTED_TOKEN.exec(token) ?? [];
    return translated(() => this.#engine.resume({ ...request, fingerprint }, own));
  }
}

/**
 * The token carries the fingerprint, so the answer keeps it whatever ref `complete` is given.
 * @param {Request} request
 * @param {string} token
 */
const publicToken = ({ fingerprint }, token) =>
  fingerprint ? `fp.${fingerprint}.${token}` : token;

module.exports = { Refs, publicToken };
