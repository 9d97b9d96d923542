'use strict';

require('./main-job.cjs')(require('oncekey')).then(console.log);
