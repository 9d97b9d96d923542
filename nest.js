'use strict';

const { IdempotencyModule, Idempotent } = require('./lib/api/nest');

module.exports = { IdempotencyModule, Idempotent };
