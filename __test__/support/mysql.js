'use strict';

// A throwaway MariaDB, or the MySQL that ONCEKEY_MYSQL_SERVER names.

const { execFile } = require('node:child_process');
const { once } = require('node:events');
const os = require('node:os');
const path = require('node:path');
const { promisify } = require('node:util');
const { HOST, ProcessGroup, freePorts, retry } = require('./processes');
const { programs } = require('./executables');

const mysqlConnection = (port) => ({ host: HOST, port, user: 'oncekey', database: 'oncekey' });

async function ping(port) {
  const connection = await require('mysql2/promise').createConnection(mysqlConnection(port));
  await connection.end();
}

/** Gives `crash(downtime)`, which kills the server, awaits that promise, and starts it again. */
async function launchMysql(group, port, settings = []) {
  const { mysql, installMariadb } = programs();
  const inGroup = (name) => path.join(group.directory, name);
  const common = [
    '--no-defaults',
    `--datadir=${inGroup('mysql')}`,
    `--user=${os.userInfo().username}`,
  ];
  const [install, ...flags] = process.env.ONCEKEY_MYSQL_SERVER
    ? [mysql, '--initialize-insecure']
    : [installMariadb, '--skip-test-db', '--skip-name-resolve'];
  await promisify(execFile)(install, [...common, `--tmpdir=${group.directory}`, ...flags]);

  const accounts = group.write('accounts.sql', [
    'CREATE DATABASE IF NOT EXISTS oncekey;',
    'CREATE USER IF NOT EXISTS oncekey;',
    'GRANT ALL ON *.* TO oncekey WITH GRANT OPTION;',
  ]);
  const args = [
    ...common,
    `--bind-address=${HOST}`,
    `--port=${port}`,
    `--socket=${inGroup('mysql.sock')}`,
    `--init-file=${accounts}`,
    '--skip-name-resolve',
    '--loose-mysqlx=OFF',
    '--max-connections=400',
    '--max-allowed-packet=64M',
    ...settings,
  ];
  let server;
  const start = () => ((server = group.spawn(mysql, args)), retry(() => ping(port)));
  await start();
  return {
    async crash(downtime) {
      server.kill('SIGKILL');
      await Promise.all([once(server, 'exit'), downtime]);
      await start();
    },
  };
}

/** A server of the caller's own, with `port`, `crash` and `stop`. */
const startMysql = (settings) =>
  ProcessGroup.start(async (group) => {
    const [port] = await freePorts(1);
    return { port, ...(await launchMysql(group, port, settings)), stop: () => group.stop() };
  });

module.exports = { launchMysql, mysqlConnection, startMysql };
