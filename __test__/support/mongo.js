'use strict';

// Throwaway MongoDB servers: a replica set of any size, or a standalone one.

const fs = require('node:fs');
const path = require('node:path');
const { mongod } = require('./executables');
const { HOST, ProcessGroup, freePorts, retry } = require('./processes');
const { isAtLeast } = require('./versions');

const REPLICA_SET = 'oncekey';
const ignore = () => {};

/** A client of the server on `port` alone, so that it can stand behind a relay. */
const mongoUrl = (port) => `mongodb://${HOST}:${port}/oncekey?directConnection=true`;

/** From version 7 the driver would `import()` this module, which Jest does not allow. */
const JEST_OPTIONS = isAtLeast('mongodb', '7')
  ? { runtimeAdapters: { os: require('node:os') } }
  : {};

function mongoClient(port, options) {
  const { MongoClient } = require('mongodb');
  return new MongoClient(mongoUrl(port), { ...JEST_OPTIONS, ...options });
}

async function adminOf(port, command) {
  const client = mongoClient(port, { serverSelectionTimeoutMS: 500 });
  return client
    .db('admin')
    .command(command)
    .finally(() => client.close());
}

/** A busy server can take seconds over this, which would count against a store's first call. */
async function createCollection(port, name) {
  const client = mongoClient(port);
  await client
    .db()
    .collection(name)
    .createIndex({ expiresAt: 1 }, { expireAfterSeconds: 0 })
    .finally(() => client.close());
}

async function primaryAmong(ports) {
  const hellos = await Promise.all(ports.map((port) => adminOf(port, { hello: 1 }).catch(ignore)));
  const port = ports.find((_, at) => hellos[at]?.isWritablePrimary);
  if (!port) throw new Error('No MongoDB server is primary');
  return port;
}

/** Gives `start(port)` and `kill(port)`. */
async function launchMongo(group, ports, { isStandalone, hasFailPoints } = {}) {
  const running = new Map();
  async function start(port) {
    const directory = path.join(group.directory, `mongo-${port}`);
    fs.mkdirSync(directory, { recursive: true });
    const args = [
      '--bind_ip',
      HOST,
      '--port',
      port,
      '--dbpath',
      directory,
      '--nounixsocket',
      '--quiet',
    ];
    args.push(
      '--wiredTigerCacheSizeGB',
      0.5,
      '--setParameter',
      'diagnosticDataCollectionEnabled=false',
    );
    if (!isStandalone) args.push('--replSet', REPLICA_SET, '--oplogSize', 500);
    if (hasFailPoints) args.push('--setParameter', 'enableTestCommands=1');
    running.set(port, group.spawn(mongod(), args.map(String)));
    await retry(() => adminOf(port, { ping: 1 }));
  }
  await Promise.all(ports.map(start));
  if (!isStandalone) {
    const members = ports.map((port, _id) => ({ _id, host: `${HOST}:${port}` }));
    const settings = { electionTimeoutMillis: 1500, heartbeatIntervalMillis: 300 };
    await adminOf(ports[0], { replSetInitiate: { _id: REPLICA_SET, members, settings } });
    await retry(() => primaryAmong(ports));
  }
  const kill = (port) =>
    new Promise((resolve) => running.get(port).once('exit', resolve).kill('SIGKILL'));
  return { start, kill };
}

/** Servers of the caller's own. */
const startMongo = (count, options) =>
  ProcessGroup.start(async (group) => {
    const ports = await freePorts(count);
    return {
      ...(await launchMongo(group, ports, options)),
      ports,
      url: `mongodb://${ports.map((port) => `${HOST}:${port}`)}/oncekey?replicaSet=${REPLICA_SET}`,
      primary: () => retry(() => primaryAmong(ports)),
      stop: () => group.stop(),
    };
  });

module.exports = {
  JEST_OPTIONS,
  adminOf,
  createCollection,
  launchMongo,
  mongoClient,
  mongoUrl,
  startMongo,
};
