'use strict';

// Throwaway Redis, Redis Cluster, PostgreSQL and PgBouncer servers on free loopback ports.

const { execFileSync, spawn } = require('node:child_process');
const { once } = require('node:events');
const fs = require('node:fs');
const net = require('node:net');
const os = require('node:os');
const path = require('node:path');
const { setTimeout: sleep } = require('node:timers/promises');
const Redis = require('ioredis');
const { Client } = require('pg');
const { programs } = require('./programs');

const HOST = '127.0.0.1';
const SLOTS = 16384;

/** All are held until all are known, so that none is given twice. */
async function freePorts(count) {
  const listeners = Array.from({ length: count }, () => net.createServer().listen(0, HOST));
  await Promise.all(listeners.map((listener) => once(listener, 'listening')));
  const ports = listeners.map((listener) => listener.address().port);
  await Promise.all(listeners.map((listener) => once(listener.close(), 'close')));
  return ports;
}

async function retry(attempt) {
  for (const giveUpAt = Date.now() + 60_000; ; await sleep(50)) {
    try {
      return await attempt();
    } catch (error) {
      if (Date.now() > giveUpAt) throw error;
    }
  }
}

async function askRedis(port, ...command) {
  const client = new Redis({ host: HOST, port, retryStrategy: null }).on('error', () => {});
  return client.call(...command).finally(() => client.disconnect());
}

async function pingPostgres(port) {
  const client = new Client({ host: HOST, port, user: 'oncekey', database: 'postgres' });
  await client.connect();
  await client.query('SELECT 1').finally(() => client.end());
}

/** PostgreSQL and PgBouncer refuse to run as root. */
function unprivileged() {
  if (process.getuid() !== 0) return {};
  const id = (flag) => Number(execFileSync('id', [flag, 'nobody']));
  return { uid: id('-u'), gid: id('-g') };
}

class Servers {
  #children = [];
  #programs = programs();
  #user = unprivileged();
  #directory = fs.mkdtempSync(path.join(os.tmpdir(), 'oncekey-servers-'));

  #spawn(program, args, options) {
    const log = fs.openSync(path.join(this.#directory, 'log'), 'a');
    const stdio = ['ignore', log, log];
    this.#children.push(spawn(program, args, { cwd: this.#directory, stdio, ...options }));
    fs.closeSync(log);
  }

  async #redis(port, ...args) {
    this.#spawn(this.#programs.redis, ['--bind', HOST, '--port', port, '--save', '', ...args]);
    await retry(() => askRedis(port, 'PING'));
  }

  async #cluster(ports, busPorts) {
    const share = (at) => Math.floor((at * SLOTS) / ports.length);
    for (const [at, port] of ports.entries()) {
      const own = ['--cluster-port', busPorts[at], '--cluster-config-file', `nodes-${port}.conf`];
      await this.#redis(port, '--cluster-enabled', 'yes', ...own);
      await askRedis(port, 'CLUSTER', 'ADDSLOTSRANGE', share(at), share(at + 1) - 1);
      await askRedis(port, 'CLUSTER', 'MEET', HOST, ports[0], busPorts[0]);
    }
    for (const port of ports) {
      await retry(async () => {
        const info = await askRedis(port, 'CLUSTER', 'INFO');
        if (!info.includes('cluster_state:ok')) throw new Error(info);
      });
    }
  }

  async #postgres(port, bouncerPort) {
    const { initdb, postgres, pgbouncer } = this.#programs;
    const user = this.#user;
    if (user.uid) fs.chownSync(this.#directory, user.uid, user.gid);
    const init = ['-D', 'data', '-U', 'oncekey', '-A', 'trust', '-E', 'UTF8', '--no-locale', '-N'];
    execFileSync(initdb, init, { cwd: this.#directory, ...user });
    this.#spawn(postgres, ['-D', 'data', '-h', HOST, '-p', port, '-k', '', '-N', 300], user);
    await retry(() => pingPostgres(port));

    const settings = [
      '[databases]',
      `postgres = host=${HOST} port=${port} user=oncekey`,
      '[pgbouncer]',
      `listen_addr = ${HOST}`,
      `listen_port = ${bouncerPort}`,
      'unix_socket_dir =',
      'auth_type = any',
      'pool_mode = transaction',
      'max_client_conn = 300',
    ];
    const file = path.join(this.#directory, 'pgbouncer.ini');
    fs.writeFileSync(file, settings.join('\n'));
    fs.chmodSync(file, 0o644);
    this.#spawn(pgbouncer, [file], user);
    await retry(() => pingPostgres(bouncerPort));
  }

  async start() {
    process.once('exit', () => this.#signal());
    process.once('SIGTERM', () => this.stop().then(() => process.exit(143)));
    const [redis, postgres, pgbouncer, ...rest] = await freePorts(9);
    const cluster = rest.slice(0, 3);
    const outcomes = await Promise.allSettled([
      this.#redis(redis),
      this.#cluster(cluster, rest.slice(3)),
      this.#postgres(postgres, pgbouncer),
    ]);
    const cause = outcomes.find(({ reason }) => reason)?.reason;
    if (cause) {
      const log = fs.readFileSync(path.join(this.#directory, 'log'), 'utf8');
      await this.stop();
      throw new Error(`The servers did not start:\n${log}`, { cause });
    }
    process.env.ONCEKEY_PORTS = JSON.stringify({ redis, cluster, postgres, pgbouncer });
  }

  #signal() {
    // PgBouncer alone would wait for its clients after SIGINT.
    const signalFor = ({ spawnfile }) => (spawnfile.endsWith('pgbouncer') ? 'SIGKILL' : 'SIGINT');
    return this.#children.filter((child) => child.kill(signalFor(child)));
  }

  async stop() {
    await Promise.all(this.#signal().map((child) => once(child, 'exit')));
    fs.rmSync(this.#directory, { recursive: true, force: true });
  }
}

/** Starts the servers, and names their ports to this process and its children. */
async function startServers() {
  if (process.env.ONCEKEY_PORTS) return { stop() {} };
  const servers = new Servers();
  await servers.start();
  return servers;
}

const ports = () => JSON.parse(process.env.ONCEKEY_PORTS);

module.exports = { HOST, ports, startServers };
