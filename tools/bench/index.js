'use strict';

// Usage: npm run bench -- [suite ...]. With none, it compares with the last release and the peers.
// The suite `hosts` may be followed by the rows to measure: hosts Koa 'Nest on Express'.

const os = require('node:os');
const { startServers } = require('../../__test__/support/servers');
const { COMPARISONS } = require('./comparisons');
const { HOST_ROWS, hosts } = require('./hosts');
const { release } = require('./release');
const { SCALING } = require('./scaling');

const BY_DEFAULT = { release, ...COMPARISONS, hosts };
const SUITES = { ...BY_DEFAULT, ...SCALING };

async function main(words) {
  const rows = words.filter((word) => words.includes('hosts') && HOST_ROWS.includes(word));
  const names = words.filter((word) => !rows.includes(word));
  const unknown = names.find((name) => !Object.hasOwn(SUITES, name));
  if (unknown) {
    const [suites, ofHosts] = [Object.keys(SUITES).join(', '), HOST_ROWS.join(', ')];
    throw new Error(`No suite "${unknown}". There are: ${suites}. After hosts: ${ofHosts}`);
  }
  console.log(`Node ${process.version}, ${os.availableParallelism()} x ${os.cpus()[0].model}`);
  const chosen = names.length > 0 ? names : Object.keys(BY_DEFAULT);
  // `hosts` needs no database, and even idle ones add noise.
  const servers = chosen.some((name) => name !== 'hosts') ? await startServers() : undefined;
  try {
    for (const name of chosen) await (name === 'hosts' ? hosts(rows) : SUITES[name]());
  } finally {
    await servers?.stop();
  }
}

main(process.argv.slice(2));
