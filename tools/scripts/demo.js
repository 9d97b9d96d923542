'use strict';

// Runs examples/demo.js with as little set-up as it takes: Express, and an unoptimised binary.
// Both go into a copy of the package under target/, where no test or benchmark can pick them up.

const fs = require('node:fs');
const path = require('node:path');
const { name, exports: entries, devDependencies } = require('../../package.json');
const { ROOT, TARGET, buildAddon } = require('./addon');
const { bundle } = require('./bundle');
const { run, together, withRust } = require('./commands');

const cwd = path.join(TARGET, 'demo');

function copyPackage() {
  // From the checkout's lockfile, npm keeps the versions that Express needs and drops the rest.
  for (const file of ['index.js', 'dist', 'examples', 'package-lock.json']) {
    fs.rmSync(path.join(cwd, file), { recursive: true, force: true });
    fs.cpSync(path.join(ROOT, file), path.join(cwd, file), { recursive: true });
  }
  const manifest = { name, exports: entries, dependencies: { express: devDependencies.express } };
  fs.writeFileSync(path.join(cwd, 'package.json'), JSON.stringify(manifest));
}

withRust(async () => {
  bundle();
  copyPackage();
  const install =
    'npm install --prefer-offline --ignore-scripts --no-audit --no-fund --loglevel error';
  const build = async () => buildAddon({ crate: ROOT, into: cwd, profile: 'dev' });
  await together(run(install, { cwd }), build());
  await run('node examples/demo.js', { cwd });
});
