'use strict';

// Installs the last commit from a git URL, which builds it from source, and runs the main job and
// the README's first program.

const assert = require('node:assert');
const { execFileSync, spawn } = require('node:child_process');
const fs = require('node:fs');
const os = require('node:os');
const path = require('node:path');
const { pathToFileURL } = require('node:url');
const { HOST, freePorts, retry } = require('../../__test__/support/processes');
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

async function runFirstProgram() {
  const [, program] = /```js\n([^]*?)```/.exec(
    fs.readFileSync(path.join(ROOT, 'README.md'), 'utf8'),
  );
  fs.writeFileSync(path.join(cwd, 'app.mjs'), program);
  fs.symlinkSync(...[ROOT, cwd].map((it) => path.join(it, 'node_modules', 'express')));
  const [port] = await freePorts(1);
  const options = { cwd, env: { ...env, PORT: port }, stdio: 'inherit' };
  const server = spawn(process.execPath, ['app.mjs'], options);
  const headers = { 'Idempotency-Key': 'order-1', 'Content-Type': 'application/json' };
  async function pay() {
    const request = { method: 'POST', headers, body: '{"amount":42}' };
    const response = await fetch(`http://${HOST}:${port}/payments`, request);
    assert.equal(response.status, 201);
    return response.text();
  }
  try {
    assert.equal(await retry(pay), await pay());
  } finally {
    server.kill();
  }
}

async function main() {
  copyCompiledDependencies();
  fs.cpSync(path.join(ROOT, '__test__', 'consumers'), cwd, { recursive: true });
  fs.writeFileSync(path.join(cwd, 'package.json'), '{}');
  run('npm', 'install', '--no-audit', '--allow-git=all', `git+${pathToFileURL(ROOT)}`);
  const flags = ['--strict', '--module', 'nodenext', '--target', 'es2022', '--lib', 'es2022'];
  run(path.join(ROOT, 'node_modules', '.bin', 'tsc'), ...flags, 'bare.mts');
  for (const file of ['cjs.cjs', 'esm.mjs', 'bare.mjs']) run(process.execPath, file);
  await runFirstProgram();
}

main().finally(() => fs.rmSync(cwd, { recursive: true }));
