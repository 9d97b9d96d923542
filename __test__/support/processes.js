'use strict';

// What starting any throwaway server takes: free ports, a directory, a log and a sure end.

const { spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const os = require('node:os');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');

const HOST = '127.0.0.1';

const running = new Set();

// PgBouncer would wait for its clients after SIGINT, and a Redis primary for its replicas.
// PostgreSQL alone has children and shared memory to clean up.
const signal = (child) => child.kill(child.spawnfile.endsWith('postgres') ? 'SIGINT' : 'SIGKILL');

process.once('exit', () => running.forEach(signal));

/** All are held until all are known, so that none is given twice. */
async function freePorts(count) {
  const listeners = Array.from({ length: count }, () => net.createServer().listen(0, HOST));
  await Promise.all(listeners.map((listener) => once(listener, 'listening')));
  const ports = listeners.map((listener) => listener.address().port);
  await Promise.all(listeners.map((listener) => once(listener.close(), 'close')));
  return ports;
}

/** Calls `attempt` until it no longer throws, for up to a minute. */
async function retry(attempt) {
  for (const giveUpAt = Date.now() + 60_000; ; await sleep(20)) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > giveUpAt) throw error;
    }
  }
}

/** Server processes that share a directory and a log, and end together. */
class ProcessGroup {
  directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-servers-'));
  #children = [];

  /** Gives what `start` gives for a new group. If that fails, it ends the group and shows its log. */
  static async start(start) {
    const group = new ProcessGroup();
    try {
      return await start(group);
    } catch (cause) {
      const log = fs.readFileSync(path.join(group.directory, 'log'), { flag: 'a+' });
      await group.stop();
      throw new Error(`The servers did not start:\n${log}`, { cause });
    }
  }

  spawn(program, args, options) {
    const log = fs.openSync(path.join(this.directory, 'log'), 'a');
    const stdio = ['ignore', log, log];
    const child = spawn(program, args, { cwd: this.directory, stdio, ...options });
    fs.closeSync(log);
    this.#children.push(child);
    running.add(child.once('exit', () => running.delete(child)));
    return child;
  }

  /** Writes a settings file that an unprivileged server can read, and gives its path. */
  write(name, lines) {
    const file = path.join(this.directory, name);
    fs.writeFileSync(file, `${lines.join('\n')}\n`);
    fs.chmodSync(file, 0o644);
    return file;
  }

  async stop() {
    await Promise.all(this.#children.filter(signal).map((child) => once(child, 'exit')));
    fs.rmSync(this.directory, { recursive: true, force: true, maxRetries: 5 });
  }
}

module.exports = { HOST, ProcessGroup, freePorts, retry };
