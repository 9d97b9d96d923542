'use strict';

const { frameworkGuardOf } = require('./guard-options');
const { middlewareOf } = require('../hosts/hono/middleware');

/** @type {(store: unknown, options?: object) => Function} */
const idempotency = (store, options) =>
  middlewareOf(frameworkGuardOf('oncekey/hono', store, options));

module.exports = { idempotency };
