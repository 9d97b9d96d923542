'use strict';

const { fork } = require('node:child_process');
const { once } = require('node:events');

/** A Node program that takes its settings as JSON, and reports over IPC. */
class Child {
  constructor(file, settings, options) {
    this.process = fork(file, [JSON.stringify(settings)], { execArgv: [], ...options });
    this.exited = once(this.process, 'exit');
  }

  /** Its next message. */
  async next() {
    const died = this.exited.then(([code, signal]) => {
      throw new Error(`A child process ended with ${signal ?? code}`);
    });
    return (await Promise.race([once(this.process, 'message'), died]))[0];
  }

  ask(message = 'go') {
    this.process.send(message);
    return this.next();
  }

  async kill() {
    this.process.kill('SIGKILL');
    await this.exited;
  }
}

/** In the child: its settings. It ends when its parent does. */
function childSettings() {
  process.on('disconnect', () => process.exit());
  return JSON.parse(process.argv[2]);
}

module.exports = { Child, childSettings };
