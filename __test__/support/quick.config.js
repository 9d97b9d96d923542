'use strict';

// Jest's settings for `npm run test:quick`: the fast files, on memory, SQLite and HTTP/1.

const { jest } = require('../../package.json');

const FILES = [
  'adapters/bounding-memory',
  'adapters/keeping-a-sqlite-file',
  'adapters/sharing-a-sqlite-handle',
  'adapters/using-a-custom-adapter',
  'hosts/comparing-requests',
  'http/!(http2)',
  'store/holding-a-lease',
  'store/matching-a-model',
  'store/refusing-bad-input',
  'store/reporting-events',
  'store/running-once',
];

module.exports = {
  ...jest,
  rootDir: '../..',
  globalSetup: './__test__/support/bundle-first.js',
  globalTeardown: undefined,
  testMatch: FILES.map((name) => `<rootDir>/__test__/${name}.test.js`),
  // In these files, a test that needs a server has it in its name. Jest counts those as skipped.
  testNamePattern: '^(?!.*(redis|postgres|pgbouncer|mysql|mongo|dynamo))',
};
