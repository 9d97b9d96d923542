'use strict';

// Brings a clone up to date: the npm packages, then the binary.

const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const root = path.join(__dirname, '..');
const changedAt = (file) =>
  fs.statSync(path.join(root, file), { throwIfNoEntry: false })?.mtimeMs ?? 0;

function run(command, options) {
  const { status } = spawnSync(command, { cwd: root, stdio: 'inherit', shell: true, ...options });
  return status === 0;
}

if (!run('cargo --version', { stdio: 'ignore' })) {
  console.error('Building oncekey needs Rust. Install it from https://rustup.rs');
  process.exit(1);
}

const isInstalled = changedAt('node_modules/.package-lock.json') >= changedAt('package-lock.json');
// `npm ci` builds too, through the `prepare` script.
const command = isInstalled
  ? 'npm run --silent build'
  : 'npm ci --include=dev --foreground-scripts';
process.exitCode = run(command) ? 0 : 1;
