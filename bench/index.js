'use strict';

// Usage: node bench [suite ...]. With no suite it runs the comparisons.

const os = require('node:os');
const { startServers } = require('../harness/servers');
const { COMPARISONS } = require('./comparisons');
const { SCALING } = require('./scaling');

const SUITES = { ...COMPARISONS, ...SCALING };

async function main(names) {
  const unknown = names.find((name) => !Object.hasOwn(SUITES, name));
  if (unknown)
    throw new Error(`No suite "${unknown}". There are: ${Object.keys(SUITES).join(', ')}`);
  console.log(`Node ${process.version}, ${os.availableParallelism()} x ${os.cpus()[0].model}`);
  const servers = await startServers();
  try {
    for (const name of names.length > 0 ? names : Object.keys(COMPARISONS)) await SUITES[name]();
  } finally {
    await servers.stop();
  }
}

main(process.argv.slice(2));
