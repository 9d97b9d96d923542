'use strict';

const { frameworkGuardOf } = require('./guard-options');
const { checkArgument, is } = require('../base/options');
const { guardHandler } = require('../hosts/fetch/handler');

/** @type {typeof import('../../types/fetch').withIdempotency} */
function withIdempotency(store, handler, options) {
  checkArgument('withIdempotency: "handler"', handler, is.function);
  return guardHandler(frameworkGuardOf('withIdempotency', store, options), handler);
}

module.exports = { withIdempotency };
