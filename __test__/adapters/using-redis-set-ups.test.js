'use strict';

const redis = require('redis');
const redis4 = require('redis4');
const { RedisAdapter, createIdempotencyStore } = require('../..');
const { ioredis } = require('../support/backends');
const { startRedis, startReplicated, startSentinel } = require('../support/redis');
const { HOST, ports } = require('../support/servers');
const { OTHER_SECRET, SECRET, defer, never, newPlace, open, refused } = require('../support');
const { times, until } = require('../support');
const { relayTo } = require('../support/remote');
const { testFrom } = require('../support/versions');

const KEYS = times(200, (at) => `key-${at}`);

async function started(starting) {
  const server = await starting;
  defer(server.stop);
  return server;
}

function storeOn(client, keyPrefix, options) {
  const adapter = new RedisAdapter(client, { keyPrefix });
  return createIdempotencyStore({ adapter, onEvent() {}, ...options });
}

/** All at once, and then each alone. */
async function expectOneRunEach(store, other = store) {
  await Promise.all(KEYS.map((key) => store.execute({ key }, () => key)));
  for (const key of KEYS) expect((await other.execute({ key }, never)).value).toBe(key);
}

async function expectToReseal(client, prefix) {
  await expectOneRunEach(storeOn(client, prefix, { secret: SECRET }));
  const rotated = storeOn(client, prefix, { secret: [OTHER_SECRET, SECRET] });
  expect(await rotated.reseal()).toMatchObject({ migrated: KEYS.length, reason: null });
}

describe.each(['ioredis twemproxy', 'node-redis twemproxy'])('on %s', (kind) => {
  // Before that, node-redis cannot leave out a greeting at which twemproxy closes the connection.
  const testHere = kind.startsWith('node') ? testFrom('redis', '5.6') : test;

  testHere('keys that are sent together are found alone', async () => {
    const { store, place } = await open(kind);
    await expectOneRunEach(store, (await open(place)).store);
  });

  testHere('reseal() is refused by name, and the client still works', async () => {
    const { store } = await open(kind, { secret: SECRET });
    await refused(store.reseal(), 'INVALID_ARGUMENT');
    await expect(store.reseal()).rejects.toThrow(/^reseal\(\).* need SCAN/);
    expect((await store.execute({ key: 'k' }, () => 1)).value).toBe(1);
  });
});

test('finding out that there is no proxy leaves no key behind', async () => {
  const { store, client, place } = await open('ioredis');
  await expectOneRunEach(store);
  expect(await client.keys(`${place.name}:*`)).toHaveLength(KEYS.length);
});

test.each([
  [
    'Cluster',
    () =>
      redis4.createCluster({ rootNodes: [{ socket: { host: HOST, port: ports().cluster[0] } }] }),
  ],
  ['alone', () => redis4.createClient({ socket: { host: HOST, port: ports().redis } })],
  [
    'in legacy mode',
    () => redis4.createClient({ socket: { host: HOST, port: ports().redis }, legacyMode: true }),
  ],
])('node-redis 4 %s runs, replays and reseals', async (_how, create) => {
  const client = create();
  await client.connect();
  defer(() => client.disconnect());
  await expectToReseal(client, `${(await newPlace('ioredis')).name}:`);
});

testFrom('redis', '6')('a node-redis Cluster with a key prefix of its own keeps it', async () => {
  const { name, port } = await newPlace('ioredis cluster');
  const rootNodes = [{ socket: { host: HOST, port } }];
  const client = await redis.createCluster({ rootNodes, keyPrefix: `${name}:` }).connect();
  defer(() => client.destroy());
  await expectToReseal(client, 'once:');
  expect(await client.exists('once:::key-0')).toBe(1);
});

test('node-redis Sentinel runs, replays and reseals', async () => {
  const { name, port } = await started(startSentinel(await started(startRedis())));
  const client = redis.createSentinel({ name, sentinelRootNodes: [{ host: HOST, port }] });
  await client.connect();
  defer(() => client.destroy());
  await expectToReseal(client, 'once:');
});

describe('an ACL', () => {
  async function storeAs(...rules) {
    const server = await started(startRedis());
    await server.ask('ACL', 'SETUSER', 'app', 'on', '>password', '+@all', ...rules);
    const client = ioredis(server.port, { username: 'app', password: 'password' });
    defer(() => client.disconnect());
    return storeOn(client, 'once:');
  }

  test('with EVAL and no EVALSHA works', async () => {
    await expectOneRunEach(await storeAs('~*', '-evalsha'));
  });

  test('that refuses one key fails no other', async () => {
    const store = await storeAs('~once:*::[^!]*');
    const denied = expect(store.execute({ key: '!' }, never)).rejects.toMatchObject({
      reason: 'NOPERM',
    });
    await Promise.all([denied, expectOneRunEach(store)]);
  });
});

test.each([1, 20])(
  "a demoted primary fires ioredis's reconnectOnError, with %d calls",
  async (count) => {
    const pair = await started(startReplicated());
    const relay = await relayTo(pair.primary.port);
    const reconnectOnError = jest.fn((error) => error.message.includes('READONLY') && 2);
    const client = ioredis(relay.port, { reconnectOnError });
    defer(() => client.disconnect());
    const store = storeOn(client, 'once:', { storeTimeoutMs: 20_000 });
    await expectOneRunEach(store);
    await pair.failOver();
    relay.retarget(pair.primary.port);

    const results = await Promise.all(
      times(count, (at) => store.execute({ key: `${at}` }, () => at)),
    );
    expect(results).toEqual(times(count, (value) => ({ value, cached: false })));
    expect(reconnectOnError).toHaveBeenCalled();
  },
);

test.each([
  ['ioredis', (port) => ioredis(port)],
  ['node-redis', (port) => redis.createClient({ socket: { host: HOST, port } }).connect()],
])(
  'when %s goes silent after a SELECT, no key runs in another database',
  async (_kind, connect) => {
    const server = await started(startRedis());
    const relay = await relayTo(server.port);
    const client = await connect(relay.port);
    defer(() => (client.destroy ? client.destroy() : client.disconnect()));
    await client.select(3);
    const store = storeOn(client, 'once:', { storeTimeoutMs: 300 });
    await until(() => store.execute({ key: 'k' }, () => 1).catch(() => false));
    relay.silenceEstablished();

    const handler = jest.fn();
    const retry = () => store.execute({ key: 'k' }, handler).catch(() => false);
    await until(async () => (await retry()) || relay.connections > 3);
    expect(handler).not.toHaveBeenCalled();
    expect(await server.ask('DBSIZE')).toBe(0);
  },
);
