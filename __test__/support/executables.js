'use strict';

// Finds the server programs, and installs them if they are missing.

const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const path = require('node:path');

const PACKAGES = 'redis-server postgresql pgbouncer nutcracker mariadb-server';
const APT = `apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y ${PACKAGES}`;
const DEBIAN_POSTGRES = '/usr/lib/postgresql';

function find(name) {
  const versions = fs.existsSync(DEBIAN_POSTGRES) ? fs.readdirSync(DEBIAN_POSTGRES) : [];
  const directories = [
    ...process.env.PATH.split(path.delimiter),
    ...versions.sort((a, b) => b - a).map((version) => path.join(DEBIAN_POSTGRES, version, 'bin')),
    '/usr/sbin',
  ];
  return directories.map((directory) => path.resolve(directory, name)).find(fs.existsSync);
}

const findAll = () => ({
  redis: find(process.env.ONCEKEY_REDIS_SERVER ?? 'redis-server'),
  initdb: find('initdb'),
  postgres: find('postgres'),
  pgbouncer: find('pgbouncer'),
  twemproxy: find('nutcracker'),
  mysql: find(process.env.ONCEKEY_MYSQL_SERVER ?? 'mariadbd'),
  installMariadb: find('mariadb-install-db'),
});

const areAllThere = () => Object.values(findAll()).every(Boolean);

function programs() {
  if (!areAllThere() && find('apt-get')) {
    console.error(`Installing ${PACKAGES} from the system's packages.`);
    const [command, ...args] = [...(process.getuid() === 0 ? [] : ['sudo', '-n']), 'sh', '-c', APT];
    spawnSync(command, args, { stdio: 'inherit' });
  }
  if (areAllThere()) return findAll();
  const line =
    process.platform === 'darwin'
      ? 'brew install redis postgresql pgbouncer twemproxy mariadb'
      : `sudo sh -c '${APT}'`;
  throw new Error(
    `Redis, twemproxy, PostgreSQL, PgBouncer and MariaDB are needed. Run:\n\n  ${line}\n`,
  );
}

/**
 * The path of a program of conda-forge's, which is installed under target/ at the first call.
 * It throws if that needs micromamba, and there is none.
 */
function condaProgram(spec, name) {
  const prefix = path.join(__dirname, '../../target/conda', spec.replace(/\W/g, '-'));
  const program = path.join(prefix, 'bin', name);
  if (fs.existsSync(program)) return program;
  console.error(`Installing ${spec} from conda-forge.`);
  const args = ['create', '--yes', '--quiet', '--prefix', prefix, '--channel', 'conda-forge', spec];
  spawnSync('micromamba', args, { stdio: ['ignore', 'ignore', 'inherit'] });
  if (fs.existsSync(program)) return program;
  throw new Error(`${spec} could not be installed. That needs micromamba on the PATH`);
}

/** It throws if there is none, and none can be installed. */
const mongod = () => find('mongod') ?? condaProgram('mongodb=8', 'mongod');

module.exports = { condaProgram, mongod, programs };
