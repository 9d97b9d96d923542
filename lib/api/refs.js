'use strict';

const { InvalidIdempotencyKeyError, misuse, translated } = require('../base/errors');
const { warnOnce } = require('../base/events');
const { BY_EXECUTE, ofRef } = require('../base/fingerprint');
const { checkArgument, is, scopeText } = require('../base/options');

/** @import { Ref } from '../../index' */
/** @import { Engine, Names, Request } from '../engine/engine' */
/** @import { Reservation } from '../engine/reserver' */

const HAS_STEPS = 'steps.';
/** A fingerprint of several parts has dashes in place of its newlines. */
const FINGERPRINTED_TOKEN = /^fp\.([0-9a-f]{64}(?:-+[0-9a-f]{64})?)\.(.*)$/s;

const MEMBERS = new Map(
  ['key', 'scope', 'fingerprint', 'ttlMs'].map((it) => [it.toLowerCase(), it]),
);

const SCOPE_UNDEFINED =
  'A ref has "scope: undefined", so its key is shared with every other unscoped caller. ' +
  'Leave "scope" out if that is meant.';

/** Turns the refs and tokens that callers hold into the engine's requests and runs. */
class Refs {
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
    for (const member in ref)
      if (member !== 'key' && member !== 'scope') this.#checkSpelling(member);
    const { waitMs, events } = this.#engine;
    const ttlMs = this.#ttlOf(ref);
    return {
      scope,
      key,
      name: 'id' in ref ? this.#nameIn(ref, scope, key) : undefined,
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

  /** @param {string} member */
  #checkSpelling(member) {
    const known = MEMBERS.get(member.toLowerCase());
    if (known === undefined || known === member) return;
    const message = `A ref has "${member}", which is ignored. Write "${known}".`;
    warnOnce(this, 'IDEMPOTENCY_OPTION_IGNORED', message);
  }

  /** @param {Ref} ref */
  #ttlOf({ ttlMs }) {
    if (ttlMs === undefined || ttlMs === null) return this.#engine.ttlMs;
    checkArgument(`A ref's "ttlMs"`, ttlMs, is.duration);
    return Math.ceil(ttlMs);
  }

  /**
   * Any ref may have members called `id` and `name`. They stand for a wrapped function's key only
   * if they agree, as those of its entries and of its `ref()` do.
   * @param {{ id: unknown, name?: unknown }} ref
   * @param {string} scope
   * @param {string} key
   */
  #nameIn({ id, name }, scope, key) {
    if (typeof name !== 'string' || typeof id !== 'string') return undefined;
    return id === this.idOf({ scope, key, name }) ? name : undefined;
  }

  /** @param {Names} names */
  idOf(names) {
    return translated(() => this.#engine.records.rowKeyOf(names));
  }

  /** @param {Ref} ref */
  #noScope(ref) {
    if ('scope' in ref) warnOnce(this, 'IDEMPOTENCY_SCOPE_UNDEFINED', SCOPE_UNDEFINED);
    return '';
  }

  /**
   * Reserves a key for a handler. A guard will not replay its record, nor it a guard's.
   * @param {Ref} ref
   * @param {unknown} metadata
   */
  begin(ref, metadata) {
    const request = this.requestOf(ref);
    request.metadata = metadata;
    // No guard can name a wrapped function's key. A four-method adapter is given the bare value,
    // which has no place for a mark.
    const isMarked = request.name === undefined && !this.#engine.backend.driver.lacks?.recovery;
    return this.#beginAs(isMarked ? BY_EXECUTE : undefined, request, ref.fingerprint);
  }

  /**
   * The same, for a guard of calls that are not HTTP requests.
   * @param {Ref} ref
   * @param {{ name?: string, waitMs: number, metadata: unknown }} more
   */
  beginCall(ref, more) {
    return this.#beginAs(BY_EXECUTE, Object.assign(this.requestOf(ref), more), ref.fingerprint);
  }

  /**
   * Reserves a key for a caller that completes it by hand, perhaps for a guard to replay.
   * @param {Ref} ref
   */
  beginByHand(ref) {
    return this.#beginAs(undefined, this.requestOf(ref), ref.fingerprint);
  }

  /**
   * @param {string | undefined} sender
   * @param {Request} request
   * @param {unknown} content What to fingerprint, if anything.
   */
  #beginAs(sender, request, content) {
    request.fingerprint = sender;
    if (content === undefined) return this.#begin(request);
    const begin = (/** @type {string} */ digest) => {
      request.fingerprint = digest;
      return this.#begin(request);
    };
    const digest = ofRef(content, sender);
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
  runOf(ref, token) {
    const request = this.requestOf(ref);
    if (typeof token !== 'string') throw misuse('A token must be a string');
    const hasSteps = token.startsWith(HAS_STEPS);
    const rest = hasSteps ? token.slice(HAS_STEPS.length) : token;
    const [, parts, own = rest] = FINGERPRINTED_TOKEN.exec(rest) ?? [];
    const fingerprint = parts?.replaceAll('-', '\n');
    return translated(() => this.#engine.runOf({ ...request, fingerprint }, own, hasSteps));
  }
}

/**
 * The token carries the fingerprint, so the answer keeps it whatever ref `complete` is given.
 * @param {Reservation} reservation
 */
const publicToken = ({ request: { fingerprint }, token, inherited }) =>
  (inherited ? HAS_STEPS : '') +
  (fingerprint ? `fp.${fingerprint.replaceAll('\n', '-')}.${token}` : token);

module.exports = { Refs, publicToken };
