'use strict';

const { promisify } = require('node:util');
const zlib = require('node:zlib');

/** @typedef {(bytes: Uint8Array, options?: zlib.ZlibOptions) => Promise<Buffer>} Decoder */

/** @type {Map<string, string>} The names of zlib's functions. Node has zstd from 22.15. */
const DECODERS = new Map([
  ['gzip', 'gunzip'],
  ['x-gzip', 'gunzip'],
  ['deflate', 'inflate'],
  ['br', 'brotliDecompress'],
  ['zstd', 'zstdDecompress'],
]);

/**
 * @param {string} coding A `Content-Encoding`, in lower case.
 * @returns {Decoder | undefined}
 */
function decoderOf(coding) {
  const name = DECODERS.get(coding);
  const decode = name && Reflect.get(zlib, name);
  return decode && /** @type {Decoder} */ (promisify(decode));
}

/** @type {(coding: string) => ((bytes: Uint8Array, options: zlib.ZlibOptions) => Buffer) | undefined} */
const syncDecoderOf = (coding) => Reflect.get(zlib, `${DECODERS.get(coding)}Sync`);

module.exports = { decoderOf, syncDecoderOf };
