'use strict';

const { execFile } = require('node:child_process');
const path = require('node:path');

const ROOT = path.join(__dirname, '..', '..');

/**
 * Gives a program's `status`, `stdout` and `stderr`. With `answer: [question, text]`, it types the
 * text once the program has printed the question. A function may give the text.
 */
function outcomeOf(program, args, { answer, ...options } = {}) {
  const settings = { cwd: ROOT, env: process.env, timeout: 100_000, ...options };
  return new Promise((resolve) => {
    const child = execFile(program, args, settings, (error, stdout, stderr) =>
      resolve({ status: error ? (error.code ?? error.signal) : 0, stdout, stderr }),
    );
    const [question, text] = answer ?? [];
    const type = async () => child.stdin.write(typeof text === 'function' ? await text() : text);
    if (answer) child.stdout.on('data', (it) => it.includes(question) && type());
  });
}

/** Gives what a program printed. It fails if the program does, or does not end by itself. */
async function run(program, args, options) {
  const { status, stdout, stderr } = await outcomeOf(program, args, options);
  if (status === 0) return stdout.trim();
  throw new Error(`${[program, ...args].join(' ')} ended with ${status}\n${stderr}\n${stdout}`);
}

const node = (args, options) => run(process.execPath, args, options);

const tool = (name, args, options) =>
  run(path.join(ROOT, 'node_modules', '.bin', name), args, options);

module.exports = { ROOT, node, outcomeOf, run, tool };
