'use strict';
// For tests of what only some versions of a package can do. Jest reports the others as skipped.

const fs = require('node:fs');
const path = require('node:path');

/** Undefined if it is not installed. Not every package exports its manifest. */
function versionOf(name) {
  const file = module.paths.map((it) => path.join(it, name, 'package.json')).find(fs.existsSync);
  return file && JSON.parse(fs.readFileSync(file, 'utf8')).version;
}

const isAtLeast = (name, least) =>
  versionOf(name)?.localeCompare(least, 'en', { numeric: true }) >= 0;

const testFrom = (name, least) => (isAtLeast(name, least) ? test : test.skip);

module.exports = { isAtLeast, testFrom, versionOf };
