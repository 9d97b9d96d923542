'use strict';

const { execFile } = require('node:child_process');
const path = require('node:path');

const ROOT = path.join(__dirname, '..', '..');

/** Gives what a program printed. It fails if the program does, or does not end by itself. */
function run(program, args, options) {
  const settings = { cwd: ROOT, env: process.env, timeout: 100_000, ...options };
  return new Promise((resolve, reject) =>
    execFile(program, args, settings, (error, stdout) =>
      error ? reject(new Error(`${error.message}\n${stdout}`)) : resolve(stdout.trim()),
    ),
  );
}

const node = (args, options) => run(process.execPath, args, options);

const tool = (name, args, options) =>
  run(path.join(ROOT, 'node_modules', '.bin', name), args, options);

module.exports = { ROOT, node, run, tool };
