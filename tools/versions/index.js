'use strict';
// Runs the core suite on each Node, and on the oldest and newest of each package that the manual names.
// Each run has a copy of the package under target/. What its own node_modules lacks, Node finds in
// the checkout's. Usage: npm run test:versions -- [20 22 24 26] [-- Jest's arguments]

const fs = require('node:fs');
const path = require('node:path');
const { condaProgram } = require('../../__test__/support/executables');
const { startServers } = require('../../__test__/support/servers');
const manifest = require('../../package.json');
const { ROOT } = require('../scripts/addon');
const { run, succeeds, withRust } = require('../scripts/commands');
const { SETS } = require('./sets');

const COPIED = ['index.js', 'dist', 'lib', 'native', '__test__', 'examples', 'tools'];

async function prepare(cwd, packages, env) {
  for (const name of COPIED) {
    fs.rmSync(path.join(cwd, name), { recursive: true, force: true });
    fs.cpSync(path.join(ROOT, name), path.join(cwd, name), { recursive: true });
  }
  const { name, exports: entries, bin, jest } = manifest;
  const own = { name, exports: entries, bin, jest, dependencies: packages };
  fs.writeFileSync(path.join(cwd, 'package.json'), JSON.stringify(own));
  const flags = '--legacy-peer-deps --ignore-scripts --no-audit --no-fund --loglevel error';
  await run(`npm install ${flags}`, { cwd, env });
}

async function passes(major, jestArguments) {
  const isCurrent = process.versions.node.startsWith(`${major}.`);
  const node = isCurrent ? process.execPath : condaProgram(`nodejs=${major}`, 'node');
  const cwd = path.join(ROOT, 'target', 'versions', major);
  const env = {
    ...process.env,
    PATH: `${path.dirname(node)}${path.delimiter}${process.env.PATH}`,
  };
  console.log(`\nNode ${major}, with ${JSON.stringify(SETS[major])}`);
  await prepare(cwd, SETS[major], env);
  // With the flag, Jest can `require` an ES module.
  const jest = `node --experimental-vm-modules ${require.resolve('jest/bin/jest')}`;
  const config = '--config __test__/support/versions.config.js';
  return succeeds(`${jest} ${config} ${jestArguments.map((it) => JSON.stringify(it)).join(' ')}`, {
    cwd,
    env,
  });
}

withRust(async () => {
  const words = process.argv.slice(2);
  const named = words.filter((word) => word in SETS);
  const jestArguments = words.filter((word) => !(word in SETS));
  const servers = await startServers();
  const failed = [];
  try {
    for (const major of named.length > 0 ? named : Object.keys(SETS)) {
      if (!(await passes(major, jestArguments))) failed.push(major);
    }
  } finally {
    await servers.stop();
  }
  if (failed.length > 0) throw new Error(`The tests failed on Node ${failed.join(', ')}`);
});
