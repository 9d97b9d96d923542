'use strict';

// The servers that all tests share, on free loopback ports: Redis, a Redis Cluster, twemproxy over
// two Redis shards, PostgreSQL, PgBouncer, MariaDB, MongoDB and dynalite.

const { HOST, ProcessGroup, freePorts } = require('./processes');
const { launchDynamo } = require('./dynamo');
const { launchMongo } = require('./mongo');
const { launchMysql } = require('./mysql');
const { launchPostgres } = require('./postgres');
const { mongod, programs } = require('./executables');
const { launchCluster, launchRedis, launchTwemproxy } = require('./redis');

// It warns in each process on Node 20, and some tests expect a program to print nothing.
process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = 'true';

const NO_MONGO = `
${'!'.repeat(100)}
MONGODB WAS NOT TESTED. Put mongod or micromamba on the PATH.
${'!'.repeat(100)}
`;

function hasMongo() {
  try {
    return Boolean(mongod());
  } catch (cause) {
    if (process.env.ONCEKEY_REQUIRE_MONGODB) throw new Error(NO_MONGO, { cause });
    console.error(NO_MONGO);
    process.once('exit', () => console.error(NO_MONGO));
    return false;
  }
}

async function launchAll(group) {
  const free = await freePorts(16);
  const [dynamodb, forMongo] = free.splice(0, 2);
  const mongodb = hasMongo() ? forMongo : undefined;
  const [redis, postgres, pgbouncer, twemproxy, statsPort, mysql] = free.splice(0, 6);
  const [cluster, busPorts, shards] = [free.splice(0, 3), free.splice(0, 3), free];
  const outcomes = await Promise.allSettled([
    launchRedis(group, redis),
    launchCluster(group, cluster, busPorts),
    launchTwemproxy(group, twemproxy, statsPort, shards),
    launchPostgres(group, postgres, pgbouncer),
    launchMysql(group, mysql),
    launchDynamo(group, dynamodb),
    mongodb && launchMongo(group, [mongodb]),
  ]);
  const failed = outcomes.find(({ status }) => status === 'rejected');
  if (failed) throw failed.reason;
  return { redis, cluster, twemproxy, shards, postgres, pgbouncer, mysql, mongodb, dynamodb };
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

/** For a list of kinds. It is empty only where the servers have started without MongoDB, and said so. */
const MONGO = !process.env.ONCEKEY_PORTS || ports().mongodb ? ['mongodb'] : [];

/** The environment under which `pg` finds the shared PostgreSQL by itself. */
const postgresEnv = () => ({
  ...process.env,
  PGHOST: HOST,
  PGPORT: ports().postgres,
  PGUSER: 'oncekey',
  PGDATABASE: 'postgres',
});

module.exports = { HOST, MONGO, ports, postgresEnv, startServers };
