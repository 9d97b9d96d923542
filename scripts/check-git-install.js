'use strict';

// Installs the last commit from a git URL, which builds it from source, and runs the main job.

const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { pathToFileURL } = require('node:url');

const root = path.join(__dirname, '..');
const cwd = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-git-'));
const run = (program, ...args) => execFileSync(program, args, { cwd, stdio: 'inherit' });

try {
  fs.cpSync(path.join(root, '__test__', 'consumers'), cwd, { recursive: true });
  fs.writeFileSync(path.join(cwd, 'package.json'), '{}');
  run('npm', 'install', '--no-audit', '--allow-git=all', `git+${pathToFileURL(root)}`);
  const flags = ['--strict', '--module', 'nodenext', '--target', 'es2022', '--lib', 'es2022'];
  run(path.join(root, 'node_modules', '.bin', 'tsc'), ...flags, 'bare.mts');
  for (const file of ['cjs.cjs', 'esm.mjs', 'bare.mjs']) run(process.execPath, file);
} finally {
  fs.rmSync(cwd, { recursive: true });
}
