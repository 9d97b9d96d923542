'use strict';

const diagnostics = require('node:diagnostics_channel');
const native = require('./native');

/** @import { EventListener, IdempotencyEvent } from '../../index' */
/** @typedef {IdempotencyEvent['type']} EventType */

const channel = diagnostics.channel('oncekey');

/**
 * What must not pass in silence when nobody listens.
 * @type {Map<EventType, string>}
 */
const WARNINGS = new Map([
  [
    'idempotency.save_failed',
    'A result could not be saved. If the store refuses the result itself, retries are told that ' +
      'it is unavailable. Otherwise oncekey keeps trying; if this process ends first, a retry ' +
      'may run the handler again.',
  ],
  [
    'idempotency.lease_lost',
    'A handler lost its lease, so a retry may run it again. Set maxRunMs above your slowest ' +
      'handler, and check that the store was reachable.',
  ],
  [
    'idempotency.plaintext_fallback',
    'The SQLite store has no secret, so it holds responses as plain text. Pass "secret", call ' +
      'vault.init() before the first request, or pass "seal: false" if that is meant.',
  ],
]);

/**
 * @param {string} code
 * @param {string} message
 * @param {string} [detail]
 */
function warn(code, message, detail) {
  process.emitWarning(message, { type: 'OncekeyWarning', code, detail });
}

/** @type {WeakMap<object, Set<string>>} */
const warned = new WeakMap();

/**
 * @param {object} owner A store, a guard or the process.
 * @param {string} code
 * @param {string} message
 * @param {{ topic?: string, detail?: string }} [more] `topic` is what counts as the same warning.
 */
function warnOnce(owner, code, message, { topic = message, detail } = {}) {
  const topics = warned.get(owner) ?? new Set();
  if (topics.has(topic)) return;
  warned.set(owner, topics.add(topic));
  warn(code, message, detail);
}

/** @type {() => any} */
const ignore = () => {};

class Events {
  #listeners;

  /** @param {Array<EventListener | undefined>} listeners */
  constructor(...listeners) {
    this.#listeners = [...new Set(listeners)].filter((listener) => listener !== undefined);
  }

  /** @param {EventListener | undefined} listener */
  and(listener) {
    return new Events(...this.#listeners, listener);
  }

  get hasListeners() {
    return this.#listeners.length > 0 || channel.hasSubscribers;
  }

  /**
   * @param {EventType} type
   * @param {{ scope: string, key: string, name?: string, keyHash?: string }} [subject]
   * @param {string} [reason]
   */
  emit(type, subject, reason) {
    if (!this.hasListeners) return;
    /** @type {IdempotencyEvent} */
    const event = { type };
    if (subject)
      event.keyHash = subject.keyHash ?? native.keyHash(subject.scope, subject.key, subject.name);
    if (reason) event.reason = reason;
    for (const listener of this.#listeners) {
      try {
        const result = listener(event);
        if (result) Promise.resolve(result).catch(ignore);
      } catch {
        // A listener's fault is not the request's.
      }
    }
    channel.publish(event);
  }

  /**
   * Emits an event that becomes a process warning, once, if nobody listens.
   * @type {Events['emit']}
   */
  alert(type, subject, reason) {
    if (this.hasListeners) return this.emit(type, subject, reason);
    const code = type.replace('.', '_').toUpperCase();
    warnOnce(process, code, WARNINGS.get(type) ?? type, { detail: reason });
  }
}

module.exports = { Events, ignore, warn, warnOnce };
