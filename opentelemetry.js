'use strict';

const { instrument } = require('./lib/api/opentelemetry');

module.exports = { instrument };
