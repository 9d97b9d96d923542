'use strict';

const { frameworkGuardOf } = require('./guard-options');
const { middlewareOf } = require('../hosts/koa/middleware');

/** @type {(store: unknown, options?: object) => Function} */
const idempotency = (store, options) =>
  middlewareOf(frameworkGuardOf('oncekey/koa', store, options));

module.exports = { idempotency };
