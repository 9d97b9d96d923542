'use strict';

// Runs the other files of this folder again, on HTTP/2.

const fs = require('node:fs');
const path = require('node:path');

// Jest gives each test file its own copy of the environment.
process.env.TEST_HTTP_VERSION = '2';

// Loaded outside any `describe`, so that its clean-up hook serves every file.
const { serve } = require('../support/http');

/** These are about records and values, which the protocol has no part in. */
const LEFT_OUT = [
  'comparing-values.test.js',
  'sharing-keys-with-jobs.test.js',
  path.basename(__filename),
];

const FILES = fs
  .readdirSync(__dirname)
  .filter((name) => name.endsWith('.test.js') && !LEFT_OUT.includes(name));

test('the client and the server speak HTTP/2', async () => {
  const post = await serve((req, res) => res.end(req.httpVersion));
  expect((await post()).text).toBe('2.0');
});

describe.each(FILES)('%s on HTTP/2', (name) => void require(`./${name}`));
