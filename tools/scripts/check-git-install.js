'use strict';

// Installs the last commit from a git URL, which builds it from source, and runs the main job.

const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { ROOT, TARGET, hostTriple } = require('./addon');

const cwd = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-git-'));
const env = {
  ...process.env,
  CARGO_TARGET_DIR: path.join(cwd, 'target'),
  // npm compiles better-sqlite3 with the other development packages, and nothing then runs it.
  // Only node-gyp's makefile reads these, so the addon is optimised as ever.
  MAKEFLAGS: 'CFLAGS.target=-O0 CXXFLAGS.target=-O0',
};
const run = (program, ...args) => execFileSync(program, args, { cwd, env, stdio: 'inherit' });

/**
 * Spares compiling the addon's dependencies again. It is a copy, or cargo would later take the
 * commit's binary for the working tree's.
 */
function copyCompiledDependencies() {
  fs.mkdirSync(env.CARGO_TARGET_DIR);
  for (const name of ['release', hostTriple()]) {
    const directory = path.join(TARGET, name);
    if (fs.existsSync(directory)) run('cp', '-Rp', directory, env.CARGO_TARGET_DIR);
  }
}

try {
  copyCompiledDependencies();
  fs.cpSync(path.join(ROOT, '__test__', 'consumers'), cwd, { recursive: true });
  fs.writeFileSync(path.join(cwd, 'package.json'), '{}');
  run('npm', 'install', '--no-audit', '--allow-git=all', `git+${pathToFileURL(ROOT)}`);
  const flags = ['--strict', '--module', 'nodenext', '--target', 'es2022', '--lib', 'es2022'];
  run(path.join(ROOT, 'node_modules', '.bin', 'tsc'), ...flags, 'bare.mts');
  for (const file of ['cjs.cjs', 'esm.mjs', 'bare.mjs']) run(process.execPath, file);
} finally {
  fs.rmSync(cwd, { recursive: true });
}
