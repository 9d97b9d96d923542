'use strict';

const { InvalidIdempotencyKeyError, misuse } = require('../base/errors');
const { warn } = require('../base/events');
const { ofContent } = require('../base/fingerprint');

/** @import { Ref } from '../../index' */
/** @import { Claim } from './claim' */
/** @import { Engine } from './engine' */

const NO_TARGET = { method: '', url: '' };
const FINGERPRINTED_TOKEN = /^fp\.([0-9a-f]{64})\.(.*)$/s;

/**
 * `42` and `'42'` are one scope. The core refuses whatever is still not a string.
 * @param {any} scope
 * @returns {string}
 */
const scopeText = (scope) => (Number.isFinite(scope) ? String(scope) : scope);

/** Turns the refs and tokens that callers hold into claims. */
class Refs {
  #hasWarned = false;
  #engine;

  /** @param {Engine} engine */
  constructor(engine) {
    this.#engine = engine;
  }

  /** @param {Ref} ref */
  claim(ref) {
    if (typeof ref !== 'object' || ref === null) {
      throw new InvalidIdempotencyKeyError('A ref must be an object with a key');
    }
    const { scope } = ref;
    // The core refuses a key that is not a string.
    const key = /** @type {string} */ (ref.key);
    if (scope !== undefined) return this.#engine.claim(scopeText(scope), key);
    if (!this.#hasWarned && 'scope' in ref) {
      this.#hasWarned = true;
      const message =
        'A ref has "scope: undefined", so its key is shared with every other unscoped caller. ' +
        'Leave "scope" out if that is meant.';
      warn('IDEMPOTENCY_SCOPE_UNDEFINED', message);
    }
    return this.#engine.claim('', key);
  }

  /**
   * @param {Ref} ref
   * @param {string} token
   */
  ownedClaim(ref, token) {
    const claim = this.claim(ref);
    if (typeof token !== 'string') throw misuse('A token must be a string');
    const [, fingerprint, own = token] = FINGERPRINTED_TOKEN.exec(token) ?? [];
    return Object.assign(claim, { fingerprint, token: own });
  }
}

/**
 * Fingerprints the ref, if it has something to fingerprint, and reserves its key.
 * @param {Engine} engine
 * @param {Claim} claim
 * @param {Ref} ref
 */
function acquireRef(engine, claim, { fingerprint }) {
  if (fingerprint === undefined) return engine.acquire(claim, engine.waitMs);
  const acquire = (/** @type {string} */ digest) => {
    claim.fingerprint = digest;
    return engine.acquire(claim, engine.waitMs);
  };
  const digest = ofContent(NO_TARGET, '', fingerprint);
  return typeof digest === 'string' ? acquire(digest) : digest.then(acquire);
}

/**
 * The token carries the fingerprint, so the answer keeps it whatever ref `complete` is given.
 * @param {Claim} claim
 */
const publicToken = ({ fingerprint, token }) =>
  fingerprint ? `fp.${fingerprint}.${token}` : String(token);

module.exports = { Refs, acquireRef, publicToken, scopeText };
