'use strict';

// The servers that all tests share, on free loopback ports: Redis, a Redis Cluster, twemproxy over
// two Redis shards, PostgreSQL, PgBouncer and MariaDB.

const { HOST, ProcessGroup, freePorts } = require('./processes');
const { launchMysql } = require('./mysql');
const { launchPostgres } = require('./postgres');
const { programs } = require('./executables');
const { launchCluster, launchRedis, launchTwemproxy } = require('./redis');

async function launchAll(group) {
  const free = await freePorts(14);
  const [redis, postgres, pgbouncer, twemproxy, statsPort, mysql] = free.splice(0, 6);
  const [cluster, busPorts, shards] = [free.splice(0, 3), free.splice(0, 3), free];
  const outcomes = await Promise.allSettled([
    launchRedis(group, redis),
    launchCluster(group, cluster, busPorts),
    launchTwemproxy(group, twemproxy, statsPort, shards),
    launchPostgres(group, postgres, pgbouncer),
    launchMysql(group, mysql),
  ]);
  const failed = outcomes.find(({ status }) => status === 'rejected');
  if (failed) throw failed.reason;
  return { redis, cluster, twemproxy, shards, postgres, pgbouncer, mysql };
}

/** Starts the servers, and names their ports to this process and its children. */
async function startServers() {
  if (process.env.ONCEKEY_PORTS) return { stop() {} };
  // If a program is missing, its message is all that the user needs to see.
  programs();
  return ProcessGroup.start(async (group) => {
    process.once('SIGTERM', () => group.stop().then(() => process.exit(143)));
    process.env.ONCEKEY_PORTS = JSON.stringify(await launchAll(group));
    return group;
  });
}

function ports() {
  if (!process.env.ONCEKEY_PORTS) throw new Error('This needs the servers, and none were started');
  return JSON.parse(process.env.ONCEKEY_PORTS);
}

/** The environment under which `pg` finds the shared PostgreSQL by itself. */
const postgresEnv = () => ({
  ...process.env,
  PGHOST: HOST,
  PGPORT: ports().postgres,
  PGUSER: 'oncekey',
  PGDATABASE: 'postgres',
});

module.exports = { HOST, ports, postgresEnv, startServers };
