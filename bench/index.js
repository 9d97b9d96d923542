'use strict';

// Usage: node bench [suite ...]. With none, it compares with the last release and the peers.

const os = require('node:os');
const { startServers } = require('../harness/servers');
const { COMPARISONS } = require('./comparisons');
const { release } = require('./release');
const { SCALING } = require('./scaling');

const BY_DEFAULT = { release, ...COMPARISONS };
const SUITES = { ...BY_DEFAULT, ...SCALING };

async function main(names) {
  const unknown = names.find((name) => !Object.hasOwn(SUITES, name));
  if (unknown)
    throw new Error(`No suite "${unknown}". There are: ${Object.keys(SUITES).join(', ')}`);
  console.log(`Node ${process.version}, ${os.availableParallelism()} x ${os.cpus()[0].model}`);
  const servers = await startServers();
  try {
    for (const name of names.length > 0 ? names : Object.keys(BY_DEFAULT)) await SUITES[name]();
  } finally {
    await servers.stop();
  }
}

main(process.argv.slice(2));
