'use strict';

const { frameworkGuardOf } = require('./lib/api/guard-options');
const { middlewareOf } = require('./lib/hosts/koa/middleware');

/** @type {(store: unknown, options?: object) => Function} */
const idempotency = (store, options) =>
  middlewareOf(frameworkGuardOf('oncekey/koa', store, options));

module.exports = { idempotency };
