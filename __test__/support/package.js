'use strict';

// The package as users get it.

const fs = require('node:fs');
const path = require('node:path');
const { ROOT, run } = require('./commands');

/** Gives the tarball. As in a release, it has no `prepare`: npm 10 runs that even with --ignore-scripts. */
async function pack(cwd) {
  const filter = (from) => !['.git', 'node_modules', 'target'].includes(path.relative(ROOT, from));
  fs.cpSync(ROOT, cwd, { recursive: true, dereference: true, filter });
  await run('npm', ['pkg', 'delete', 'scripts.prepare'], { cwd });
  return path.join(cwd, await run('npm', ['pack', '--silent'], { cwd }));
}

/** Makes a project with the tarball installed, and links to the checkout's copy of each neighbour. */
async function install(tarball, cwd, neighbours = []) {
  fs.mkdirSync(cwd, { recursive: true });
  fs.writeFileSync(path.join(cwd, 'package.json'), '{}');
  await run('npm', ['install', '--ignore-scripts', '--offline', '--legacy-peer-deps', tarball], {
    cwd,
  });
  for (const name of neighbours) {
    fs.symlinkSync(path.join(ROOT, 'node_modules', name), path.join(cwd, 'node_modules', name));
  }
}

module.exports = { install, pack };
