'use strict';

// Builds the addon with cargo alone, which needs no npm package.

const { execFileSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const ROOT = path.join(__dirname, '../..');
const TARGET = path.resolve(ROOT, process.env.CARGO_TARGET_DIR ?? 'target');

const hostTriple = () => /^host: (.+)$/m.exec(execFileSync('rustc', ['-vV']))[1];

/** The file that the package loads on this machine. */
function binaryName() {
  const abi = /-(gnu|musl|msvc)$/.exec(hostTriple())?.[0] ?? '';
  return `oncekey.${process.platform}-${process.arch}${abi}.node`;
}

/**
 * Builds `crate` in this checkout's target directory, and puts the binary in the package at `into`.
 * `'dev'` shares compiled dependencies with `cargo test`, and `'release'` with `npm run build`.
 */
function buildAddon({ crate, into, profile }) {
  const flags = profile === 'release' ? ['--release', '--target', hostTriple()] : [];
  const report = execFileSync(
    'cargo',
    ['build', ...flags, '--target-dir', TARGET, '--message-format', 'json-render-diagnostics'],
    { cwd: crate, encoding: 'utf8', stdio: ['ignore', 'pipe', 'inherit'], maxBuffer: Infinity },
  );
  const { filenames } = report
    .trim()
    .split('\n')
    .map((line) => JSON.parse(line))
    .findLast(({ target }) => target?.kind.includes('cdylib'));
  const binary = path.join(into, 'native', binaryName());
  fs.mkdirSync(path.dirname(binary), { recursive: true });
  // Writing into a binary would crash a process that has it loaded.
  fs.rmSync(binary, { force: true });
  fs.copyFileSync(
    filenames.find((file) => /\.(so|dylib|dll)$/.test(file)),
    binary,
  );
}

module.exports = { ROOT, TARGET, buildAddon, hostTriple };
