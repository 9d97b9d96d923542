'use strict';

// Prints what becomes of a store in a cluster's worker: one with no adapter, and one that has one.

const cluster = require('node:cluster');
const { MemoryAdapter, createIdempotencyStore } = require('../..');

function start(options) {
  try {
    return createIdempotencyStore(options) && 'started';
  } catch (error) {
    return error.code;
  }
}

if (cluster.isPrimary) {
  createIdempotencyStore();
  cluster.fork();
} else {
  console.log(start(), start({ adapter: new MemoryAdapter() }));
  process.disconnect();
}
