'use strict';

// A pool that the app has used up, just as the database or the network comes back.

const { once } = require('node:events');
const net = require('node:net');
const { HOST } = require('../support/servers');
const { defer, open, until } = require('../support');
const { RENEWED, openOnPool, relayTo, untilRenewedPastLease, useUp } = require('../support/remote');

const POOL_OF_ONE = { postgres: { max: 1 }, mysql: { connectionLimit: 1 } };

function postgresError(state, message) {
  const packet = Buffer.from(`E....SFATAL\0C${state}\0M${message}\0\0`);
  packet.writeInt32BE(packet.length - 1, 1);
  return packet;
}

function mysqlError(number, message) {
  const packet = Buffer.from(`.......${message}`);
  packet.writeUInt32LE(packet.length - 4, 0);
  packet.writeUInt8(0xff, 4);
  packet.writeUInt16LE(number, 5);
  return packet;
}

/** The relay's next new connection gets `reply` and is closed. Later ones reach `port` again. */
async function failNextConnection(relay, port, reply) {
  const server = net.createServer((socket) => {
    relay.retarget(port);
    socket.on('error', () => {}).resume();
    socket.end(reply);
  });
  await once(server.listen(0, HOST), 'listening');
  defer(() => server.close());
  relay.retarget(server.address().port);
  return { failed: once(server, 'connection') };
}

test.each([
  ['postgres', 'is out of reach', ''],
  ['postgres', 'is starting', postgresError('57P03', 'the database system is starting up')],
  ['mysql', 'is out of reach', ''],
  ['mysql', 'is stopping', mysqlError(1053, 'Server shutdown in progress')],
])('a lease holds if %s %s at the first attempt at a spare', async (kind, _how, reply) => {
  const { store: other, place } = await open(kind);
  const relay = await relayTo(place.port);
  const relayed = { ...place, port: relay.port };
  const { store, pool } = await openOnPool(relayed, POOL_OF_ONE[kind], RENEWED);

  const { value } = await store.execute({ key: 'k' }, async ({ signal }) => {
    // A slow first call opens a spare of its own.
    await until(() => (pool.totalCount ?? pool.pool._allConnections.length) === 1);
    const giveBack = await useUp(pool);
    const { failed } = await failNextConnection(relay, place.port, reply);
    await untilRenewedPastLease(other, { key: 'k' });
    await failed;
    giveBack();
    return { hasLapsed: signal.aborted };
  });

  expect(value).toEqual({ hasLapsed: false });
});
