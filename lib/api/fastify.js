'use strict';

const { routeGuardsOf } = require('./guard-options');
const { install } = require('../hosts/fastify/plugin');

/** @type {typeof import('../../types/fastify').idempotency} */
async function idempotency(instance, options) {
  install(instance, routeGuardsOf('oncekey/fastify', options));
}

// As `fastify-plugin` would mark it, so that it reaches the routes beside it.
Object.assign(idempotency, {
  [Symbol.for('skip-override')]: true,
  [Symbol.for('fastify.display-name')]: 'oncekey',
  [Symbol.for('plugin-meta')]: { name: 'oncekey', fastify: '5.x' },
});

module.exports = { idempotency };
