'use strict';

// Other tests prove nothing unless the faults that they ask for really happen.

const { once } = require('node:events');
const net = require('node:net');
const Redis = require('ioredis');
const { ioredis } = require('../support/backends');
const { lastRelease } = require('../support/last-release');
const { startRedis, startReplicated, startSentinel } = require('../support/redis');
const { Relay } = require('../support/relay');
const { HOST, ports } = require('../support/servers');
const { defer, never, open, sleep, times, until } = require('../support');

const previous = require(lastRelease());

describe('the relay', () => {
  /** A server that sends everything back, and keeps what it has heard. */
  async function echoServer() {
    const echo = { heard: '', sockets: [] };
    const server = net.createServer((socket) => {
      echo.sockets.push(socket.on('error', () => {}));
      socket.on('data', (data) => (echo.heard += data)).pipe(socket);
    });
    await once(server.listen(0, HOST), 'listening');
    defer(() => server.close());
    return Object.assign(echo, { port: server.address().port });
  }

  async function relayedEcho() {
    const echo = await echoServer();
    const relay = await Relay.to(echo.port);
    defer(() => relay.close());
    async function connect() {
      const count = relay.connections;
      const socket = net.connect({ host: HOST, port: relay.port }).on('error', () => {});
      socket.heard = '';
      socket.on('data', (data) => (socket.heard += data));
      await until(() => relay.connections > count);
      return socket;
    }
    return { echo, relay, connect };
  }

  /** Sends text, and gives the relay time to pass it on if it were going to. */
  const say = (socket, text) =>
    new Promise((sent) => socket.write(text, sent)).then(() => sleep(50));

  test('silence swallows all on open connections, and speak cuts those that lost data', async () => {
    const { echo, relay, connect } = await relayedEcho();
    const [old, idle] = [await connect(), await connect()];
    relay.silence();
    const young = await connect();
    await Promise.all([say(old, 'a'), say(young, 'b')]);
    expect([echo.heard, old.closed, young.closed]).toEqual(['', false, false]);
    relay.speak();
    idle.write('c');
    await until(() => old.closed && young.closed && idle.heard === 'c');
    expect([echo.heard, relay.connections]).toEqual(['c', 3]);
  });

  test('silenceEstablished spares new connections, and hides the close of an old one', async () => {
    const { echo, relay, connect } = await relayedEcho();
    const old = await connect();
    relay.silenceEstablished();
    await say(old, 'a');
    old.destroy();
    const young = await connect();
    young.write('b');
    await until(() => young.heard === 'b');
    expect([echo.heard, echo.sockets[0].closed]).toEqual(['b', false]);
    relay.up();
    await until(() => echo.sockets[0].closed);
  });

  test.each([
    [undefined, ''],
    ['replies', 'ab'],
  ])('stall(%s) delivers late, and in order', async (direction, heard) => {
    const { echo, relay, connect } = await relayedEcho();
    const socket = await connect();
    relay.stall(direction);
    await say(socket, 'a').then(() => say(socket, 'b'));
    await until(() => echo.heard === heard);
    expect(socket.heard).toBe('');
    relay.resume();
    await until(() => socket.heard === 'ab');
  });

  test('loseReplies lets requests land, until up cuts their connections', async () => {
    const { echo, relay, connect } = await relayedEcho();
    const socket = await connect();
    relay.loseReplies();
    socket.write('a');
    await until(() => echo.heard === 'a').then(() => sleep(50));
    expect([socket.heard, socket.closed]).toEqual(['', false]);
    relay.up();
    await until(() => socket.closed);
  });

  test('retarget moves only new connections', async () => {
    const [{ echo, relay, connect }, other] = [await relayedEcho(), await echoServer()];
    const old = await connect();
    relay.retarget(other.port);
    (await connect()).write('new');
    old.write('old');
    await until(() => echo.heard && other.heard);
    expect([echo.heard, other.heard]).toEqual(['old', 'new']);
  });
});

test.each(['ioredis twemproxy', 'node-redis twemproxy'])('%s uses both shards', async (kind) => {
  const { store, place } = await open(kind);
  for (const key of times(40, String)) await store.execute({ key }, () => key);
  const counts = [];
  for (const port of ports().shards) {
    const shard = ioredis(port);
    defer(() => shard.disconnect());
    counts.push((await shard.keys(`${place.name}:::*`)).length);
  }
  expect(counts).not.toContain(0);
  expect(counts[0] + counts[1]).toBe(40);
});

test("a Redis of a test's own takes arguments, and stops", async () => {
  const redis = await startRedis('--maxmemory', 5_000_000);
  defer(redis.stop);
  expect(await redis.ask('CONFIG', 'GET', 'maxmemory')).toEqual(['maxmemory', '5000000']);
  await redis.stop();
  await expect(redis.ask('PING')).rejects.toThrow();
});

test('a failover loses no write, and leaves the old primary read-only', async () => {
  const pair = await startReplicated();
  defer(pair.stop);
  for (const value of ['first', 'second']) {
    const old = pair.primary;
    await old.ask('SET', 'key', value);
    await pair.failOver();
    expect(await pair.primary.ask('GETDEL', 'key')).toBe(value);
    await expect(old.ask('SET', 'key', value)).rejects.toThrow('READONLY');
  }
});

test('a Sentinel leads clients to the primary', async () => {
  const pair = await startReplicated();
  defer(pair.stop);
  const { name, port, stop } = await startSentinel(pair.primary);
  defer(stop);
  const client = new Redis({ name, sentinels: [{ host: HOST, port }] });
  defer(() => client.disconnect());
  await client.set('key', 'value');
  expect(await pair.primary.ask('GET', 'key')).toBe('value');
});

test('the last release is a working copy of its own', async () => {
  expect(previous.MemoryAdapter).not.toBe(require('../..').MemoryAdapter);
  const store = previous.createIdempotencyStore();
  await store.execute({ key: 'k' }, () => 1);
  expect(await store.execute({ key: 'k' }, never)).toMatchObject({ value: 1, cached: true });
});
