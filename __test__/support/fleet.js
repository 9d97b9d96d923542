'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { DOCUMENTS, SQLITES, newPlace, tempDir } = require('.');
const { send } = require('./http');
const { start } = require('./programs');

/** The stores that several processes can share. */
const SHARED = [...SQLITES, 'ioredis', 'postgres', 'mysql', ...DOCUMENTS];

/** Servers that share a store and a ledger of runs. */
async function fleet(kind, settings) {
  const place = await newPlace(kind, settings);
  const ledger = path.join(tempDir(), 'ledger');
  fs.writeFileSync(ledger, '');
  async function server(settings) {
    const child = await start('pay-server', { place, ledger, ...settings });
    return Object.assign((options) => send(child.report, options), {
      kill: () => child.kill(),
      go: () => child.process.send('go'),
    });
  }
  return { place, server, runs: () => fs.readFileSync(ledger, 'utf8').split('\n').length - 1 };
}

module.exports = { SHARED, fleet };
