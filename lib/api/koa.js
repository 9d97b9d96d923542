'use strict';

const { frameworkGuardOf } = require('./guard-options');
const { middlewareOf } = require('../hosts/koa/middleware');

/** @type {typeof import('../../types/koa').idempotency} */
const idempotency = (store, options) =>
  middlewareOf(frameworkGuardOf('oncekey/koa', store, options));

module.exports = { idempotency };
