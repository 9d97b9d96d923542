'use strict';

const { checkAdapter, conformanceCases } = require('./lib/testing');

module.exports = { checkAdapter, conformanceCases };
