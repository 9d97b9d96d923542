'use strict';

// An app's store module, for the command. Its client stays open, and it logs as it loads.

const { createIdempotencyStore } = require('../..');
const { openPlace } = require('../support/backends');

const { place, options } = JSON.parse(process.env.STORE_SETTINGS);

console.log('connecting');
setInterval(() => {}, 1000);
module.exports = openPlace(place).then(({ adapter }) =>
  createIdempotencyStore({ adapter, ...options }),
);
