'use strict';

// Runs one of examples/ on a throwaway PostgreSQL.

const fs = require('node:fs');
const path = require('node:path');
const { postgresEnv, startServers } = require('../../__test__/support/servers');
const { ROOT } = require('./addon');
const { succeeds } = require('./commands');

const NAMES = fs
  .readdirSync(path.join(ROOT, 'examples'))
  .filter((file) => !/^clients$|\.ts$/.test(file))
  .map((file) => path.basename(file, '.js'));

async function main(name) {
  if (!NAMES.includes(name)) {
    console.error(`Usage: npm run example -- <${NAMES.join(' | ')}>`);
    return 2;
  }
  const servers = await startServers();
  try {
    return (await succeeds(`node examples/${name}`, { env: postgresEnv() })) ? 0 : 1;
  } finally {
    await servers.stop();
  }
}

main(process.argv[2]).then((status) => (process.exitCode = status));
