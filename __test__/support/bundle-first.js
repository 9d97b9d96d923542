'use strict';

// Jest's global set-up, so that a bare `npx jest` tests `lib/` as it is now.

module.exports = require('../../tools/scripts/bundle').bundle;
