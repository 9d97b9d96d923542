'use strict';

// Throwaway Redis servers: alone, replicated, watched by a Sentinel, in a Cluster or sharded.

const { HOST, ProcessGroup, freePorts, retry } = require('./processes');
const { programs } = require('./executables');

const SLOTS = 16384;

/** ioredis options under which it sends no HELLO, INFO or CLIENT, which twemproxy lacks. */
const PLAIN_COMMANDS = { protocol: 2, enableReadyCheck: false, disableClientInfo: true };

async function askRedis(port, ...command) {
  // Loaded late, since each child process of a test would pay for it.
  const Redis = require('ioredis');
  const client = new Redis(port, HOST, {
    retryStrategy: null,
    disconnectTimeout: 0,
    ...PLAIN_COMMANDS,
  });
  client.on('error', () => {});
  return client.call(...command).finally(() => client.disconnect());
}

/** Waits for a reply to `command` that holds `text`. */
const untilSays = (port, command, text) =>
  retry(async () => {
    const reply = String(await askRedis(port, ...command));
    if (!reply.includes(text)) throw new Error(`No "${text}" in ${reply}`);
  });

async function launchRedis(group, port, ...args) {
  group.spawn(programs().redis, ['--bind', HOST, '--port', port, '--save', '', ...args]);
  await retry(() =>
    askRedis(port, 'PING').catch((error) => {
      // A server that was given a password is up when it asks for it.
      if (!/^NO(AUTH|PERM)/.test(error.message)) throw error;
    }),
  );
}

async function launchCluster(group, ports, busPorts) {
  const share = (at) => Math.floor((at * SLOTS) / ports.length);
  for (const [at, port] of ports.entries()) {
    const own = ['--cluster-port', busPorts[at], '--cluster-config-file', `nodes-${port}.conf`];
    await launchRedis(group, port, '--cluster-enabled', 'yes', ...own);
    await askRedis(port, 'CLUSTER', 'ADDSLOTSRANGE', share(at), share(at + 1) - 1);
    await askRedis(port, 'CLUSTER', 'MEET', HOST, ports[0], busPorts[0]);
  }
  for (const port of ports) await untilSays(port, ['CLUSTER', 'INFO'], 'cluster_state:ok');
}

async function launchTwemproxy(group, port, statsPort, shards) {
  await Promise.all(shards.map((shard) => launchRedis(group, shard)));
  const file = group.write('twemproxy.yml', [
    'shards:',
    `  listen: ${HOST}:${port}`,
    '  redis: true',
    // The default hash sends keys that differ only in their last letter to one shard.
    '  hash: md5',
    '  distribution: modula',
    '  servers:',
    ...shards.map((shard, at) => `    - ${HOST}:${shard}:1 shard${at}`),
  ]);
  group.spawn(programs().twemproxy, ['-c', file, '-a', HOST, '-s', statsPort]);
  await retry(() => askRedis(port, 'GET', 'ready'));
}

function startOwn(launch) {
  return ProcessGroup.start(async (group) => {
    const [port] = await freePorts(1);
    await launch(group, port);
    return { port, ask: (...command) => askRedis(port, ...command), stop: () => group.stop() };
  });
}

/** A Redis of the caller's own, with `args` on its command line. Gives `{ port, ask, stop }`. */
const startRedis = (...args) =>
  startOwn((group, port) =>
    launchRedis(group, port, '--repl-diskless-sync-delay', 0, ...args.map(String)),
  );

/** Waits until `replica` holds everything that `primary` held at the call. */
async function untilCaughtUp(primary, replica) {
  const offsetOf = async (server, name) =>
    Number(new RegExp(`${name}:(\\d+)`).exec(await server.ask('INFO', 'replication'))[1]);
  const written = await offsetOf(primary, 'master_repl_offset');
  await retry(async () => {
    const received = await offsetOf(replica, 'slave_repl_offset');
    if (received < written) throw new Error(`The replica is at ${received} of ${written}`);
  });
}

/** Gives `{ primary, replica, untilInSync, failOver, stop }`, with the replica in sync. */
async function startReplicated(...args) {
  const primary = await startRedis(...args);
  const replica = await startRedis('--replicaof', HOST, primary.port, ...args);
  const pair = {
    primary,
    replica,

    async untilInSync() {
      await untilSays(pair.replica.port, ['INFO', 'replication'], 'master_link_status:up');
      await untilSays(pair.primary.port, ['INFO', 'replication'], 'state=online');
      await untilCaughtUp(pair.primary, pair.replica);
    },

    /** Swaps `primary` and `replica`, losing no write. Clients of the old primary get READONLY. */
    async failOver() {
      const { primary: old, replica: next } = pair;
      await pair.untilInSync();
      // The steps of Redis's own FAILOVER, which would hold writes for up to a second.
      await old.ask('CLIENT', 'PAUSE', 60_000, 'WRITE');
      await untilCaughtUp(old, next);
      await next.ask('REPLICAOF', 'NO', 'ONE');
      await old.ask('REPLICAOF', HOST, next.port);
      await old.ask('CLIENT', 'UNPAUSE');
      Object.assign(pair, { primary: next, replica: old });
    },

    stop: () => Promise.all([primary.stop(), replica.stop()]),
  };
  await pair.untilInSync();
  return pair;
}

/** A Sentinel that watches `primary` under `name`. Gives `{ name, port, ask, stop }`. */
async function startSentinel(primary, name = 'oncekey') {
  const sentinel = await startOwn(async (group, port) => {
    const file = group.write('sentinel.conf', [
      `bind ${HOST}`,
      `port ${port}`,
      `sentinel monitor ${name} ${HOST} ${primary.port} 1`,
    ]);
    group.spawn(programs().redis, [file, '--sentinel']);
    await untilSays(port, ['SENTINEL', 'MASTER', name], 'flags,master,');
    if ((await primary.ask('INFO', 'replication')).includes('state=online')) {
      await untilSays(port, ['SENTINEL', 'REPLICAS', name], 'master-link-status,ok');
    }
  });
  return { name, ...sentinel };
}

module.exports = {
  PLAIN_COMMANDS,
  launchCluster,
  launchRedis,
  launchTwemproxy,
  startRedis,
  startReplicated,
  startSentinel,
};
