'use strict';

// `npm run build` makes this from `lib/api/index.js`.
module.exports = require('./dist/index.js');
