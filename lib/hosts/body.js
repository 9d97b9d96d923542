'use strict';

const { isUint8Array } = require('node:util').types;

/** Chunks are joined in batches of this many, since a Buffer costs some 100 bytes of its own. */
const BATCH = 1024;

/** Whether `write` takes this. */
const isChunk = (/** @type {unknown} */ it) => typeof it === 'string' || isUint8Array(it);

/**
 * The bytes in the arguments of `write` or `end`. They are a copy: a handler may reuse its buffer.
 * @param {any[]} args
 */
const bytesIn = ([chunk, encoding]) =>
  Buffer.from(chunk, typeof encoding === 'function' ? undefined : encoding);

/**
 * The callback in the arguments of `write` or `end`.
 * @param {any[]} args
 * @returns {((error?: Error) => void) | undefined}
 */
const callbackIn = (args) => args.find((it) => typeof it === 'function');

/** The bytes of a response so far. Past the limit it only counts them. */
class Body {
  size = 0;
  /** @type {Buffer[]} */
  #chunks = [];
  #batches = 0;
  #limit;

  /** @param {number} limit */
  constructor(limit) {
    this.#limit = limit;
  }

  get isTooLong() {
    return this.size > this.#limit;
  }

  /** @param {Buffer} bytes */
  add(bytes) {
    const chunks = this.#chunks;
    this.size += bytes.length;
    if (this.isTooLong) chunks.length = 0;
    else if (chunks.push(bytes) - this.#batches === BATCH) {
      chunks.push(Buffer.concat(chunks.splice(this.#batches++)));
    }
  }

  /** Gives the bytes, or undefined if they were too many, and lets go of them. */
  take() {
    const chunks = this.#chunks;
    this.#chunks = [];
    if (this.isTooLong) return undefined;
    return chunks.length === 1 ? chunks[0] : Buffer.concat(chunks);
  }
}

module.exports = { Body, bytesIn, callbackIn, isChunk };
