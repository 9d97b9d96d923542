'use strict';

// The real timers, taken when oncekey is imported. A driver that is loaded later could otherwise take
// the fake ones of an app's test, and keep them after that test has ended.

const timers = require('node:timers');
const { setImmediate: nextTurn, setTimeout: sleep } = require('node:timers/promises');

const { clearImmediate, clearInterval, clearTimeout, setImmediate, setInterval, setTimeout } =
  timers;

module.exports = {
  clearImmediate,
  clearInterval,
  clearTimeout,
  nextTurn,
  setImmediate,
  setInterval,
  setTimeout,
  sleep,
};
