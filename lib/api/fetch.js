'use strict';

const { frameworkGuardOf } = require('./guard-options');
const { checkArgument, is } = require('../base/options');
const { guardHandler } = require('../hosts/fetch/handler');

/** @type {(store: unknown, handler: Function, options?: object) => Function} */
function withIdempotency(store, handler, options) {
  checkArgument('withIdempotency: "handler"', handler, is.function);
  return guardHandler(frameworkGuardOf('withIdempotency', store, options), handler);
}

module.exports = { withIdempotency };
