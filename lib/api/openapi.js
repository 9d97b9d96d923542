'use strict';

const { parameterOf, responsesOf } = require('../http/openapi');

const [parameter, responses] = [parameterOf(), responsesOf()];

module.exports = { parameter, responses };
