'use strict';

const { ignore } = require('../base/events');

/**
 * pg and node-redis emit `error` when a connection breaks, which ends a process that has no
 * listener. The calls that were under way fail by themselves.
 * @param {any} client
 */
function surviveErrorEvents(client) {
  if (client.listeners?.('error').includes(ignore) === false) client.on('error', ignore);
}

module.exports = { surviveErrorEvents };
