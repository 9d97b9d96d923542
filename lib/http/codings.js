'use strict';

const { promisify } = require('node:util');
const zlib = require('node:zlib');

/** @typedef {(bytes: Uint8Array, options?: zlib.ZlibOptions) => Promise<Buffer>} Decoder */

/** @type {Map<string, Function | undefined>} Node has zstd from 22.15. */
const DECODERS = new Map([
  ['gzip', zlib.gunzip],
  ['x-gzip', zlib.gunzip],
  ['deflate', zlib.inflate],
  ['br', zlib.brotliDecompress],
  ['zstd', Reflect.get(zlib, 'zstdDecompress')],
]);

/**
 * @param {string} coding A `Content-Encoding`, in lower case.
 * @returns {Decoder | undefined}
 */
function decoderOf(coding) {
  const decode = DECODERS.get(coding);
  return decode && /** @type {Decoder} */ (promisify(decode));
}

module.exports = { decoderOf };
