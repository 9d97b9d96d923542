'use strict';
// Jest's settings for `npm run test:versions`: the files that meet a framework, a client or Node's HTTP.

const { jest } = require('../../package.json');

const FILES = [
  'adapters/keeping-apart-from-the-app',
  'adapters/living-with-*',
  'adapters/owning-connections',
  'adapters/using-redis-set-ups',
  'hosts/*',
  'http/!(clients|http2)',
  'relying-on-private-members',
  'store/running-once',
  'transactions/saving-on-a-sqlite-handle',
  'transactions/saving-on-mongodb',
  'transactions/saving-with-each-client',
];

module.exports = {
  ...jest,
  rootDir: '../..',
  testMatch: FILES.map((name) => `<rootDir>/__test__/${name}.test.js`),
  // These repeat other cases with a difference that no version bears on. Jest counts them as skipped.
  testNamePattern: '^(?!.*(on pgbouncer|with an instant store))',
};
