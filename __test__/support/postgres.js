'use strict';

// A throwaway PostgreSQL, with PgBouncer in front.

const { execFile, execFileSync } = require('node:child_process');
const fs = require('node:fs');
const { promisify } = require('node:util');
const { HOST, retry } = require('./processes');
const { programs } = require('./executables');

async function ping(port) {
  // Loaded late, since each child process of a test would pay for it.
  const { Client } = require('pg');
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

async function launchPostgres(group, port, bouncerPort) {
  const { initdb, postgres, pgbouncer } = programs();
  const user = unprivileged();
  if (user.uid) fs.chownSync(group.directory, user.uid, user.gid);
  const init = ['-D', 'data', '-U', 'oncekey', '-A', 'trust', '-E', 'UTF8', '--no-locale', '-N'];
  await promisify(execFile)(initdb, init, { cwd: group.directory, ...user });
  group.spawn(postgres, ['-D', 'data', '-h', HOST, '-p', port, '-k', '', '-N', 300], user);
  await retry(() => ping(port));

  const file = group.write('pgbouncer.ini', [
    '[databases]',
    `postgres = host=${HOST} port=${port} user=oncekey`,
    '[pgbouncer]',
    `listen_addr = ${HOST}`,
    `listen_port = ${bouncerPort}`,
    'unix_socket_dir =',
    'auth_type = any',
    'pool_mode = transaction',
    'max_client_conn = 300',
  ]);
  group.spawn(pgbouncer, [file], user);
  await retry(() => ping(bouncerPort));
}

module.exports = { launchPostgres };
