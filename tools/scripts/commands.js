'use strict';

// What the set-up scripts share.

const { spawn } = require('node:child_process');
const { once } = require('node:events');
const { ROOT } = require('./addon');

/** Runs a shell command, and gives whether it succeeded. */
async function succeeds(command, options) {
  const child = spawn(command, { cwd: ROOT, stdio: 'inherit', shell: true, ...options });
  return (await once(child, 'exit'))[0] === 0;
}

/** Runs a shell command, and throws if it fails. */
async function run(command, options) {
  if (!(await succeeds(command, options))) throw new Error(`This failed: ${command}`);
}

/** Waits for all of `steps`, even after one has failed, so that none outlives the script. */
async function together(...steps) {
  const failed = (await Promise.allSettled(steps)).find(({ status }) => status === 'rejected');
  if (failed) throw failed.reason;
}

/** Runs a script that builds the addon. A failure is one line, after the tool's own output. */
async function withRust(script) {
  try {
    if (!(await succeeds('cargo --version', { stdio: 'ignore' }))) {
      throw new Error('Building oncekey needs Rust. Install it from https://rustup.rs');
    }
    await script();
  } catch (error) {
    console.error(error.message);
    process.exitCode = 1;
  }
}

module.exports = { run, succeeds, together, withRust };
