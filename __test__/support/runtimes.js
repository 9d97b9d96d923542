'use strict';
// Bun and Deno, from their makers' npm packages. They are large, so they stay out of node_modules.

const { execSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const VERSIONS = { bun: '1.5.0', deno: '2.9.6' };
const cwd = path.join(__dirname, '../../target/runtimes', Object.values(VERSIONS).join('-'));

/** The path of one of them. Both are installed at the first call. */
function runtime(name) {
  const program = path.join(cwd, 'node_modules', '.bin', name);
  if (fs.existsSync(program)) return program;
  const manifest = { dependencies: VERSIONS, allowScripts: { bun: true, deno: true } };
  fs.mkdirSync(cwd, { recursive: true });
  fs.writeFileSync(path.join(cwd, 'package.json'), JSON.stringify(manifest));
  execSync('npm install --no-audit --no-fund --loglevel error', { cwd, stdio: 'inherit' });
  return program;
}

module.exports = { VERSIONS, runtime };

if (require.main === module) runtime('bun');
