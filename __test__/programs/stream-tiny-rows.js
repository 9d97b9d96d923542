'use strict';

// A guarded route that streams rows of two bytes without end. It reports its port, and then, when
// asked, how many rows have been read.

const { Readable } = require('node:stream');
const { createIdempotencyStore } = require('../..');
const { childSettings } = require('../support/child');
const { startHost } = require('../support/hosts');

let rows = 0;
const handle = () => ({
  stream: new Readable({
    read() {
      rows++;
      this.push('x\n');
    },
  }),
});

process.on('message', () => process.send(rows));
startHost(childSettings().host, { store: createIdempotencyStore(), handle }).then(({ port }) =>
  process.send(port),
);
