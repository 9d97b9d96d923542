'use strict';

const { failure } = require('../base/errors');
const { SendAlone } = require('./batcher');
const { noEffect } = require('./contract');

/**
 * A reply of a store that is written in Rust, with a failure as an `Error`.
 * @param {any} reply
 */
function fromCore(reply) {
  if (reply?.tooLarge) return new SendAlone(reply.tooLarge);
  if (!reply?.failure) return reply;
  const error = failure(reply.failure, reply.code);
  // A commit that met a disk error may be on the disk all the same.
  return reply.code === 'SQLITE_IOERR' ? error : noEffect(error);
}

module.exports = { fromCore };
