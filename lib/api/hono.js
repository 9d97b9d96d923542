'use strict';

const { frameworkGuardOf } = require('./guard-options');
const { middlewareOf } = require('../hosts/hono/middleware');

/** @type {typeof import('../../types/hono').idempotency} */
const idempotency = (store, options) =>
  middlewareOf(frameworkGuardOf('oncekey/hono', store, options));

module.exports = { idempotency };
